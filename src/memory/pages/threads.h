/* What the threads of this process have to do with a range that is about to move. */
#pragma once

#include "memory/pages/maps.h"

struct vb_survey {
    /*
     * The range holds part of a stack, or of the block that libc and the kernel keep a thread in.
     */
    bool stack;
    /* A thread is in a system call that would go on with the old pages. */
    bool tied;
    /* A thread may run the program's code, or sleeps in a call that will touch the range. */
    bool restless;
    /* The processor time of those that sleep at no safepoint, which tells whether any has run. */
    uint64_t time_used;
};

uint32_t vb_helper_count(void);

/*
 * Looks at the calling thread, and at all the others but helpers and `ignored`. `count` is how many
 * threads there should be. `start` and `end` lie in `mapping`. The sleepers are held.
 */
struct vb_survey vb_threads_survey(const struct vb_mapping *mapping, uintptr_t start, uintptr_t end,
                                   uint64_t count, int ignored);
