/*
 * The direct wire, of the mapped and copy routes: the posting thread does the work of both
 * adapters.
 *
 * It only ever succeeds. Whatever is out of the ordinary, from a missing receive to a bad key, is
 * left untouched for the requester's own wire, so that failures are judged in one place.
 *
 * Everything here holds the QPC's lock, and no earlier request is unfinished.
 */
#pragma once

#include "adapter/traffic.h"
#include "queue/srq_claims.h"
#include "wire/directory.h"
#include "wire/requester.h"

/* The peer's side of a requester's connection, mapped here. Starts zeroed. */
struct vb_direct {
    uint64_t session; /* 0 while it is not open */
    const struct vb_qp_record *record;
    struct vb_remote *remote;
    const struct vb_presence *presence;
    uint64_t identity;
    uint64_t token;
    struct vb_cursor *cursor;
    struct vb_lane_entry *lane;
    const char *receives;
    struct vb_cq_page *cq_page;
    uint32_t stride;
    uint32_t noticed; /* the last arming that the peer was told of */
    bool is_allowed;
    bool uses_views;
    /* Whether the short cut is open. */
    bool cuts_writes;
    bool cuts_sends;
    uint32_t plain_lengths; /* a SEND that is shorter travels in a plain entry */
    struct vb_terms terms;
    uint64_t refused_session; /* one that was looked at, and would not do */

    /* For a peer with an SRQ. */
    struct vb_srq_ring srq;
    uint64_t lane_read; /* as last seen */

    /* For a lane with a format. */
    struct vb_small_entry *smalls;
    uint32_t burst_flags;
    uint32_t burst_room;

    /* For a peer that serves any requester with its key, and so shares no cursor. */
    uint64_t access_key;
    struct vb_cursor *own_cursor;
};

/* Sets up the service that hears from peers who do our work. Holds the progress lock. */
void vb_direct_serve(void);

/* For a requester whose path has changed, or that may no longer go direct. */
static inline void vb_direct_close(struct vb_direct *direct)
{
    direct->session = direct->refused_session = 0;
    direct->cuts_writes = direct->cuts_sends = false;
}

/* Returns whether the request has been executed. It is not yet complete. */
bool vb_direct_execute(struct vb_direct *direct, struct vb_requester *requester,
                       const struct vb_wqe *wqe);

/* The steps below are shared with the short cut, in shortcut.h. */

VB_INLINE const struct vb_receive_entry *vb_direct_receive(const struct vb_direct *direct,
                                                           uint64_t index)
{
    return (const struct vb_receive_entry *)(direct->receives +
                                             (index & (direct->terms.ring_size - 1)) *
                                                 direct->stride);
}

/* A receive of the peer's own queue, or NULL if it has not been posted. */
VB_INLINE const struct vb_receive_entry *vb_direct_find_own(const struct vb_direct *direct,
                                                            uint64_t index)
{
    const struct vb_receive_entry *entry = vb_direct_receive(direct, index);

    return vb_likely(vb_load_acquire(&entry->sequence) == index + 1) ? entry : NULL;
}

VB_INLINE struct vb_lane_entry *vb_direct_entry(const struct vb_direct *direct, uint64_t index)
{
    return &direct->lane[index & (direct->terms.ring_size - 1)];
}

/* Whether the responder has executed all that went by wire. Only then may its cursor be believed.
 */
VB_INLINE bool vb_direct_is_in_step(const struct vb_direct *direct,
                                    const struct vb_requester *requester)
{
    return vb_load_acquire(&direct->cursor->psn) == requester->psn;
}

/* Under a guard that holds the peer's queue pair. */
VB_INLINE bool vb_direct_session_holds(const struct vb_direct *direct)
{
    return vb_load_relaxed(&direct->record->session) == direct->session &&
           vb_is_alive(direct->presence);
}

/* Counts the message in `flow` too. */
VB_INLINE void vb_direct_move_cursor(const struct vb_direct *direct, struct vb_requester *requester,
                                     uint32_t length, struct vb_flow *flow)
{
    uint32_t packets = vb_packets(length, direct->terms.mtu);

    requester->psn = vb_psn_add(requester->psn, packets);
    vb_store_relaxed(&direct->cursor->psn, requester->psn);
    vb_flow_add(flow, packets, length);
}

/* Returns the CQ's arming. */
uint32_t vb_direct_announce(const struct vb_direct *direct);

/* After the entry of a receive has been written. Returns the CQ's arming. */
VB_INLINE uint32_t vb_direct_move_on(const struct vb_direct *direct, uint64_t index)
{
    vb_store_relaxed(&direct->cursor->taken, index + 1);
    __builtin_prefetch(vb_direct_receive(direct, index + VB_LOOK_AHEAD));
    return vb_likely(vb_is_leased(&direct->cursor->polling)) ? 0 : vb_direct_announce(direct);
}

VB_INLINE uint32_t vb_lane_solicitation(uint32_t send_flags)
{
    return send_flags & IBV_SEND_SOLICITED ? VB_CQE_SOLICITED : 0;
}

/* Completes a receive of a plain lane, whose bytes are in place or in the entry. Returns the CQ's
 * arming. */
VB_INLINE uint32_t vb_direct_complete(const struct vb_direct *direct, uint64_t index,
                                      uint32_t length, uint32_t flags)
{
    struct vb_lane_entry *entry = vb_direct_entry(direct, index);

    vb_store_relaxed(&entry->length, length);
    vb_store_relaxed(&entry->flags, flags);
    vb_store_release(&entry->sequence, index + 1);
    return vb_direct_move_on(direct, index);
}

/* As vb_direct_complete(), for a lane with a format. */
uint32_t vb_direct_complete_formatted(struct vb_direct *direct, uint64_t index,
                                      const struct vb_cqe *cqe);

/* Tells the peer's process if the completion answers that arming. Outside the guard. */
void vb_direct_notify(struct vb_direct *direct, const struct vb_requester *requester,
                      uint32_t send_flags, uint32_t arming);

/* Tells the peer's process that the first request has come. Outside the guard. */
void vb_direct_greet(const struct vb_requester *requester);
