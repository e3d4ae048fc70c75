/*
 * Safepoints for threads that sleep in libc. A thread marks itself for the length of the call, and
 * on its way out waits at a gate that is shut while pages move. That holds it off without
 * privilege.
 */
#pragma once

#include <unistd.h>

#include "base/compiler.h"

#define VB_SLEEP_MARKS 4096
/* In a mark, above the thread's id: the call was given memory that the kernel will touch. */
#define VB_SLEEP_HAS_BUFFER (UINT32_C(1) << 31)

/* A thread whose mark another has overwritten only counts as awake. */
extern _Atomic uint32_t vb_sleep_marks[VB_SLEEP_MARKS];
extern _Atomic uint32_t vb_sleep_gate; /* 1 while it is shut */
extern VB_THREAD_LOCAL uint32_t vb_sleeper_id;

/* Threads that were started together get different cache lines. */
VB_INLINE _Atomic uint32_t *vb_sleep_mark_of(uint32_t thread)
{
    return &vb_sleep_marks[thread * 17 % VB_SLEEP_MARKS];
}

VB_INLINE void vb_sleep_begin(bool has_buffer)
{
    if (vb_unlikely(!vb_sleeper_id))
        vb_sleeper_id = (uint32_t)gettid();
    vb_store_release(vb_sleep_mark_of(vb_sleeper_id),
                     vb_sleeper_id | (has_buffer ? VB_SLEEP_HAS_BUFFER : 0));
}

VB_COLD void vb_sleep_await_gate(void);

/* Keeps errno. */
VB_INLINE void vb_sleep_end(void)
{
    vb_store_relaxed(vb_sleep_mark_of(vb_sleeper_id), 0);
    vb_fence(); /* pairs with the one in vb_sleepers_hold() */
    if (vb_unlikely(vb_load_acquire(&vb_sleep_gate)))
        vb_sleep_await_gate();
}

/* Until vb_sleepers_release(), a thread that is seen marked runs none of the program's code. */
void vb_sleepers_hold(void);

/* Has the program's handlers of these signals, a bit for each, wait at the gate too. False if none
 * has to. */
bool vb_sleepers_hold_handlers(uint64_t signals);

void vb_sleepers_release(void);

/* For the child of a fork. */
void vb_sleepers_forget(void);
