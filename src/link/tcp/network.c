/* Joining the network, and leaving it. */
#include <errno.h>
#include <pthread.h>

#include "base/fork.h"
#include "base/settings.h"
#include "link/tcp/inheritance.h"
#include "link/tcp/sodium.h"
#include "link/tcp/stream.h"
#include "memory/keys.h"

struct vb_network vb_network;

static char obstacle[VB_SENTENCE_MAX];

/* Once, so that a child, or a server that has given up root, need not read the file again. */
static void load_secret(void)
{
    if (vb_secret_find(vb_settings()->secret_file, &vb_network.secret, obstacle))
        vb_sodium_load(obstacle);
}

void vb_network_preload(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    if (vb_settings()->secret_file)
        pthread_once(&once, load_secret);
}

int vb_network_prepare(void)
{
    char why[VB_SENTENCE_MAX];
    struct vb_home home;

    vb_network_preload();
    if (!vb_settings()->secret_file ||
        (!obstacle[0] &&
         (!vb_settings()->listen || vb_home_find(vb_settings()->listen, &home, why))))
        return 0;
    return vb_refuse(EINVAL, "the network cannot be joined: %s", obstacle[0] ? obstacle : why);
}

static void forget_network(void)
{
    vb_network.is_leaving = false;
    vb_listener_forget();
    vb_answers_forget();
    vb_beacon_forget();
    vb_dials_forget();
    vb_polling_forget();
    vb_streams_forget();
}

int vb_network_start(uint16_t seat)
{
    vb_network.seat = seat;
    vb_on_fork(forget_network);
    vb_keys_set_recaller(vb_streams_recall);
    errno = vb_polling_start();
    if (errno)
        return vb_refuse(errno, "the network cannot be joined: epoll: %m");
    return vb_listener_open();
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
    vb_listener_close();
    vb_answers_close();
    vb_beacon_close();
    vb_polling_close();
    vb_network.is_leaving = false;
}
