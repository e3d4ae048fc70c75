/* Posting an ibv_send_wr through the ibv_wr_* interface, so that one test serves both. */
#pragma once

#include <infiniband/verbs.h>

#define RC_SEND_OPS                                                                                \
    (IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM | IBV_QP_EX_WITH_RDMA_WRITE |              \
     IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | IBV_QP_EX_WITH_RDMA_READ |                               \
     IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD)

/* Adds one request to the batch that the caller has started. */
void build_request(struct ibv_qp_ex *qp, const struct ibv_send_wr *wr);

/* A batch of one. Returns what ibv_wr_complete did. */
int post_by_builders(struct ibv_qp *qp, const struct ibv_send_wr *wr);
