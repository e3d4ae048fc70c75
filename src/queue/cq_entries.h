/* Turning a lane's entries into completions. Everything here holds the CQ's lock. */
#pragma once

#include "queue/completion.h"

/* The sender checked the keys, and a deregistration comes here before it retires one. */
#define VB_STILL_WRITABLE (VB_KEY_HELD | VB_LOCAL_WRITE)

/* A peer cannot complete more receives than were posted. */
VB_INLINE bool vb_lane_has_good_entry(const struct vb_lane *lane)
{
    return vb_lane_has_entry(lane) &&
           vb_load_relaxed(&lane->receives.taken) != vb_load_acquire(&lane->receives.posted);
}

bool vb_lane_scatter(const struct vb_lane *lane, const struct vb_receive_entry *receive,
                     const char *payload, uint32_t length);

/* Fails a completion that no sound peer could have written. */
VB_COLD void vb_lane_reject(struct ibv_wc *wc);

/* `room` is how many bytes the entry can hold. */
VB_INLINE bool vb_lane_place(const struct vb_lane *lane, const struct vb_receive_entry *receive,
                             const char *payload, uint32_t length, uint32_t room)
{
    const volatile struct ibv_sge *first = receive->sges;
    struct vb_access access = {first->lkey, lane->domain, VB_STILL_WRITABLE | VB_KEY_PLAIN,
                               first->addr, length};
    uint64_t address;

    if (vb_unlikely(length > room))
        return false;

    struct vb_guard *guard = vb_placing_begin();

    if (vb_unlikely(!guard))
        return vb_lane_scatter(lane, receive, payload, length);
    if (vb_unlikely(first->length < length ||
                    !vb_key_allows(vb_own_key(access.key), access, &address))) {
        vb_placing_end(guard);
        return vb_lane_scatter(lane, receive, payload, length);
    }
    if (room <= VB_TAIL)
        vb_copy_tail((char *)address, payload, length);
    else if (length <= VB_LANE_PAYLOAD)
        vb_copy_small((char *)address, payload, length);
    else
        memcpy((char *)address, payload, length);
    vb_placing_end(guard);
    return true;
}

/* Programs take byte_len for the length of what their buffer holds. */
VB_INLINE bool vb_lane_length_fits(const struct vb_lane *lane,
                                   const struct vb_receive_entry *receive, const struct vb_cqe *cqe)
{
    uint32_t given = vb_load_relaxed(&receive->count);
    struct vb_sges sges = {receive->sges, VB_MIN(given, lane->receives.max_sge)};

    return cqe->length <= (cqe->flags & VB_CQE_WRITE ? VB_MAX_MESSAGE : vb_sges_length(sges));
}

/* Completes one of `receives`, which are the lane's own or its SRQ's. */
VB_INLINE void vb_lane_fill(const struct vb_lane *lane, const struct vb_receives *receives,
                            uint64_t index, struct vb_cqe cqe, uint32_t room, struct ibv_wc *wc)
{
    const struct vb_receive_entry *receive = vb_receives_at(receives, index);

    vb_receive_describe(wc, &lane->common, receives->wr_ids[index & (receives->depth - 1)], &cqe,
                        lane->stats);
    if (vb_unlikely(cqe.flags & VB_CQE_PAYLOAD_HERE
                        ? !vb_lane_place(lane, receive, cqe.payload, cqe.length, room)
                        : !vb_lane_length_fits(lane, receive, &cqe)))
        vb_lane_reject(wc);
}

/* Completes the lane's next receive, and takes it. */
VB_INLINE void vb_lane_deliver(struct vb_lane *lane, struct vb_cqe cqe, uint32_t room,
                               struct ibv_wc *wc)
{
    uint64_t index = vb_load_relaxed(&lane->receives.taken);

    vb_lane_fill(lane, &lane->receives, index, cqe, room, wc);
    vb_store_release(&lane->receives.taken, index + 1);
}

VB_INLINE struct vb_cqe vb_cqe_in(struct vb_lane_entry *entry)
{
    return (struct vb_cqe){vb_load_relaxed(&entry->length), vb_load_relaxed(&entry->flags),
                           entry->immediate, vb_format_payload(entry)};
}

/* For a counted lane that has a good entry. Takes up to `room`, and returns how many. */
int vb_lane_read_formatted(struct vb_lane *lane, int room, struct ibv_wc *wcs, uint64_t *timestamp);
