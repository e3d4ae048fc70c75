/* Taking a receive of a peer's SRQ: the sender's side of queue/srq_claims.h. */
#pragma once

#include "wire/direct/direct.h"

/* A hint that is further behind is the owner's to mend, which a frame has it do. */
#define VB_LONGEST_SEARCH 32

VB_INLINE bool vb_direct_has_lane_room(struct vb_direct *direct, uint64_t index)
{
    if (vb_unlikely(index - direct->lane_read >= direct->terms.ring_size))
        direct->lane_read = vb_load_acquire(&direct->cursor->read);
    return index - direct->lane_read < direct->terms.ring_size;
}

VB_INLINE bool vb_direct_leaves_reserve(const struct vb_srq_ring *ring, uint64_t position)
{
    uint64_t last = position + vb_load_relaxed(&ring->head->reserve);

    return vb_likely(last == position) ||
           vb_claim_word_is_at(vb_load_relaxed(&vb_srq_ring_at(ring, last)->sequence), last);
}

/* Finds the oldest receive that nobody has claimed, for lane entry `index`. NULL if it cannot. */
VB_INLINE const struct vb_receive_entry *vb_direct_find_shared(struct vb_direct *direct,
                                                               uint64_t index, uint64_t *position)
{
    const struct vb_srq_ring *ring = &direct->srq;
    uint64_t first = vb_load_acquire(&ring->head->next);

    if (vb_unlikely(vb_load_relaxed(&direct->cursor->claiming) ||
                    !vb_direct_has_lane_room(direct, index)))
        return NULL;
    for (*position = first; *position - first < VB_LONGEST_SEARCH; ++*position) {
        const struct vb_receive_entry *entry = vb_srq_ring_at(ring, *position);
        uint64_t word = vb_load_acquire(&entry->sequence);

        if (vb_likely(word == vb_claim_word(*position, VB_UNCLAIMED)))
            return vb_direct_leaves_reserve(ring, *position) ? entry : NULL;
        if (!vb_claim_word_is_at(word, *position))
            break;
    }
    return NULL;
}

/* After the receive has been completed. */
VB_INLINE void vb_direct_end_claim(const struct vb_direct *direct)
{
    vb_store_release(&direct->cursor->claiming, 0);
}

/*
 * Under the guard. From here on the receive is the queue pair's: if this request goes as a frame
 * after all, or its process dies, the owner finds the claim.
 */
VB_INLINE bool vb_direct_claim(const struct vb_direct *direct, uint64_t index, uint64_t position)
{
    vb_store_relaxed(&direct->cursor->claiming, position + 1);
    if (!vb_srq_ring_claim(&direct->srq, position, direct->terms.number)) {
        vb_direct_end_claim(direct);
        return false;
    }
    vb_store_relaxed(&vb_direct_entry(direct, index)->slot,
                     (uint32_t)position & (direct->srq.size - 1));
    vb_prefetch_for_write(vb_srq_ring_at(&direct->srq, position + VB_LOOK_AHEAD));
    return true;
}
