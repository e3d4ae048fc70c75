/*
 * Multicast groups. The processes of a host that use any all have links to each other, and each
 * shows a name for the groups that it has members in. A sender gives a copy to each that shows the
 * name.
 */
#pragma once

#include "qp/qp.h"

struct vb_group {
    struct vb_node node;
    union ibv_gid gid;
    uint32_t count;
    struct vb_qp *members[VB_MAX_MULTICAST_QPS];
};

/* Makes those links, once. Returns 0 or an error that it has explained. Holds no lock. */
int vb_multicast_start(void);

int vb_multicast_attach(struct vb_qp *qp, const union ibv_gid *gid, uint16_t lid);
int vb_multicast_detach(struct vb_qp *qp, const union ibv_gid *gid);

/* For a queue pair that is to be destroyed: EBUSY, unless its context is closing. */
int vb_multicast_release(struct vb_qp *qp);

/* Several groups may share one. */
struct vb_name vb_multicast_name(const union ibv_gid *gid);

/* This process's members, or NULL. Holds the progress lock. */
const struct vb_group *vb_multicast_find(const union ibv_gid *gid);
