/* Upstream's verbs, with the constants that its older headers lack. */
#pragma once

#include <infiniband/verbs.h>

#include "base/compiler.h"

enum {
    VB_WR_FLUSH = 14,
    VB_WR_ATOMIC_WRITE = 15,
    /* Our own numbers for what only a vendor's calls and queues can ask: see qp/vendor.h. */
    VB_WR_MASKED_CMP_SWAP,
    VB_WR_MASKED_FETCH_ADD,
    VB_WR_NOP,
    VB_WR_CHANGE_MKEY,
    VB_WR_MEMCPY,
    VB_WR_MALFORMED,
    VB_WR_RAW, /* it only names a completion */
    VB_WR_COUNT,

    VB_WC_FLUSH = 8,
    VB_WC_ATOMIC_WRITE = 9,

    VB_EVENT_DEVICE_SPEED_CHANGE = 20,

    VB_QP_EX_WITH_FLUSH = 1 << 11,
    VB_QP_EX_WITH_ATOMIC_WRITE = 1 << 12,

    VB_PLACEMENT_GLOBAL = 1 << 0,
    VB_PLACEMENT_PERSISTENT = 1 << 1,
    VB_FLUSH_RANGE = 0,
    VB_FLUSH_REGION = 1,
};

/* Programs inline calls through this, and newer ones expect more of it than older headers have. */
struct vb_qp_ex {
    union {
        struct ibv_qp qp;
        struct ibv_qp_ex ex;
        struct {
            char up_to_abort[offsetof(struct ibv_qp_ex, wr_abort) + sizeof(void *)];
            void (*wr_atomic_write)(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t remote_addr,
                                    const void *value);
            void (*wr_flush)(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t remote_addr,
                             size_t length, uint8_t placement, uint8_t selectivity);
        };
    };
};

_Static_assert(sizeof(void *) == 8, "the device needs a 64-bit address space");
