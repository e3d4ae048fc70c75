/* Waiting for a completion queue, a counter or an event queue: in a call, or on a descriptor. */
#pragma once

#include "fabric/domain.h"

struct vb_fi_wait {
    uint32_t listeners; /* sleeping threads, and one for a descriptor that the program has */
    _Atomic uint32_t wakings;
    int fd;
    bool is_list; /* the program gets the descriptor as FI_WAIT_POLLFD has it */
    bool exported;
    bool readable;
    bool outlasts_signals;
    struct vb_lock *lock;        /* which guards all of this */
    struct vb_fi_domain *domain; /* NULL for an event queue */
    bool (*has_news)(struct vb_fi_wait *wait);
};

/* The caller has set `lock`, `domain` and `has_news`. */
int vb_fi_wait_open(struct vb_fi_wait *wait, enum fi_wait_obj kind, const char *call);
void vb_fi_wait_close(struct vb_fi_wait *wait);

/* These take the lock: fi_control, and fi_trywait, which gives FI_EAGAIN if there is news. */
int vb_fi_wait_control(struct vb_fi_wait *wait, int command, void *argument);
int vb_fi_wait_prepare(struct vb_fi_wait *wait);

/* The rest hold it. */
void vb_fi_wait_wake_listeners(struct vb_fi_wait *wait);
void vb_fi_wait_drain(struct vb_fi_wait *wait);

VB_INLINE void vb_fi_wait_wake(struct vb_fi_wait *wait)
{
    if (vb_unlikely(wait->listeners))
        vb_fi_wait_wake_listeners(wait);
}

/* Once the program has seen all the news. */
VB_INLINE void vb_fi_wait_clear(struct vb_fi_wait *wait)
{
    if (vb_unlikely(wait->readable))
        vb_fi_wait_drain(wait);
}

/*
 * Makes progress, and after a short while sleeps, until `is_over` or for `milliseconds` if that is
 * not negative. Returns false if time ran out, or a signal handler ran. It lets go of the lock
 * meanwhile.
 */
bool vb_fi_wait_until(struct vb_fi_wait *wait, bool (*is_over)(void *argument), void *argument,
                      int milliseconds);
