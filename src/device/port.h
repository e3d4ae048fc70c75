/* The device's one port: its addresses, and which addresses are this host's. */
#pragma once

#include <infiniband/verbs.h>

#include "base/report.h"

#define VB_PORT_NUMBER 1
#define VB_DEFAULT_PKEY 0xffff
#define VB_PORT_MTU IBV_MTU_4096
#define VB_PORT_MTU_BYTES 4096U
#define VB_GID_TABLE_SIZE 16

/* A GID is an IPv6 address, or an IPv4 address mapped into one. */
struct vb_port_gid {
    union ibv_gid gid;
    uint32_t interface_index;
};

struct vb_port {
    uint16_t lid;
    __be64 guid;
    uint32_t gid_count;
    struct vb_port_gid gids[VB_GID_TABLE_SIZE];
};

/* The host's addresses as they were at the first call. */
const struct vb_port *vb_port(void);

/* Whether the link layer is Ethernet, where there are no LIDs and every packet has a GRH. */
bool vb_port_is_roce(void);

/* Returns 0, or EINVAL having explained that `call` was given a bad address vector. */
int vb_port_check_address(const struct ibv_ah_attr *address, const char *call);

bool vb_port_is_multicast(const struct ibv_ah_attr *address);

/* Says that an address vector does not lead to this host, with both addresses. */
void vb_port_describe_unreachable(const struct ibv_ah_attr *address, char why[VB_SENTENCE_MAX]);

/* The index of a GID in the port's table, or -1. */
int vb_port_find_gid(const union ibv_gid *gid);

/* Whether a GID names this host: one in the table, any loopback address, or an address added since.
 */
bool vb_port_is_local_gid(const union ibv_gid *gid);

/* Whether an address vector leads to this host. Where it has a GID, the GID decides. */
bool vb_port_reaches(const struct ibv_ah_attr *address);
