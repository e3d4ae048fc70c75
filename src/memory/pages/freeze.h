/*
 * Keeping everyone else away from pages while they move. Between vb_freeze_begin() and
 * vb_freeze_end() signals are blocked and the move guard is held. The program's other threads wait
 * at their safepoints, or in a page fault on the ranges that are caught.
 *
 * The caller must not touch a caught range itself, and any heap block or global may lie in it.
 */
#pragma once

#include "memory/pages.h"
#include "memory/pages/maps.h"
#include "memory/pages/pins.h"

struct vb_freeze {
    bool is_left_alone; /* set by the caller: other threads need not be held off */
    /* A clause that says why other threads cannot be held off, or NULL if they can. */
    const char *flaw;
    bool alone;
    bool threads_run;
    int faults;   /* a userfaultfd, or -1 */
    bool tangled; /* it may still catch something, which only closing it will undo */
    struct vb_io_inquiry io;
    uint64_t signal_mask;
    const struct vb_move_guard *guard;
};

/*
 * Prepares to move `part` of `mapping`, in a move of `worth` bytes in all. Returns NULL, or a
 * clause that says why it must not move at all, and then there is nothing to end.
 */
const char *vb_freeze_begin(struct vb_freeze *freeze, const struct vb_mapping *mapping,
                            const struct vb_mapping *part, size_t worth);
void vb_freeze_end(struct vb_freeze *freeze);

/*
 * A clause if a thread that is running may have begun I/O on the old pages, or NULL. Ask once it
 * can begin no more.
 */
const char *vb_freeze_recheck(struct vb_freeze *freeze);

/* Makes any access to an absent page of a private mapping wait. Returns 0 or an errno value. */
int vb_freeze_catch_absent(const struct vb_freeze *freeze, const struct vb_mapping *part);

/* Makes any access to a hole under a shared mapping wait. Returns 0 or an errno value. */
int vb_freeze_catch_holes(const struct vb_freeze *freeze, const struct vb_mapping *part);

/* Makes writes wait, in a range whose holes are caught already. Returns 0 or an errno value. */
int vb_freeze_catch_writes(const struct vb_freeze *freeze, uintptr_t start, size_t length);

/* Lets the threads go on, whether or not the caught mapping has been replaced. */
void vb_freeze_let_go(struct vb_freeze *freeze, const struct vb_mapping *part);

/* For when no pages are held, and for the child of a fork. */
void vb_freeze_close_descriptor(void);

/* Sets the calling thread's signal mask, libc's own signals included. Returns the old one. */
uint64_t vb_swap_signal_mask(uint64_t mask);

/* How many threads the process has, or 0 if /proc does not say. */
uint64_t vb_thread_count(void);
