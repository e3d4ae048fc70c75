/*
 * Asymmetric fences, by membarrier(2). Where one side of a "set mine, read yours" is frequent and
 * the other rare, the frequent side can leave its fence out, if the rare side has the kernel
 * interrupt it instead.
 */
#pragma once

#include "base/compiler.h"

/* After so many fences in a row it pays to leave them out, and to risk a vb_barrier() instead. */
#define VB_STREAK_TO_LEASE 1024

enum vb_reach {
    VB_THIS_PROCESS,
    VB_THIS_HOST,
    VB_REACH_COUNT,
};

/* Registers for each reach. It takes milliseconds once the process has a second thread. */
void vb_barriers_prepare(void);

extern atomic_bool vb_barriers_work[VB_REACH_COUNT] VB_HIDDEN;

/* Whether this process can both make such a fence and be reached by one. */
VB_INLINE bool vb_barrier_works(enum vb_reach reach)
{
    return vb_load_acquire(&vb_barriers_work[reach]);
}

/* Returns as if every thread that can be reached had just passed a fence. Takes microseconds. */
void vb_barrier(enum vb_reach reach);

/* One step of a wait for another thread or process: spins, then yields, then sleeps. */
void vb_back_off(unsigned *round);
