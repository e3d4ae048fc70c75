/* What rdma-core has gained since its oldest supported headers. One binary serves old and new. */
#pragma once

#include <infiniband/verbs.h>

#define CAN_FLUSH_GLOBAL (UINT64_C(1) << 38)
#define CAN_FLUSH_PERSISTENT (UINT64_C(1) << 39)
#define CAN_WRITE_ATOMICALLY (UINT64_C(1) << 40)

enum {
    ACCESS_FLUSH_GLOBAL = 1 << 8,
    ACCESS_FLUSH_PERSISTENT = 1 << 9,

    WITH_FLUSH = 1 << 11,
    WITH_ATOMIC_WRITE = 1 << 12,

    PLACEMENT_GLOBAL = 1 << 0,
    PLACEMENT_PERSISTENT = 1 << 1,
    SELECT_RANGE = 0,
    SELECT_REGION = 1,

    COMPLETED_FLUSH = 8,
    COMPLETED_ATOMIC_WRITE = 9,
};

/* They follow wr_abort, and each exists only if the queue pair was created with its WITH_ bit. */
struct newer_builders {
    void (*atomic_write)(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address, const void *value);
    void (*flush)(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address, size_t length,
                  uint8_t placement, uint8_t selectivity);
};

static inline const struct newer_builders *newer_builders_of(const struct ibv_qp_ex *qp)
{
    return (const void *)((const char *)qp + offsetof(struct ibv_qp_ex, wr_abort) + sizeof(void *));
}
