/* What the files of XRC share. Everything holds the progress lock unless it says otherwise. */
#pragma once

#include "qp/types/xrc/xrc.h"

/* The code of a VB_FRAME_CALL. Its `address` names the handle, and an answer repeats it. */
enum vb_xrc_call {
    VB_XRC_OPEN,
    VB_XRC_CLOSE,
    VB_XRC_MODIFY, /* `key` is the mask */
    VB_XRC_QUERY,
    /* From a proxy, and not answered. */
    VB_XRC_RAISE, /* `immediate` is the event */
    VB_XRC_FAIL,
};

/* The payload of a call, and of its answer, whose code is an errno value. */
struct vb_xrc_arguments {
    struct vb_xrc_identity domain;
    char attr[offsetof(struct ibv_qp_attr, rate_limit)];
};

_Static_assert(sizeof(struct vb_xrc_arguments) == 152, "wire layout");

#define VB_XRC_AT_INIT (VB_QP_PLACE | IBV_QP_ACCESS_FLAGS)

/* What a target and its proxies have in common, as members of struct vb_transport_ops. */
#define VB_XRC_RESPONDS                                                                            \
    .transport = VB_XRC_RECV, .partner = VB_XRC_SEND, .served_opcodes = VB_RELIABLE_OPCODES,       \
    .is_reliable = true, .has_one_peer = true, .announces_psns = true

extern const struct vb_qp_type vb_xrc_target VB_HIDDEN;

static inline bool vb_xrc_same(const struct vb_xrc_identity *a, const struct vb_xrc_identity *b)
{
    return a->device == b->device && a->inode == b->inode;
}

/* Has the frame wire pass on what concerns XRC. */
void vb_xrc_serve(void);

/* The SRQ that a request names, if it is in the domain. On failure `why` gets a clause. */
struct vb_srq *vb_xrc_find_srq(const struct vb_xrc_identity *domain, uint32_t qp_number,
                               uint32_t number, char why[VB_SENTENCE_MAX]);

/* Makes a target that has no handle yet. Holds no lock. */
int vb_xrc_target_create(struct ibv_xrcd *xrcd, uint32_t *number);

/* Destroys a target if it still has no handle. Holds no lock. */
void vb_xrc_target_abandon(uint32_t number);

void vb_xrc_target_hear(const struct vb_arrival *call);
void vb_xrc_handle_hear(const struct vb_arrival *answer);

/* As `stand_in` of struct vb_frame_client. */
struct vb_responder *vb_xrc_proxy_for(const struct vb_arrival *request, char why[VB_SENTENCE_MAX]);

/* Visits the executor of each proxy. */
void vb_xrc_proxies_each(void (*visit)(struct vb_executor *executor, void *context), void *context);
