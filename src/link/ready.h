/*
 * A ready set: many producers say which of many queues have something, and one consumer finds them
 * at a cost that does not grow with the idle ones. A producer that dies half-way hides only its own
 * mark. Indices beyond the size of the set share bits.
 */
#pragma once

#include "base/compiler.h"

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
