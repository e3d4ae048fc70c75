/* XRC domains, and the receive queue pairs that belong to a domain and not to one of its users. */
#pragma once

#include "device/qp.h"

struct vb_xrcd {
    struct ibv_xrcd ibv;
    struct vb_object object;
    struct vb_users users;
    struct vb_xrc_identity identity;
    struct vb_node node;
};

static inline struct vb_xrcd *vb_xrcd_of(struct ibv_xrcd *xrcd)
{
    return vb_container_of(xrcd, struct vb_xrcd, ibv);
}

int vb_xrcd_open(struct ibv_context *context, const struct ibv_xrcd_init_attr *attr,
                 struct ibv_xrcd **xrcd);
int vb_xrcd_close(struct ibv_xrcd *xrcd);

/* Each gives a handle. The queue pair lasts until the last of them is closed. */
int vb_xrc_qp_create(struct ibv_context *context, const struct ibv_qp_init_attr_ex *attr,
                     struct vb_qp **handle);
int vb_xrc_qp_open(struct ibv_context *context, const struct ibv_qp_open_attr *attr,
                   struct vb_qp **handle);
void vb_xrc_qp_close(struct vb_qp *handle);

/* The SRQ that a request names. On failure `why` gets a clause. Holds both locks. */
struct vb_srq *vb_xrc_find_srq(const struct vb_qp *qp, uint32_t number, char why[VB_SENTENCE_MAX]);
