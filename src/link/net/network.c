/* Joining the network, and leaving it. */
#include <errno.h>
#include <pthread.h>

#include "base/fork.h"
#include "base/random.h"
#include "base/settings.h"
#include "link/net/inheritance.h"
#include "link/net/sodium.h"
#include "link/net/stream.h"
#include "memory/keys.h"

#define SEAT_TRIES 64

struct vb_network vb_network;

static char obstacle[VB_SENTENCE_MAX];

/* Once, so that a child, or a server that has given up root, need not read the file again. */
static void load_key(void)
{
    if (vb_secret_find(vb_settings()->key_file, &vb_network.secret, obstacle))
        vb_sodium_load(obstacle);
}

void vb_network_preload(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    if (vb_settings()->key_file)
        pthread_once(&once, load_key);
}

int vb_network_prepare(void)
{
    char why[VB_SENTENCE_MAX];
    struct vb_home home;

    vb_network_preload();
    if (!vb_settings()->key_file ||
        (!obstacle[0] &&
         (!vb_settings()->listen || vb_home_find(vb_settings()->listen, &home, why))))
        return 0;
    return vb_refuse(EINVAL, "the network cannot be joined: %s", obstacle[0] ? obstacle : why);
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

bool vb_network_is_drained(uint64_t *written)
{
    bool is_drained = true;

    *written = 0;
    vb_streams_each (stream) {
        vb_lock(&stream->lock);
        *written += stream->out.written;
        is_drained &= stream->out.written == stream->out.end && !vb_stream_is_in_transit(stream);
        vb_unlock(&stream->lock);
    }
    return is_drained;
}

void vb_network_say_goodbye(bool is_exit)
{
    vb_network.is_leaving = true;
    vb_streams_each (stream) {
        vb_stream_tell(stream, (struct vb_prefix){.kind = VB_PREFIX_GOODBYE, .number = !is_exit});
        /* Nobody would come back to a stream that is cut off now. */
        if (!vb_stream_is_connected(stream))
            vb_stream_lose(stream, ECONNRESET, "was out of reach when this process exited");
    }
}

void vb_network_close(void)
{
    vb_streams_each (stream)
        vb_stream_lose(stream, ECONNRESET, "was left when this process closed the device");
    vb_dials_close();
    vb_door_close();
    vb_answers_close();
    vb_beacon_close();
    vb_polling_close();
    vb_network.claim = NULL;
    vb_network.is_leaving = false;
}
