/* Routes: where an address vector leads from its port. */
#pragma once

#include "adapter/address.h"

/* One for each block of QP numbers, and then one for each block of SRQ numbers. */
#define VB_PATHS_PER_HOST (2 * 4096)

/*
 * A host as it is reached by one pair of addresses. A host with two cables is two of these, so that
 * each can fail by itself. It lasts as long as the process.
 */
struct vb_remote_host {
    struct vb_remote_host *next;
    struct vb_ends ends;
    bool is_roce_peer;
    _Atomic(struct vb_path *) paths[VB_PATHS_PER_HOST]; /* see wire/path.h */
};

/* Stands for every pair of this host's own addresses: links within it never fail one at a time. */
extern struct vb_remote_host vb_this_host VB_HIDDEN;

struct vb_route {
    struct vb_port *port;
    struct vb_remote_host *host; /* NULL if it leads nowhere */
    const struct vb_gid *source; /* NULL without a GRH */
    uint8_t far_tag;             /* of the port that it leads to, if that is on this host */
};

/* For an address vector that vb_address_check() has passed. */
struct vb_route vb_route_find(const struct vb_device *device, const struct ibv_ah_attr *address);

/* The address that it sends from. */
struct vb_host vb_route_local_address(const struct vb_route *route);

VB_INLINE bool vb_route_is_roce_v1(const struct vb_route *route)
{
    return route->source && route->source->is_roce_v1;
}

/* Whether the types of queue pair that RoCE v2 has go that way. */
VB_INLINE bool vb_route_is_by_roce(const struct vb_route *route)
{
    return route->host && route->host->is_roce_peer && !vb_route_is_roce_v1(route);
}

/* Says why a route leads nowhere, and what to do about it. */
void vb_route_describe_dead_end(const struct vb_route *route, const struct ibv_ah_attr *address,
                                char why[VB_SENTENCE_MAX]);

enum vb_whereabouts {
    VB_NOWHERE,
    VB_ON_THIS_HOST,
    VB_ON_ANOTHER_HOST,
    VB_ANYWHERE,
    VB_ACROSS_ROCE, /* on another host, from which no frame is taken */
};

/* Where a queue pair's peer is, in a form that other processes can read. */
struct vb_origin {
    struct vb_host address; /* on another host */
    uint8_t tag;            /* on this host */
    uint8_t whereabouts : 6;
    uint8_t is_roce_v1 : 1;  /* as is the GID that the queue pair itself has */
    uint8_t is_loopback : 1; /* the GID that it has for its peer */
};

struct vb_origin vb_route_far_end(const struct vb_route *route, const struct ibv_ah_attr *address);
