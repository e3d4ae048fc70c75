/*
 * XRC, where one connection reaches the shared receive queues of every process in a domain.
 *
 * The receive queue pair, or target, lives in the process that created it. Programs hold it through
 * handles, which make calls over a link, also in that process. A requester sends each request to
 * the process of the SRQ that it names. If the target lives elsewhere, a proxy that follows its
 * published record answers there.
 */
#pragma once

#include "qp/qp.h"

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

static inline bool vb_xrc_same(const struct vb_xrc_identity *a, const struct vb_xrc_identity *b)
{
    return a->device == b->device && a->inode == b->inode;
}

int vb_xrcd_open(struct ibv_context *context, const struct ibv_xrcd_init_attr *attr,
                 struct ibv_xrcd **xrcd);
int vb_xrcd_close(struct ibv_xrcd *xrcd);

/* The SRQ that a request names. On failure `why` gets a clause. Holds both locks. */
struct vb_srq *vb_xrc_find_srq(const struct vb_qp *qp, uint32_t number, char why[VB_SENTENCE_MAX]);

/*
 * Handles. These hold no lock. A target lasts until its last handle is closed, or its process ends.
 */
int vb_xrc_qp_create(struct ibv_context *context, const struct ibv_qp_init_attr_ex *attr,
                     struct vb_qp **handle);
int vb_xrc_qp_open(struct ibv_context *context, const struct ibv_qp_open_attr *attr,
                   struct vb_qp **handle);
int vb_xrc_qp_modify(struct vb_qp *handle, const struct ibv_qp_attr *attr, int mask);
void vb_xrc_qp_query(struct vb_qp *handle, struct ibv_qp_attr *attr);
void vb_xrc_qp_close(struct vb_qp *handle);

/* For a target or a proxy, under both locks. A proxy passes both on to its target. */
void vb_xrc_raise(struct vb_qp *qp, enum ibv_event_type type);
void vb_xrc_report_failure(struct vb_qp *qp);

/* The rest hold the progress lock. */

/* The proxy for a request, or NULL with a clause in `why`. The request may have been deferred. */
struct vb_qp *vb_xrc_proxy(const struct vb_arrival *request, bool *deferred,
                           char why[VB_SENTENCE_MAX]);

void vb_xrc_serve(const struct vb_arrival *call);
void vb_xrc_hear(const struct vb_arrival *answer);
void vb_xrc_lose(struct vb_link *link);
