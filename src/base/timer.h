/* One-shot timers behind one descriptor. Any thread may start or cancel one, under any lock. */
#pragma once

#include "base/list.h"

/* Ready for use when zeroed and given `expire`. */
struct vb_timer {
    /* Runs under the progress lock. It may still run after a cancel that did not hold that lock. */
    void (*expire)(struct vb_timer *timer);
    uint64_t deadline;
    struct vb_node node;
    uint8_t list;
};

/* Makes the descriptor, which is readable when vb_timers_run() has work. */
int vb_timers_open(int *fd);
void vb_timers_run(void);

/* Whether the descriptor is readable. It takes no lock, and makes no system call. */
bool vb_timers_are_due(void);

/* Timers that are running stay so, and expire once the descriptor has been made again. */
void vb_timers_close(void);

/*
 * Makes the descriptor readable without taking a lock, so a timer that starts meanwhile may undo
 * it. Returns false if there is none, or the program has closed it.
 */
bool vb_timers_ring(void);

/* Starting a running timer moves its deadline. */
void vb_timer_start(struct vb_timer *timer, uint64_t nanoseconds);
void vb_timer_cancel(struct vb_timer *timer);
