/* Joining the network, and leaving it. */
#include <errno.h>
#include <pthread.h>

#include "base/clock.h"
#include "base/fork.h"
#include "base/random.h"
#include "base/settings.h"
#include "link/net/sodium.h"
#include "link/net/stream.h"
#include "memory/keys.h"

#define SEAT_TRIES 64
/* An exiting process waits for as long as its frames move, but this long for each step. */
#define EXIT_PATIENCE (500 * VB_MILLISECOND)

struct vb_network vb_network;

static char obstacle[VB_SENTENCE_MAX];

/* Once, so that a child, or a server that has given up root, need not read the file again. */
static void load_key(void)
{
    struct vb_home home;

    if (vb_secret_read(vb_settings()->key_file, &vb_network.secret, obstacle) &&
        vb_home_find(vb_settings()->listen, &home, obstacle))
        vb_sodium_load(obstacle);
}

int vb_network_prepare(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    if (!vb_settings()->key_file)
        return 0;
    pthread_once(&once, load_key);
    return obstacle[0] ? vb_refuse(EINVAL, "the network cannot be joined: %s", obstacle) : 0;
}

static void forget_network(void)
{
    vb_disown(vb_network.claim); /* NOLINT(bugprone-sizeof-expression) */
    vb_network.is_leaving = false;
    vb_door_forget();
    vb_answers_forget();
    vb_beacon_forget();
    vb_dials_forget();
    vb_polling_forget();
    vb_streams_forget();
}

/* The name under which a peer finds this very process again. */
static int take_seat(void)
{
    int error = vb_network.claim ? 0 : EADDRINUSE;

    for (unsigned tried = 0; tried < SEAT_TRIES && error == EADDRINUSE; tried++) {
        vb_network.seat = (uint16_t)vb_random();
        error =
            vb_name_claim((struct vb_name){VB_SPACE_PROCESSES, vb_network.seat}, &vb_network.claim);
    }
    if (error != EADDRINUSE)
        return error;
    return vb_refuse(ENOMEM,
                     "the network cannot be joined: too many of this host's processes have");
}

int vb_network_start(void)
{
    if (!vb_settings()->key_file)
        return 0;
    vb_on_fork(forget_network);
    vb_keys_set_recaller(vb_streams_recall);
    errno = vb_polling_start();
    if (errno)
        return vb_refuse(errno, "the network cannot be joined: epoll: %m");

    int error = take_seat();

    return error ? error : vb_door_open();
}

/* Grows while frames move, and is 0 once there are none left to. */
static uint64_t measure_departure(void)
{
    uint64_t progress = 1;
    bool is_done = !vb_dials_hold_frames();

    vb_streams_each (stream) {
        vb_lock(&stream->lock);
        progress += stream->out.written;
        is_done &= stream->out.written == stream->out.end && !vb_stream_is_in_transit(stream);
        vb_unlock(&stream->lock);
    }
    return is_done ? 0 : progress;
}

/* Holds the progress lock, and lets the service thread have it meanwhile. */
static void await_departure(void)
{
    uint64_t last = 0;
    uint64_t deadline = 0;
    unsigned round = 0;

    for (uint64_t progress; (progress = measure_departure()); last = progress) {
        if (progress != last)
            deadline = vb_now() + EXIT_PATIENCE;
        else if (vb_now() >= deadline)
            return;
        vb_progress_unlock();
        vb_back_off(&round);
        vb_progress_lock();
    }
}

void vb_network_leave(void)
{
    if (!vb_network.claim)
        return;
    if (vb_dials_hold_frames())
        await_departure();
    vb_network.is_leaving = true;
    vb_streams_each (stream) {
        vb_stream_tell(stream, (struct vb_prefix){.kind = VB_PREFIX_GOODBYE});
        /* Nobody would come back to a stream that is cut off now. */
        if (!vb_stream_is_connected(stream))
            vb_stream_lose(stream, ECONNRESET, "was out of reach when this process exited");
    }
    /* Closing a socket that has unread bytes throws away the unsent ones. */
    await_departure();
}
