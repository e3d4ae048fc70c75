/*
 * XRC, where one connection reaches the shared receive queues of every process in a domain.
 *
 * The receive queue pair, or target, lives in the process that created it. Programs hold it through
 * handles, which make calls over a path, also in that process. A sender sends each request to the
 * process of the SRQ that it names. If the target lives elsewhere, a proxy answers there: a
 * responder with a copy of the target's QPC, which follows the target's record.
 */
#pragma once

#include "qp/qp.h"

extern const struct vb_qp_type vb_xrc_sender VB_HIDDEN;

/* A target lasts until its last handle is closed, or its process ends. */
extern const struct vb_qp_type vb_xrc_handle VB_HIDDEN;

struct vb_xrcd {
    struct ibv_xrcd ibv;
    struct vb_object object;
    struct vb_users users;
    struct vb_xrc_identity identity;
    int seat; /* at the tally of its file, or -1 */
};

static inline struct vb_xrcd *vb_xrcd_of(struct ibv_xrcd *xrcd)
{
    return vb_container_of(xrcd, struct vb_xrcd, ibv);
}

int vb_xrcd_open(struct ibv_context *context, const struct ibv_xrcd_init_attr *attr,
                 struct ibv_xrcd **xrcd);
int vb_xrcd_close(struct ibv_xrcd *xrcd);

/* Gives a new SRQ for XRC its number. On failure it destroys the SRQ. */
int vb_xrc_srq_join(struct vb_srq *srq);

/* As ibv_open_qp. */
int vb_xrc_qp_open(struct ibv_context *context, const struct ibv_qp_open_attr *attr,
                   struct vb_qp **handle);
