/*
 * A queue of events behind a descriptor that behaves like the kernel's: it is readable exactly
 * while an event waits, is never writable, takes O_NONBLOCK, and a blocked call follows SA_RESTART
 * and can be cancelled. Completion channels, asynchronous events and the connection manager all use
 * it.
 */
#pragma once

#include <pthread.h>

#include "base/list.h"

/* How many of an object's events the program holds. Starts zeroed; guarded by the queue. */
struct vb_event_source {
    uint32_t taken;
    uint32_t acknowledged;
    struct vb_list waiting; /* so that withdrawing them costs nothing for the others' */
};

/* To be embedded in the user's own event. */
struct vb_event {
    struct vb_node node;
    struct vb_event_source *source; /* may be NULL */
    struct vb_node in_source;
};

struct vb_event_kind {
    const char *noun;   /* such as "completion event" */
    const char *remedy; /* the call that acknowledges one */
};

struct vb_event_queue {
    int fd;
    pthread_mutex_t mutex;
    pthread_cond_t acknowledgement;
    struct vb_list events;
    const struct vb_event_kind *kind;
    atomic_bool has_ended;
};

int vb_event_queue_open(struct vb_event_queue *queue, const struct vb_event_kind *kind);

/* Moves the events that are left to `leftovers`. */
void vb_event_queue_close(struct vb_event_queue *queue, struct vb_list *leftovers);

/* In the child of a fork: empties the queue, and puts a descriptor of its own under the number. */
void vb_event_queue_renew(struct vb_event_queue *queue);

void vb_event_queue_push(struct vb_event_queue *queue, struct vb_event *event);

/* From now on the descriptor is always readable, and a take that finds no event gives EIO. */
void vb_event_queue_end(struct vb_event_queue *queue);

/* Waits unless the descriptor is non-blocking. Returns 0, EAGAIN, EINTR, EBADF or EIO. */
int vb_event_queue_take(struct vb_event_queue *queue, struct vb_event **event);

/* Moves the waiting events of `source` to `withdrawn`, in order. */
void vb_event_queue_withdraw(struct vb_event_queue *queue, struct vb_event_source *source,
                             struct vb_list *withdrawn);

/* Acknowledging more than were taken is forgiven. */
void vb_event_queue_acknowledge(struct vb_event_queue *queue, struct vb_event_source *source,
                                uint32_t count);

/*
 * Waits until every event taken from `source` is acknowledged. After a second it explains that
 * `call` waits for that many.
 */
void vb_event_queue_settle(struct vb_event_queue *queue, const struct vb_event_source *source,
                           const char *call);
