/*
 * Which streams are read, and by whom. The hot ones are read at every poll, and the others are
 * found through an epoll of their own, which the service thread waits for.
 *
 * That thread would be woken by every packet, and take the core from the thread that is about to
 * read it. So a stream that pollers have kept up with leaves the epoll, for as long as the service
 * thread only naps.
 */
#include <errno.h>

#include "base/fd.h"
#include "base/fork.h"
#include "base/system.h"
#include "link/tcp/stream.h"

#define BATCHES_TO_TRUST 16
#define EVENTS_MAX 32

/* Each look is a system call, so in a crowd one idle look is enough. */
static const struct vb_cooling cooling = {.patience = 4096, .crowd = 4, .patience_in_crowd = 1};

struct vb_hot_set vb_hot_streams;

static struct polling {
    struct vb_descriptor epoll;
    struct vb_timer alarm;
} polling;

void vb_polling_forget(void)
{
    vb_disown(polling);
    vb_disown(vb_hot_streams);
}

void vb_polling_close(void)
{
    vb_timer_cancel(&polling.alarm);
    if (polling.epoll.is_registered)
        vb_descriptor_close(&polling.epoll);
}

void vb_stream_update_events(struct vb_stream *stream)
{
    uint32_t events =
        stream->fd < 0 || stream->is_polled ? 0 : EPOLLIN | (stream->is_blocked ? EPOLLOUT : 0);
    struct epoll_event event = {events, {.u32 = stream->index}};

    if (vb_likely(events == stream->events))
        return;

    int operation = !events ? EPOLL_CTL_DEL : stream->events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;

    stream->events = events;
    if (vb_epoll_ctl(polling.epoll.fd, operation, stream->fd, &event) != 0 && events)
        vb_stream_fail(stream, "was cut off, since its socket could not be added to epoll");
}

static void set_polled(struct vb_stream *stream, bool polled)
{
    if (vb_likely(stream->is_polled == polled))
        return;
    vb_lock(&stream->lock);
    stream->is_polled = polled;
    vb_stream_update_events(stream);
    vb_unlock(&stream->lock);
}

static struct vb_stream *stream_of(struct vb_node *node)
{
    return vb_container_of(node, struct vb_stream, heat.node);
}

void vb_stream_cool(struct vb_stream *stream)
{
    if (!vb_hot_remove(&vb_hot_streams, &stream->heat))
        return;
    stream->polled_batches = 0;
    set_polled(stream, false);
}

void vb_streams_discover(void)
{
    struct epoll_event events[EVENTS_MAX];
    long count = syscall(SYS_epoll_pwait, polling.epoll.fd, events, EVENTS_MAX, 0, NULL, 0);

    for (long i = 0; i < count; i++) {
        struct vb_stream *stream = vb_table_get(&vb_streams, events[i].data.u32);

        if (stream)
            vb_hot_add(&vb_hot_streams, &stream->heat);
    }
}

void vb_streams_rest(void)
{
    vb_list_each (node, &vb_hot_streams.members)
        set_polled(stream_of(node), stream_of(node)->is_deferred);
}

static void note_batch(struct vb_stream *stream, enum vb_reader reader)
{
    vb_hot_note_busy(&stream->heat);
    stream->polled_batches = reader == VB_POLLER ? stream->polled_batches + 1 : 0;
    if (stream->polled_batches % BATCHES_TO_TRUST == BATCHES_TO_TRUST - 1 && !vb_service_is_near())
        vb_timer_start(&polling.alarm, 0);
}

static void review(struct vb_stream *stream)
{
    bool is_trusted = stream->polled_batches >= BATCHES_TO_TRUST && vb_service_is_near();

    /* The service thread naps while a frame is deferred, once it has been told. */
    if (vb_unlikely(stream->is_deferred) && !stream->is_polled)
        vb_timer_start(&polling.alarm, 0);
    set_polled(stream, is_trusted || stream->is_deferred);
}

unsigned vb_streams_receive(enum vb_reader reader, bool *deferred)
{
    int saved_errno = errno;
    unsigned batches = 0;

    vb_list_each (node, &vb_hot_streams.members) {
        struct vb_stream *stream = stream_of(node);
        enum vb_outcome outcome = vb_stream_attend(stream, reader);

        batches += outcome != VB_FOUND_NOTHING;
        if (outcome == VB_FOUND_THE_END)
            continue;
        if (outcome == VB_FOUND_SOMETHING)
            note_batch(stream, reader);
        review(stream);
        *deferred |= stream->is_deferred;
        if (outcome == VB_FOUND_NOTHING && !stream->is_deferred &&
            vb_hot_note_idle(&vb_hot_streams, &stream->heat, cooling))
            vb_stream_cool(stream);
    }
    errno = saved_errno;
    return batches;
}

static void discover(struct vb_descriptor *epoll)
{
    vb_streams_discover();
}

/* The alarm is only there to wake the service thread. */
static void just_wake(struct vb_timer *alarm)
{
}

int vb_polling_start(void)
{
    if (polling.epoll.is_registered)
        return 0;
    polling.alarm.expire = just_wake;
    polling.epoll = (struct vb_descriptor){.fd = vb_fd_make(vb_epoll_create()), .ready = discover};
    if (polling.epoll.fd < 0)
        return errno;

    int error = vb_descriptor_register(&polling.epoll, false);

    if (error)
        vb_fd_close(polling.epoll.fd);
    return error;
}
