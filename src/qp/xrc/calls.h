/* What handles and proxies ask of a target's process. */
#pragma once

#include "qp/xrc/xrc.h"

/* The code of a VB_FRAME_XRC_CALL. Its `address` names the handle, and an answer repeats it. */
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

/* Makes a target that has no handle yet. The second destroys it, if it still has none. */
int vb_xrc_target_create(const struct vb_xrc_identity *domain, uint32_t *number);
void vb_xrc_target_abandon(uint32_t number);

/* These hold the progress lock. */
void vb_xrc_targets_lose(const struct vb_link *link);
void vb_xrc_proxies_lose(const struct vb_link *link);
void vb_xrc_proxy_tell(const struct vb_qp *proxy, enum vb_xrc_call call, uint32_t event);
