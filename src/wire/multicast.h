/*
 * Multicast groups. The processes of a host that use any all have links to each other, and each
 * shows a name for the groups that it has members in. A sender gives a copy to each that shows the
 * name.
 */
#pragma once

#include "link/link.h"
#include "wire/responder.h"

struct vb_group {
    struct vb_node node;
    union ibv_gid gid;
    uint32_t count;
    struct vb_responder *members[VB_MAX_MULTICAST_QPS];
};

/* Makes those links, once. Returns 0 or an error that it has explained. Holds no lock. */
int vb_multicast_start(void);

/*
 * Joining twice is joining once. Returns 0 or an error that it has explained. Holds the progress
 * lock, after vb_multicast_start(). Other hosts learn of it from vb_links_spread_names().
 */
int vb_multicast_join(struct vb_responder *member, const union ibv_gid *gid);

/* Does nothing unless it is a member. Holds the progress lock. */
void vb_multicast_leave(struct vb_responder *member, const union ibv_gid *gid);

/* Holds no lock. */
void vb_multicast_leave_all(struct vb_responder *member);

/* Several groups may share one. */
struct vb_name vb_multicast_name(const union ibv_gid *gid);

/* This process's members, or NULL. Holds the progress lock. */
const struct vb_group *vb_multicast_find(const union ibv_gid *gid);
