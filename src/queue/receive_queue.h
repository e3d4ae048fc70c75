/* A queue pair's own receive queue, which is a lane of its CQ. */
#pragma once

#include "queue/cq.h"

/*
 * Makes the queue. The lane has its CQ, which may be NULL, its domain and its format. A depth of 0
 * leaves only the cursor. Peers can fill its receives themselves only if it `is_shared`.
 */
int vb_rq_create(struct vb_lane *lane, struct ibv_pd *pd, uint32_t depth, uint32_t max_sge,
                 bool is_shared);

/* As vb_rq_create(), for one whose peer may fill the receives of an SRQ. */
int vb_rq_create_for_srq(struct vb_lane *lane, struct vb_srq *srq);

/* Frees what lies in the arena. Holds the progress lock. */
void vb_rq_close(struct vb_lane *lane);

/* Frees the rest. Holds no lock, since it may call the program's allocator. */
void vb_rq_free(struct vb_lane *lane);

/* Drops every receive, with no completion. Holds the queue pair's lock. */
void vb_rq_clear(struct vb_lane *lane, uint32_t qp_number);

/* Places the small messages that wait in lanes for a key's memory. Holds no lock. */
void vb_rqs_place_received(uint32_t key);

VB_INLINE uint32_t vb_rq_held(const struct vb_lane *lane)
{
    return (uint32_t)vb_load_relaxed(&lane->receives.posted) - vb_load_acquire(&lane->polled);
}

void vb_rq_note_key(const struct vb_lane *lane, struct vb_key_entry *entry);

/* Leaves word with each key of where small messages for it may wait. False if one is not live. */
VB_INLINE bool vb_rq_note_keys(const struct vb_lane *lane, const struct ibv_recv_wr *wr)
{
    for (int i = 0; i < wr->num_sge; i++) {
        struct vb_key_entry *entry = vb_own_key(wr->sg_list[i].lkey);

        if (vb_unlikely(!vb_key_has(entry, wr->sg_list[i].lkey, VB_KEY_LIVE)))
            return false;

        uint32_t receiver = vb_load_relaxed(&entry->receiver);

        if (vb_unlikely(receiver != lane->receiver && receiver != VB_MANY_RECEIVERS))
            vb_rq_note_key(lane, entry);
    }
    return true;
}

/* Holds the queue pair's lock. The caller has checked the request, and that `held` leaves room. */
VB_INLINE void vb_rq_post(struct vb_lane *lane, const struct ibv_recv_wr *wr, uint32_t held)
{
    /* Only this process can tell of an overrun as it happens. */
    bool may_overrun = held >= (uint32_t)__atomic_load_n(&lane->cq->ibv.cqe, __ATOMIC_RELAXED);

    vb_stats_add(&lane->stats->receives_posted, 1);
    vb_receives_post(&lane->receives, wr, !vb_rq_note_keys(lane, wr) || may_overrun);
}
