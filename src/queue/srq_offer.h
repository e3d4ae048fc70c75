/*
 * An SRQ's offer to peers: the owner's side of srq_claims.h.
 *
 * The SRQ's own ring stays private, and the offer mirrors it. A private entry's `sequence` is 0
 * from when its receive has been completed, which frees the slot in both.
 */
#pragma once

#include "queue/cq.h"
#include "queue/srq_claims.h"

struct vb_srq;

struct vb_srq_memory {
    struct vb_queue_memory entries;
    struct vb_private_memory wr_ids;
};

/* It is opened for the first queue pair that can use it. A resizing closes it for good. */
struct vb_srq_offer {
    struct vb_srq_ring ring;
    struct vb_queue_memory memory;
    struct vb_receives mirrored;  /* the private ring that it was opened with */
    struct vb_srq_memory retired; /* that ring's memory, after a resizing */
    bool is_open;                 /* changed under the progress lock and the SRQ's */

    _Atomic uint32_t skips; /* slots passed over on the last lap; stored under the SRQ's lock */

    /* Under the progress lock. */
    bool holds_next; /* the owner has claimed the receive at `taken` */
    struct vb_list lanes;
};

/* Lets peers fill the SRQ's receives through a lane, if they can. Holds no lock. */
int vb_srq_offer_to(struct vb_srq *srq, struct vb_lane *lane);

/* For a lane that has been laid out, since any poster may now read it. Holds the progress lock. */
void vb_srq_add_lane(struct vb_lane *lane);

/* Holds the progress lock. */
void vb_srq_remove_lane(struct vb_lane *lane);

/* Moves what peers have completed to the CQs, which frees its slots. Holds no lock. */
void vb_srq_empty_lanes(struct vb_srq *srq);

/*
 * Takes a receive that a lane's peer has claimed and not completed, if there is one. The lane is
 * empty, and its peer is not in the middle of a request.
 */
bool vb_lane_take_claimed(struct vb_lane *lane, uint32_t qp_number, struct vb_recv_wqe *receive);

/* As vb_lane_read_formatted(), for the lane of a queue pair with an SRQ. */
int vb_lane_read_claimed(struct vb_lane *lane, int room, struct ibv_wc *wcs, uint64_t *timestamp);

/* The rest is for srq.c, while the offer is open. It holds the SRQ's lock unless it says so. */

enum vb_srq_room {
    VB_SRQ_HAS_ROOM,
    VB_SRQ_IS_FULL,
    VB_SRQ_IS_CLOGGED, /* with receives that peers have claimed, and nobody has polled */
};

enum vb_srq_room vb_srq_offer_post(struct vb_srq *srq, const struct ibv_recv_wr *wr);

/* Moves `taken` to the oldest receive, and claims it. Holds only the progress lock. */
bool vb_srq_offer_claim_next(struct vb_srq *srq);

/* After the SRQ's limit has changed. */
void vb_srq_offer_show_limit(struct vb_srq *srq);

/* How many receives nobody has taken. Holds the progress lock, and needs no other. */
uint64_t vb_srq_offer_count(const struct vb_srq *srq);
