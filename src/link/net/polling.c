/*
 * Which streams are read, and by whom. A few active ones are read at every poll, and the others are
 * found through an epoll of their own, which the service thread waits for.
 *
 * That thread would be woken by every packet, and take the core from the thread that is about to
 * read it. So a stream that pollers have kept up with leaves the epoll, for as long as the service
 * thread only naps.
 */
#include <errno.h>

#include "base/fd.h"
#include "base/system.h"
#include "link/net/stream.h"

#define ACTIVE_MAX 4
#define POLLS_TO_COOL 4096
#define BATCHES_TO_TRUST 16
#define EVENTS_MAX 32

_Atomic uint32_t vb_active_streams;

static struct polling {
    struct vb_descriptor epoll;
    struct vb_list active;
    struct vb_timer alarm;
} polling;

void vb_polling_forget(void)
{
    vb_disown(polling);
    vb_active_streams = 0;
}

void vb_polling_close(void)
{
    vb_timer_cancel(&polling.alarm);
    if (polling.epoll.watched)
        vb_descriptor_close(&polling.epoll);
}

void vb_stream_update_events(struct vb_stream *stream)
{
    uint32_t events =
        stream->fd < 0 || stream->is_heeded ? 0 : EPOLLIN | (stream->is_blocked ? EPOLLOUT : 0);
    struct epoll_event event = {events, {.u32 = stream->index}};

    if (vb_likely(events == stream->events))
        return;

    int operation = !events ? EPOLL_CTL_DEL : stream->events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;

    stream->events = events;
    if (epoll_ctl(polling.epoll.fd, operation, stream->fd, &event) != 0 && events)
        vb_stream_fail(stream, "was cut off, since its socket could not be watched");
}

static void set_heeded(struct vb_stream *stream, bool heeded)
{
    if (vb_likely(stream->is_heeded == heeded))
        return;
    vb_lock(&stream->lock);
    stream->is_heeded = heeded;
    vb_stream_update_events(stream);
    vb_unlock(&stream->lock);
}

static struct vb_stream *stream_of(struct vb_node *node)
{
    return vb_container_of(node, struct vb_stream, in_active);
}

void vb_stream_deactivate(struct vb_stream *stream)
{
    if (!stream->in_active.linked)
        return;
    vb_list_remove(&polling.active, &stream->in_active);
    vb_active_streams--;
    stream->polled_batches = 0;
    set_heeded(stream, false);
}

void vb_streams_discover(void)
{
    struct epoll_event events[EVENTS_MAX];
    long count = syscall(SYS_epoll_pwait, polling.epoll.fd, events, EVENTS_MAX, 0, NULL, 0);

    for (long i = 0; i < count; i++) {
        struct vb_stream *stream = vb_table_get(&vb_streams, events[i].data.u32);

        if (!stream || stream->in_active.linked)
            continue;
        vb_list_append(&polling.active, &stream->in_active);
        vb_active_streams++;
        stream->idle_polls = 0;
    }
}

void vb_streams_rest(void)
{
    vb_list_each (node, &polling.active)
        set_heeded(stream_of(node), stream_of(node)->is_deferred);
}

static void note_batch(struct vb_stream *stream, enum vb_reader reader)
{
    stream->idle_polls = 0;
    stream->polled_batches = reader == VB_POLLER ? stream->polled_batches + 1 : 0;
    if (stream->polled_batches % BATCHES_TO_TRUST == BATCHES_TO_TRUST - 1 && !vb_service_is_near())
        vb_timer_start(&polling.alarm, 0);
}

static void review(struct vb_stream *stream)
{
    bool is_trusted = stream->polled_batches >= BATCHES_TO_TRUST && vb_service_is_near();

    /* The service thread naps while a frame is deferred, once it has been told. */
    if (vb_unlikely(stream->is_deferred) && !stream->is_heeded)
        vb_timer_start(&polling.alarm, 0);
    set_heeded(stream, is_trusted || stream->is_deferred);
}

unsigned vb_streams_receive(enum vb_reader reader, bool *deferred)
{
    int saved_errno = errno;
    unsigned batches = 0;

    vb_list_each (node, &polling.active) {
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
            (++stream->idle_polls >= POLLS_TO_COOL || vb_active_streams > ACTIVE_MAX))
            vb_stream_deactivate(stream);
    }
    errno = saved_errno;
    return batches;
}

static void discover(struct vb_descriptor *epoll)
{
    vb_streams_discover();
}

/* Waking the service thread was all that it was for. */
static void ring(struct vb_timer *alarm)
{
}

int vb_polling_start(void)
{
    if (polling.epoll.watched)
        return 0;
    polling.alarm.expire = ring;
    polling.epoll =
        (struct vb_descriptor){.fd = vb_fd_make(epoll_create1(EPOLL_CLOEXEC)), .ready = discover};
    if (polling.epoll.fd < 0)
        return errno;

    int error = vb_descriptor_watch(&polling.epoll, false);

    if (error)
        vb_fd_close(polling.epoll.fd);
    return error;
}
