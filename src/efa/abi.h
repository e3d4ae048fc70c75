/*
 * The efadv calls as rdma-core 65 has them. Their structures grow from release to release, and each
 * call is told how long its caller's is, so the system's header is not used.
 */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>

enum {
    EFADV_DEVICE_ATTR_CAPS_RDMA_READ = 1 << 0,
    EFADV_DEVICE_ATTR_CAPS_RNR_RETRY = 1 << 1,
    EFADV_DEVICE_ATTR_CAPS_CQ_WITH_SGID = 1 << 2,
    EFADV_DEVICE_ATTR_CAPS_RDMA_WRITE = 1 << 3,
    EFADV_DEVICE_ATTR_CAPS_UNSOLICITED_WRITE_RECV = 1 << 4,

    EFADV_SQ_DEPTH_ATTR_INLINE_WRITE = 1 << 0,

    EFADV_QP_DRIVER_TYPE_SRD = 0,
    EFADV_QP_FLAGS_UNSOLICITED_WRITE_RECV = 1 << 0,
    EFADV_QP_FLAGS_INLINE_WRITE = 1 << 1,
    EFADV_WR_EX_WITH_PROCESSING_HINTS = 1 << 0,

    EFADV_WC_EX_WITH_SGID = 1 << 0,
    EFADV_WC_EX_WITH_IS_UNSOLICITED = 1 << 1,
};

struct efadv_device_attr {
    uint64_t comp_mask;
    uint32_t max_sq_wr;
    uint32_t max_rq_wr;
    uint16_t max_sq_sge;
    uint16_t max_rq_sge;
    uint16_t inline_buf_size;
    uint16_t inline_buf_size_ex;
    uint32_t device_caps;
    uint32_t max_rdma_size;
};

struct efadv_ah_attr {
    uint64_t comp_mask;
    uint16_t ahn;
    uint8_t reserved[6];
};

struct efadv_mr_attr {
    uint64_t comp_mask;
    uint16_t ic_id_validity;
    uint16_t recv_ic_id;
    uint16_t rdma_read_ic_id;
    uint16_t rdma_recv_ic_id;
};

struct efadv_sq_depth_attr {
    uint64_t comp_mask;
    uint32_t flags;
    uint32_t max_send_sge;
    uint32_t max_rdma_sge;
    uint32_t max_inline_data;
};

struct efadv_rq_depth_attr {
    uint64_t comp_mask;
    uint32_t max_recv_sge;
};

struct efadv_qp_init_attr {
    uint64_t comp_mask;
    uint32_t driver_qp_type;
    uint16_t flags;
    uint8_t sl;
    uint8_t reserved;
    uint64_t wr_flags;
};

struct efadv_qp {
    uint64_t comp_mask;
    void (*wr_set_processing_hints)(struct efadv_qp *qp, uint32_t hints);
};

struct efadv_cq_init_attr {
    uint64_t comp_mask;
    uint64_t wc_flags;
    uint64_t flags;
    uint64_t ext_mem_dmabuf[4];
};

struct efadv_cq {
    uint64_t comp_mask;
    int (*wc_read_sgid)(struct efadv_cq *cq, union ibv_gid *sgid);
    bool (*wc_is_unsolicited)(struct efadv_cq *cq);
};

int efadv_query_device(struct ibv_context *context, struct efadv_device_attr *attr, uint32_t size);
int efadv_query_ah(struct ibv_ah *ah, struct efadv_ah_attr *attr, uint32_t size);
int efadv_query_mr(struct ibv_mr *mr, struct efadv_mr_attr *attr, uint32_t size);
int efadv_get_max_sq_depth(struct ibv_context *context, struct efadv_sq_depth_attr *attr,
                           uint32_t size);
int efadv_get_max_rq_depth(struct ibv_context *context, struct efadv_rq_depth_attr *attr,
                           uint32_t size);

struct ibv_qp *efadv_create_driver_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr,
                                      uint32_t driver_qp_type);
struct ibv_qp *efadv_create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr,
                                  struct efadv_qp_init_attr *efa_attr, uint32_t size);
struct efadv_qp *efadv_qp_from_ibv_qp_ex(struct ibv_qp_ex *qp);

struct ibv_cq_ex *efadv_create_cq(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr,
                                  struct efadv_cq_init_attr *efa_attr, uint32_t size);
struct efadv_cq *efadv_cq_from_ibv_cq_ex(struct ibv_cq_ex *cq);
