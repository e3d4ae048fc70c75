#include "link/progress.h"
#include "queue/cq_entries.h"
#include "queue/srq.h"

/* Whether a deregistration will find the small messages that wait in lanes for these keys. */
static bool note_keys(struct vb_sges sges)
{
    for (uint32_t i = 0; i < sges.count; i++) {
        struct vb_key_entry *entry = vb_own_key(sges.items[i].lkey);

        if (vb_unlikely(!vb_key_has(entry, sges.items[i].lkey, VB_KEY_LIVE)))
            return false;
        if (vb_unlikely(vb_load_relaxed(&entry->receiver) != VB_MANY_RECEIVERS))
            entry->receiver = VB_MANY_RECEIVERS;
    }
    return true;
}

VB_INLINE void mirror(const struct vb_srq *srq, uint64_t position, struct vb_sges sges)
{
    const struct vb_srq_ring *ring = &srq->offer.ring;
    struct vb_receive_entry *entry = vb_srq_ring_at(ring, position);

    /* Those who have been told to wait come first. */
    vb_receive_entry_write(entry, sges, !note_keys(sges) || srq->is_awaited);
    vb_store_release(&entry->sequence, vb_claim_word(position, VB_UNCLAIMED));
    vb_prefetch_for_write(vb_srq_ring_at(ring, position + VB_LOOK_AHEAD));
}

void vb_srq_offer_show_limit(struct vb_srq *srq)
{
    uint32_t limit = srq->limit;

    vb_store_relaxed(&srq->offer.ring.head->reserve, limit ? limit + srq->offer.skips : 0);
}

/* Holds both locks. */
static int open_offer(struct vb_srq *srq)
{
    const struct vb_receives *receives = &srq->receives;
    struct vb_srq_offer *offer = &srq->offer;
    size_t ring_bytes = vb_srq_ring_bytes(receives->ring_size, receives->stride);
    int error = vb_queue_memory_take(ring_bytes, &offer->memory);

    if (error)
        return error;
    offer->ring =
        (struct vb_srq_ring){offer->memory.address, receives->ring_size, receives->stride};
    offer->mirrored =
        (struct vb_receives){receives->entries,   receives->wr_ids, receives->stride,
                             receives->ring_size, receives->depth,  receives->max_sge};
    offer->ring.head->next = receives->taken;
    vb_srq_offer_show_limit(srq);
    for (uint64_t position = receives->taken; position != receives->posted; position++) {
        const struct vb_receive_entry *entry = vb_receives_at(receives, position);

        mirror(srq, position, (struct vb_sges){entry->sges, entry->count});
    }
    offer->is_open = true;
    return 0;
}

int vb_srq_offer_to(struct vb_srq *srq, struct vb_lane *lane)
{
    vb_progress_lock();
    vb_lock(&srq->lock);

    int error = srq->offer.ring.head ? 0 : open_offer(srq);

    if (srq->offer.is_open)
        lane->srq = srq;
    vb_unlock(&srq->lock);
    vb_progress_unlock();
    return error;
}

void vb_srq_add_lane(struct vb_lane *lane)
{
    vb_list_append(&lane->srq->offer.lanes, &lane->in_srq);
}

void vb_srq_remove_lane(struct vb_lane *lane)
{
    vb_list_remove(&lane->srq->offer.lanes, &lane->in_srq);
}

void vb_srq_empty_lanes(struct vb_srq *srq)
{
    vb_progress_lock();
    vb_list_each (node, &srq->offer.lanes)
        vb_lane_empty(vb_container_of(node, struct vb_lane, in_srq), true);
    vb_progress_unlock();
}

/* The position that a slot was posted at, plus 1, or 0 if it is free. Pairs with set_free(). */
VB_INLINE uint64_t occupant_of(const struct vb_srq_offer *offer, uint64_t slot)
{
    return vb_load_acquire(&vb_receives_at(&offer->mirrored, slot)->sequence);
}

VB_INLINE void set_free(const struct vb_srq_offer *offer, uint64_t slot)
{
    vb_store_release(&vb_receives_at(&offer->mirrored, slot)->sequence, 0);
}

VB_INLINE uint32_t claimant_of(const struct vb_srq_offer *offer, uint64_t slot)
{
    return vb_claimant_in(vb_load_acquire(&vb_srq_ring_at(&offer->ring, slot)->sequence));
}

/* Looks at the line that peers write only if it must. */
VB_INLINE bool is_waiting(const struct vb_srq_offer *offer, uint64_t position)
{
    return occupant_of(offer, position) == position + 1 &&
           claimant_of(offer, position) == VB_UNCLAIMED;
}

static void note_skip(struct vb_srq *srq, uint64_t position, bool is_skipped)
{
    struct vb_srq_offer *offer = &srq->offer;
    _Atomic uint32_t *mark = &vb_receives_at(&offer->mirrored, position)->was_skipped;

    vb_store_relaxed(&offer->skips, offer->skips + is_skipped - vb_load_relaxed(mark));
    vb_store_relaxed(mark, is_skipped);
    vb_srq_offer_show_limit(srq);
}

