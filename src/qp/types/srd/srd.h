/*
 * Scalable reliable datagrams (SRD), of an Elastic Fabric Adapter. Each request names its
 * destination, is executed at most once, and may overtake any other.
 *
 * A queue pair deals its requests out to *connections*, so that no destination holds up another. A
 * connection is a sender, and has a responder of its own in the destination, as DC's do.
 */
#pragma once

#include "qp/qp.h"

extern const struct vb_qp_type vb_srd;

struct vb_srd_address {
    struct ibv_ah *ah;
    uint32_t qp_number;
    uint32_t qkey;
};

/* A request that ibv_wr_* has built. That of an RDMA has no room for the address in `wr.ud`. */
struct vb_srd_wr {
    struct ibv_send_wr wr; /* with VB_SRD_HAS_ADDRESS in remote_srqn, or 0 */
    struct vb_srd_address address;
};

#define VB_SRD_HAS_ADDRESS 1
