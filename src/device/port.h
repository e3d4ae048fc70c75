/* The device's one port: its addresses, and which addresses are this host's. */
#pragma once

#include <infiniband/verbs.h>

#include "link/host.h"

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

/* The index of a GID in the port's table, or -1. */
int vb_port_find_gid(const union ibv_gid *gid);

/*
 * Whether a GID names this host: one in the table, any loopback address, or an address added since.
 */
bool vb_port_is_local_gid(const union ibv_gid *gid);

/* The address that a GID stands for. */
struct vb_host vb_port_host_of_gid(const union ibv_gid *gid);

/*
 * The same for an address vector, whose LID is taken to be in our subnet. False if it is no host's.
 */
bool vb_port_host_of(const struct ibv_ah_attr *address, struct vb_host *host);
uint16_t vb_port_lid_of(const struct vb_host *host);