/* A slot that is still claimed goes by as a receive that has been claimed already. */
static VB_NOINLINE enum vb_srq_room skip_to_free_slot(struct vb_srq *srq)
{
    struct vb_srq_offer *offer = &srq->offer;
    uint64_t first = vb_load_relaxed(&srq->receives.posted);
    uint64_t position = first;

    for (; occupant_of(offer, position); position++) {
        if (position - first == offer->ring.size || claimant_of(offer, position) == VB_UNCLAIMED)
            return VB_SRQ_IS_CLOGGED;
    }
    for (; first != position; first++) {
        vb_store_release(&vb_srq_ring_at(&offer->ring, first)->sequence,
                         vb_claim_word(first, claimant_of(offer, first)));
        note_skip(srq, first, true);
    }
    note_skip(srq, position, false);
    vb_store_release(&srq->receives.posted, position);
    return VB_SRQ_HAS_ROOM;
}

enum vb_srq_room vb_srq_offer_post(struct vb_srq *srq, const struct ibv_recv_wr *wr)
{
    struct vb_srq_offer *offer = &srq->offer;
    struct vb_receives *receives = &srq->receives;
    uint64_t position = vb_load_relaxed(&receives->posted);
    uint32_t span = srq->capacity + vb_load_relaxed(&offer->skips);

    if (vb_unlikely(position >= span && is_waiting(offer, position - span)))
        return VB_SRQ_IS_FULL;
    if (vb_unlikely(span != srq->capacity || occupant_of(offer, position))) {
        if (skip_to_free_slot(srq) == VB_SRQ_IS_CLOGGED)
            return VB_SRQ_IS_CLOGGED;
        position = vb_load_relaxed(&receives->posted);
    }

    struct vb_receive_entry *own = vb_receives_at(receives, position);
    struct vb_sges sges = {wr->sg_list, (uint32_t)wr->num_sge};

    receives->wr_ids[position & (receives->depth - 1)] = wr->wr_id;
    vb_receive_entry_write(own, sges, false);
    vb_store_release(&own->sequence, position + 1);
    mirror(srq, position, sges);
    /* Last, since the owner takes a position before it that it cannot claim for a claimed one. */
    vb_store_release(&receives->posted, position + 1);
    return VB_SRQ_HAS_ROOM;
}

/* No receive is left behind by a whole lap. */
static uint64_t first_candidate(const struct vb_srq *srq, uint64_t posted)
{
    uint64_t taken = vb_load_relaxed(&srq->receives.taken);

    return posted - VB_MIN(posted - taken, srq->offer.ring.size);
}

bool vb_srq_offer_claim_next(struct vb_srq *srq)
{
    struct vb_srq_offer *offer = &srq->offer;

    if (offer->holds_next)
        return true;

    uint64_t posted = vb_load_acquire(&srq->receives.posted);
    uint64_t position = first_candidate(srq, posted);

    while (position != posted && (occupant_of(offer, position) != position + 1 ||
                                  !vb_srq_ring_claim(&offer->ring, position, VB_CLAIMED_BY_OWNER)))
        position++;
    vb_store_release(&srq->receives.taken, position);
    offer->holds_next = position != posted;
    return offer->holds_next;
}

uint64_t vb_srq_offer_count(const struct vb_srq *srq)
{
    uint64_t posted = vb_load_relaxed(&srq->receives.posted);
    uint64_t count = srq->offer.holds_next;

    for (uint64_t position = first_candidate(srq, posted); position != posted; position++)
        count += is_waiting(&srq->offer, position);
    return count;
}

bool vb_lane_take_claimed(struct vb_lane *lane, uint32_t qp_number, struct vb_recv_wqe *receive)
{
    const struct vb_srq_offer *offer = &lane->srq->offer;
    uint64_t position = vb_load_relaxed(&lane->cursor->claiming) - 1;

    if (vb_likely(position == UINT64_MAX))
        return false;
    vb_store_relaxed(&lane->cursor->claiming, 0);
    if (occupant_of(offer, position) != position + 1 || claimant_of(offer, position) != qp_number)
        return false;
    vb_receives_copy(&offer->mirrored, position, receive);
    set_free(offer, position);
    return true;
}

int vb_lane_read_claimed(struct vb_lane *lane, int room, struct ibv_wc *wcs, uint64_t *timestamp)
{
    const struct vb_srq_offer *offer = &lane->srq->offer;
    uint64_t index = vb_load_relaxed(&lane->receives.taken);
    int taken = 0;

    do {
        struct vb_lane_entry *entry = &lane->entries[index & (lane->receives.ring_size - 1)];
        uint32_t slot = vb_load_relaxed(&entry->slot);
        struct vb_cqe cqe = vb_cqe_in(entry);

        if (vb_likely(occupant_of(offer, slot))) {
            vb_lane_fill(lane, &offer->mirrored, slot, cqe, VB_LANE_PAYLOAD, &wcs[taken]);
            set_free(offer, slot);
        } else {
            wcs[taken] = lane->common;
            vb_lane_reject(&wcs[taken]);
        }
        lane->last_flags = cqe.flags;
        if (timestamp)
            *timestamp = entry->timestamp;
        vb_store_release(&lane->receives.taken, ++index);
    } while (++taken < room && vb_lane_has_entry(lane));
    vb_store_release(&lane->cursor->read, index); /* pairs with vb_direct_has_lane_room() */
    return taken;
}
