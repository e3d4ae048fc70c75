/*
 * The mapped and copy routes: the posting thread does the work of both adapters.
 *
 * It only ever succeeds. Whatever is out of the ordinary, from a missing receive to a bad key, is
 * left untouched for the message route, so that failures are judged in one place.
 *
 * Everything here holds the queue pair's lock, and no earlier request is unfinished.
 */
#pragma once

#include "adapter/traffic.h"
#include "queue/formats.h"
#include "wire/frame/requester.h"
#include "wire/path.h"

/* Returns whether the request has been executed. */
bool vb_direct_execute(struct vb_qp *qp, const struct ibv_send_wr *wr, uint32_t length);

/* The steps that it shares with its short cut, in repeat.h. */

VB_INLINE const struct vb_receive_entry *vb_direct_receive(const struct vb_direct *direct,
                                                           uint64_t index)
{
    return (const struct vb_receive_entry *)(direct->receives +
                                             (index & (direct->terms.ring_size - 1)) *
                                                 direct->stride);
}

VB_INLINE struct vb_lane_entry *vb_direct_entry(const struct vb_direct *direct, uint64_t index)
{
    return &direct->lane[index & (direct->terms.ring_size - 1)];
}

/* Whether the responder has executed all our frames. Only then may its cursor be believed. */
VB_INLINE bool vb_direct_is_in_step(const struct vb_requester *requester)
{
    return vb_load_acquire(&requester->direct.cursor->psn) == requester->psn;
}

/* Under a guard that holds the peer's queue pair. */
VB_INLINE bool vb_direct_session_holds(const struct vb_requester *requester)
{
    const struct vb_direct *direct = &requester->direct;

    return vb_load_relaxed(&direct->record->session) == direct->session &&
           vb_is_alive(direct->presence);
}

/* Counts the message too. */
VB_INLINE void vb_direct_move_cursor(struct vb_qp *qp, uint32_t length)
{
    struct vb_requester *requester = &qp->requester;
    uint32_t packets = vb_packets(length, requester->direct.terms.mtu);

    requester->psn = vb_psn_add(requester->psn, packets);
    vb_store_relaxed(&requester->direct.cursor->psn, requester->psn);
    vb_flow_add(&qp->stats->direct, packets, length);
}

/* Returns the CQ's arming. */
uint32_t vb_direct_announce(const struct vb_direct *direct);

/* After the entry of a receive has been written. Returns the CQ's arming, as the next two do. */
VB_INLINE uint32_t vb_direct_move_on(const struct vb_direct *direct, uint64_t index)
{
    vb_store_relaxed(&direct->cursor->taken, index + 1);
    __builtin_prefetch(vb_direct_receive(direct, index + VB_LOOK_AHEAD));
    return vb_likely(vb_is_leased(&direct->cursor->polling)) ? 0 : vb_direct_announce(direct);
}

VB_INLINE uint32_t vb_lane_solicitation(const struct ibv_send_wr *wr)
{
    return wr->send_flags & IBV_SEND_SOLICITED ? VB_LANE_SOLICITED : 0;
}

/* Completes a receive of a plain lane, whose bytes are in place or in the entry. */
VB_INLINE uint32_t vb_direct_complete(const struct vb_direct *direct, uint64_t index,
                                      uint32_t length, uint32_t flags)
{
    struct vb_lane_entry *entry = vb_direct_entry(direct, index);

    vb_store_relaxed(&entry->length, length);
    vb_store_relaxed(&entry->flags, flags);
    vb_store_release(&entry->sequence, index + 1);
    return vb_direct_move_on(direct, index);
}

uint32_t vb_direct_complete_formatted(struct vb_direct *direct, uint64_t index,
                                      const struct vb_news *news);

/* Tells the peer's process if the completion answers that arming. Outside the guard. */
void vb_direct_notify(struct vb_qp *qp, const struct ibv_send_wr *wr, uint32_t arming);
