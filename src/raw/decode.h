/* Decoding a ConnectX's WQEs into requests of our own. A WQE is input, whatever it holds. */
#pragma once

#include <infiniband/mlx5dv.h>

#include "qp/vendor.h"

#define VB_SEGMENT_SIZE 16
#define VB_DS_MASK 0x3f

/* In bytes. It is less than VB_MAX_RAW_WQE. */
static inline size_t vb_wqe_size(const struct mlx5_wqe_ctrl_seg *control)
{
    return (size_t)(be32toh(control->qpn_ds) & VB_DS_MASK) * VB_SEGMENT_SIZE;
}

/* A byte_count of 0 stands for 2 GiB. */
static inline struct ibv_sge vb_sge_decode(const struct mlx5_wqe_data_seg *segment)
{
    return (struct ibv_sge){be64toh(segment->addr), be32toh(segment->byte_count) ?: VB_MAX_MESSAGE,
                            be32toh(segment->lkey)};
}

/*
 * Fills in a request from its `wqe`, and adds to its send_flags. It leaves wr_id and `next` alone.
 * One that the adapter would fail becomes VB_WR_MALFORMED.
 */
void vb_wqe_decode(const struct vb_qp *qp, struct vb_vendor_request *request);

/* Makes a request VB_WR_MALFORMED, with a local QP operation error and a clause. Returns false. */
VB_COLD VB_PRINTF(2) bool vb_wqe_reject(struct vb_vendor_request *request, const char *format, ...);
