#include "base/event_queue.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/report.h"
#include "base/run/holdings.h"

/* The descriptor counts the waiting events. */
#define COUNTER_FLAGS (EFD_CLOEXEC | EFD_SEMAPHORE)

int vb_event_queue_open(struct vb_event_queue *queue, const struct vb_event_kind *kind)
{
    *queue = (struct vb_event_queue){.fd = eventfd(0, COUNTER_FLAGS), .kind = kind};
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
    int blocking = fcntl(queue->fd, F_GETFL) & O_NONBLOCK ? EFD_NONBLOCK : 0;
    int fresh = eventfd(0, COUNTER_FLAGS | blocking);

    *queue = (struct vb_event_queue){.fd = queue->fd, .kind = queue->kind};
    if (fresh >= 0) {
        dup3(fresh, queue->fd, O_CLOEXEC);
        close(fresh);
    }
}

void vb_event_queue_push(struct vb_event_queue *queue, struct vb_event *event)
{
    const uint64_t one = 1;

    pthread_mutex_lock(&queue->mutex);
    vb_list_append(&queue->events, &event->node);
    if (event->source)
        vb_list_append(&event->source->waiting, &event->in_source);
    /* Under the mutex, so that a withdrawal finds the count. Not write(3): it can be cancelled. */
    syscall(SYS_write, queue->fd, &one, sizeof(one));
    pthread_mutex_unlock(&queue->mutex);
}

static void hand_out(const struct vb_event_queue *queue, struct vb_event_source *source)
{
    vb_list_take_first(&source->waiting);
    if (source->taken++ == source->acknowledged)
        vb_hold(source, queue->kind->noun, queue->kind->remedy);
}

int vb_event_queue_take(struct vb_event_queue *queue, struct vb_event **event)
{
    struct vb_node *node = NULL;

    /* The event that a count stood for may be withdrawn before we get to it. */
    while (!node) {
        uint64_t count;

        if (read(queue->fd, &count, sizeof(count)) < 0)
            return errno;
        pthread_mutex_lock(&queue->mutex);
        node = vb_list_take_first(&queue->events);
        if (node) {
            *event = vb_container_of(node, struct vb_event, node);
            if ((*event)->source)
                hand_out(queue, (*event)->source);
        }
        pthread_mutex_unlock(&queue->mutex);
    }
    return 0;
}

/* Must not block, whatever the program made of the descriptor: a taker may have the last count. */
static void uncount(struct vb_event_queue *queue)
{
    uint64_t count;
    struct iovec buffer = {&count, sizeof(count)};

    syscall(SYS_preadv2, queue->fd, &buffer, 1, -1L, -1L, RWF_NOWAIT);
}

void vb_event_queue_withdraw(struct vb_event_queue *queue, struct vb_event_source *source,
                             struct vb_list *withdrawn)
{
    pthread_mutex_lock(&queue->mutex);
    for (struct vb_node *own; (own = vb_list_take_first(&source->waiting));) {
        struct vb_node *node = &vb_container_of(own, struct vb_event, in_source)->node;

        vb_list_remove(&queue->events, node);
        vb_list_append(withdrawn, node);
        uncount(queue);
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
