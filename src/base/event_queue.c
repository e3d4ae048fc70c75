#include "base/event_queue.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/report.h"
#include "base/run/holdings.h"

/*
 * The descriptor is a timer that has expired while an event waits. Unlike an eventfd it is never
 * writable, and it can be made unreadable by a call that cannot block.
 */

/* From <linux/timerfd.h>, which clashes with libc's headers. */
#define TFD_IOC_SET_TICKS _IOW('T', 0, uint64_t)

/* Holds the mutex. Where the ticks cannot be set, as under gVisor, an interrupt makes the one. */
static void make_readable(const struct vb_event_queue *queue)
{
    static const struct itimerspec long_ago = {.it_value.tv_nsec = 1};
    static const uint64_t one = 1;
    int saved_errno = errno;

    if (ioctl(queue->fd, TFD_IOC_SET_TICKS, &one) != 0)
        timerfd_settime(queue->fd, TFD_TIMER_ABSTIME, &long_ago, NULL);
    errno = saved_errno;
}

/* For when no event is left, unless the queue has ended. Holds the mutex. */
static void make_unreadable(const struct vb_event_queue *queue)
{
    static const struct itimerspec never;

    if (queue->has_ended)
        make_readable(queue);
    else
        timerfd_settime(queue->fd, 0, &never, NULL);
}

int vb_event_queue_open(struct vb_event_queue *queue, const struct vb_event_kind *kind)
{
    *queue =
        (struct vb_event_queue){.fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC), .kind = kind};
    if (queue->fd < 0)
        return vb_refuse(errno, "no descriptor could be made for events: %m");
    return 0;
}

void vb_event_queue_close(struct vb_event_queue *queue, struct vb_list *leftovers)
{
    *leftovers = queue->events;
    close(queue->fd);
}

void vb_event_queue_renew(struct vb_event_queue *queue)
{
    int blocking = fcntl(queue->fd, F_GETFL) & O_NONBLOCK ? TFD_NONBLOCK : 0;
    int fresh = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | blocking);

    *queue = (struct vb_event_queue){.fd = queue->fd, .kind = queue->kind};
    if (fresh >= 0) {
        dup3(fresh, queue->fd, O_CLOEXEC);
        close(fresh);
    }
}

void vb_event_queue_push(struct vb_event_queue *queue, struct vb_event *event)
{
    pthread_mutex_lock(&queue->mutex);
    vb_list_append(&queue->events, &event->node);
    if (event->source)
        vb_list_append(&event->source->waiting, &event->in_source);
    make_readable(queue);
    pthread_mutex_unlock(&queue->mutex);
}

void vb_event_queue_end(struct vb_event_queue *queue)
{
    pthread_mutex_lock(&queue->mutex);
    queue->has_ended = true;
    make_readable(queue);
    pthread_mutex_unlock(&queue->mutex);
}

static void hand_out(const struct vb_event_queue *queue, struct vb_event_source *source)
{
    vb_list_take_first(&source->waiting);
    if (source->taken++ == source->acknowledged)
        vb_hold(source, queue->kind->noun, queue->kind->remedy);
}

/* NULL if none waits. A read has made the descriptor unreadable, however many do. */
static struct vb_event *take_first(struct vb_event_queue *queue, bool has_read)
{
    pthread_mutex_lock(&queue->mutex);

    struct vb_node *node = vb_list_take_first(&queue->events);
    struct vb_event *event = node ? vb_container_of(node, struct vb_event, node) : NULL;

    if (event && event->source)
        hand_out(queue, event->source);
    if (event && vb_list_is_empty(&queue->events))
        make_unreadable(queue);
    else if (has_read && (event || queue->has_ended))
        make_readable(queue);
    pthread_mutex_unlock(&queue->mutex);
    return event;
}

int vb_event_queue_take(struct vb_event_queue *queue, struct vb_event **event)
{
    uint64_t ticks;

    pthread_testcancel();
    /* The event that ended a read may be taken or withdrawn before we get to it. */
    for (bool has_read = false;; has_read = true) {
        bool had_ended = queue->has_ended;

        if ((*event = take_first(queue, has_read)))
            return 0;
        if (had_ended)
            return EIO;
        if (read(queue->fd, &ticks, sizeof(ticks)) < 0)
            return errno;
    }
}

void vb_event_queue_withdraw(struct vb_event_queue *queue, struct vb_event_source *source,
                             struct vb_list *withdrawn)
{
    pthread_mutex_lock(&queue->mutex);
    for (struct vb_node *own; (own = vb_list_take_first(&source->waiting));) {
        struct vb_node *node = &vb_container_of(own, struct vb_event, in_source)->node;

        vb_list_remove(&queue->events, node);
        vb_list_append(withdrawn, node);
        if (vb_list_is_empty(&queue->events))
            make_unreadable(queue);
    }
    pthread_mutex_unlock(&queue->mutex);
}

static uint32_t outstanding(const struct vb_event_source *source)
{
    return source->taken - source->acknowledged;
}

void vb_event_queue_acknowledge(struct vb_event_queue *queue, struct vb_event_source *source,
                                uint32_t count)
{
    pthread_mutex_lock(&queue->mutex);
    source->acknowledged += VB_MIN(count, outstanding(source));
    if (!outstanding(source))
        vb_let_go(source);
    pthread_cond_broadcast(&queue->acknowledgement);
    pthread_mutex_unlock(&queue->mutex);
}

void vb_event_queue_settle(struct vb_event_queue *queue, const struct vb_event_source *source,
                           const char *call)
{
    struct timespec patience = vb_timespec(vb_now() + VB_SECOND);
    int waited = 0;
    int cancelling;

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancelling);
    pthread_mutex_lock(&queue->mutex);
    while (outstanding(source) && waited != ETIMEDOUT)
        waited = pthread_cond_clockwait(&queue->acknowledgement, &queue->mutex, CLOCK_MONOTONIC,
                                        &patience);
    if (outstanding(source))
        vb_explain("%s is waiting for %u %s%s that the program took and has not acknowledged "
                   "with %s",
                   call, outstanding(source), queue->kind->noun, vb_plural(outstanding(source)),
                   queue->kind->remedy);
    while (outstanding(source))
        pthread_cond_wait(&queue->acknowledgement, &queue->mutex);
    pthread_mutex_unlock(&queue->mutex);
    pthread_setcancelstate(cancelling, NULL);
}
