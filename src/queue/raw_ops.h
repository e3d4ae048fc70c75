/* The seam by which a queue that the program has been shown reaches raw/. */
#pragma once

#include "adapter/abi.h"

struct vb_cq;
struct vb_qp;
struct vb_srq;

struct vb_raw_ops {
    /* In place of the verbs, for a raw CQ. These hold no lock. */
    int (*poll)(struct vb_cq *cq, int room, struct ibv_wc *wcs, uint64_t *timestamp);
    void (*arm)(struct vb_cq *cq, bool solicited_only);

    /* The program looks at a completion channel, so it may be about to sleep. Holds no lock. */
    void (*hand_over)(void);

    /* Around each change of any queue pair's state. These hold only the progress lock. */
    void (*qp_changing)(struct vb_qp *qp);
    void (*qp_changed)(struct vb_qp *qp);

    /* Any queue pair, or a raw SRQ or CQ, is being destroyed. These hold no lock. */
    void (*qp_going)(struct vb_qp *qp);
    void (*srq_going)(struct vb_srq *srq);
    void (*cq_going)(struct vb_cq *cq);
};

/* NULL until the process has had a raw queue. */
extern _Atomic(const struct vb_raw_ops *) vb_raw_ops VB_HIDDEN;
