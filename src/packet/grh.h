/* The 40 bytes in front of a datagram: a global route header (GRH), or on RoCE v2 an IP header. */
#pragma once

#include <infiniband/verbs.h>

#include "base/compiler.h"

#define VB_GRH_SIZE 40

bool vb_gid_is_ipv4(const union ibv_gid *gid);

/* For a datagram of `length` bytes. */
void vb_grh_write(struct ibv_grh *grh, const union ibv_gid *source,
                  const struct ibv_global_route *route, uint32_t length, bool is_roce_v2);

/* Gives the route back to the sender, and the GID that it sent to. False if they are neither. */
bool vb_grh_read(const void *bytes, struct ibv_global_route *back, union ibv_gid *destination);

/* Whether it is an IP header, with UDP behind it. */
bool vb_grh_is_roce_v2(const void *grh);

/* What RoCE adapters put in a datagram's `sl`: the kind of its header. UCX goes by it. */
uint8_t vb_roce_packet_type(const void *grh);
