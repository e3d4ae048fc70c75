/*
 * Making a program's memory mappable by its peers: by adopting private pages into the arena, or by
 * finding the file behind pages that are shared already.
 */
#pragma once

#include "base/report.h"

#define VB_RUN_IN_ARENA (-1)

/* A stretch of one file. Peers read these. */
struct vb_run {
    uint64_t offset;
    uint64_t length;
    /* Peers open any other file as /proc/PID/fd/FD, and check that it is this one. */
    uint64_t device;
    uint64_t inode;
    int32_t fd; /* or VB_RUN_IN_ARENA */
    uint32_t reserved;
};

_Static_assert(sizeof(struct vb_run) == 40, "shared layout");

/* Whole pages from `start` to `end`, which the runs cover in order. Constant until released. */
struct vb_share {
    uintptr_t start;
    uintptr_t end;
    uint32_t run_count;
    const struct vb_run *runs;
};

/*
 * For memory that stays as it is while it is shared: the program's own needs a umem (umem.h).
 *
 * Checks that a range may be registered, and shares as many of the whole pages in it as is safe.
 * Returns 0, or EFAULT if part of it is unmapped or lacks the protection. `share` is NULL when
 * nothing was shared. Either way `why` gets a clause that says what was done and why, such as
 * "0x7f10c000 is not mapped" or "its pages are part of a stack". Prints nothing.
 */
int vb_pages_acquire(uintptr_t address, size_t length, bool writable, struct vb_share **share,
                     char why[VB_SENTENCE_MAX]);

/* Gives back the pages that no other share holds. No peer may still be using them through it. */
void vb_pages_release(struct vb_share *share);

/* How the layers above keep their writers away from the program's memory while pages move. */
struct vb_move_guard {
    /*
     * Holds off the service thread, and peers on the copy route. Returns false, holding nothing, if
     * they do not leave in time, as a stopped peer will not. That time is short once `is_urgent`.
     */
    bool (*hold)(bool (*is_urgent)(void));
    void (*release)(void);
    /* The id of the service thread, which is no danger while held off; 0 if there is none. */
    int (*service_thread)(void);
};

/* Called once, before the service thread starts or any peer is let in. Takes no lock. */
void vb_pages_set_guard(const struct vb_move_guard *guard);

#define VB_MOST_HELPER_THREADS 64

/*
 * Says that the calling thread lasts as long as the process, and like the service thread is no
 * danger while the guard is held. Takes no lock.
 */
void vb_pages_enlist_helper(void);

/* For the child of a fork. Takes no lock. */
void vb_pages_forget_helpers(void);
