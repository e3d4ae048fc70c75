/*
 * How senders in other processes take the receives of an SRQ, without a lock that one could die in.
 *
 * The SRQ shows its receives in a ring. A taker *claims* the oldest with one compare-and-swap,
 * fills it, and completes it in the lane of its own queue pair. One that stops or dies half-way
 * therefore keeps that one receive, as a message that has begun does on an adapter. The SRQ passes
 * over its slot until the queue pair has completed or flushed it.
 */
#pragma once

#include "queue/shared.h"

/* An entry's `sequence` has its number in the low bits, and above them who has claimed it. */
#define VB_CLAIM_SHIFT 40
#define VB_UNCLAIMED 0
#define VB_CLAIMED_BY_OWNER 1 /* any other claim is the number of a queue pair of the SRQ's */

/* The entries follow it. */
struct vb_srq_head {
    VB_OWN_LINE _Atomic uint64_t next; /* a hint: every receive before it has been claimed */
    /* How many receives peers must leave, so that the owner sees the limit being crossed. */
    VB_OWN_LINE _Atomic uint32_t reserve;
};

_Static_assert(sizeof(struct vb_srq_head) == 256, "shared layout");

/* The ring as either side has it mapped. */
struct vb_srq_ring {
    struct vb_srq_head *head;
    uint32_t size;
    uint32_t stride;
};

static inline size_t vb_srq_ring_bytes(uint32_t size, uint32_t stride)
{
    return sizeof(struct vb_srq_head) + (size_t)size * stride;
}

VB_INLINE struct vb_receive_entry *vb_srq_ring_at(const struct vb_srq_ring *ring, uint64_t position)
{
    return (struct vb_receive_entry *)((char *)(ring->head + 1) +
                                       (position & (ring->size - 1)) * ring->stride);
}

VB_INLINE uint64_t vb_claim_word(uint64_t position, uint32_t claimant)
{
    return (uint64_t)claimant << VB_CLAIM_SHIFT |
           ((position + 1) & ((UINT64_C(1) << VB_CLAIM_SHIFT) - 1));
}

VB_INLINE uint32_t vb_claimant_in(uint64_t word)
{
    return (uint32_t)(word >> VB_CLAIM_SHIFT);
}

/* Whether the word is that of a position, whoever has claimed it. */
VB_INLINE bool vb_claim_word_is_at(uint64_t word, uint64_t position)
{
    return word == vb_claim_word(position, vb_claimant_in(word));
}

/* Every receive before it has been claimed. Success also shows that the entry has not changed. */
VB_INLINE bool vb_srq_ring_claim(const struct vb_srq_ring *ring, uint64_t position,
                                 uint32_t claimant)
{
    _Atomic uint64_t *word = &vb_srq_ring_at(ring, position)->sequence;
    uint64_t unclaimed = vb_claim_word(position, VB_UNCLAIMED);

    if (vb_load_relaxed(word) != unclaimed ||
        !atomic_compare_exchange_strong(word, &unclaimed, vb_claim_word(position, claimant)))
        return false;
    vb_store_release(&ring->head->next, position + 1);
    return true;
}
