/*
 * A ready set: many producers say which of many queues have something, and one consumer finds them
 * at a cost that does not grow with the idle ones. A producer that dies half-way hides only its own
 * mark. Indices beyond the size of the set share bits.
 */
#pragma once

#include "base/barrier.h"

/* How a consumer finds what a producer has put in one queue. */
enum vb_polling {
    VB_NOT_POLLED, /* the producer fences, and marks the ready set */
    VB_POLLED,     /* it fences, but the queue is polled directly and needs no mark */
    VB_LEASED,     /* it does nothing: the consumer makes the fence for it before it changes this */
};

/* After the producer's store. False means that it has to fence, and look again. */
VB_INLINE bool vb_is_leased(const _Atomic uint32_t *polling)
{
    atomic_signal_fence(memory_order_seq_cst);
    return vb_load_relaxed(polling) == VB_LEASED && vb_barrier_works(VB_THIS_HOST);
}

/* The consumer's own record of a hot queue. Starts zeroed. */
struct vb_lease {
    bool is_granted;
    uint32_t streak;
};

VB_INLINE void vb_lease_earn(struct vb_lease *lease, _Atomic uint32_t *polling, uint32_t entries)
{
    if (vb_likely(lease->is_granted) || (lease->streak += entries) < VB_STREAK_TO_LEASE ||
        !vb_barrier_works(VB_THIS_HOST))
        return;
    lease->is_granted = true;
    vb_store_relaxed(polling, VB_LEASED);
}

static inline void vb_lease_end(struct vb_lease *lease, _Atomic uint32_t *polling)
{
    if (lease->is_granted) {
        vb_store_relaxed(polling, VB_POLLED);
        vb_barrier(VB_THIS_HOST);
    }
    *lease = (struct vb_lease){0};
}

#define VB_READY_BITS (64 * 64)

struct vb_ready_set {
    VB_OWN_LINE _Atomic uint64_t summary;
    _Atomic uint64_t words[64];
};

_Static_assert(sizeof(struct vb_ready_set) == 640, "shared layout");

/* Orders what came before and after it, as a fence does. */
static inline void vb_ready_mark(struct vb_ready_set *set, uint32_t index)
{
    uint32_t word = index % VB_READY_BITS / 64;

    atomic_fetch_or(&set->words[word], UINT64_C(1) << index % 64);
    atomic_fetch_or(&set->summary, UINT64_C(1) << word);
}

VB_INLINE bool vb_ready_any(const struct vb_ready_set *set)
{
    return vb_load_relaxed(&set->summary) != 0;
}

/* Clears the set, and visits each index below `end` that may have been marked. */
VB_INLINE void vb_ready_take(struct vb_ready_set *set, uint32_t end,
                             void (*visit)(void *context, uint32_t index), void *context)
{
    for (uint64_t words = atomic_exchange(&set->summary, 0); words; words &= words - 1) {
        uint32_t word = (uint32_t)__builtin_ctzll(words);

        for (uint64_t bits = atomic_exchange(&set->words[word], 0); bits; bits &= bits - 1) {
            for (uint32_t index = word * 64 + (uint32_t)__builtin_ctzll(bits); index < end;
                 index += VB_READY_BITS)
                visit(context, index);
        }
    }
}
