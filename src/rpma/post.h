/* Checking and posting one request. It is all inlined, and costs a few stores and comparisons. */
#pragma once

#include "rpma/objects.h"

INLINE bool are_flags(int flags)
{
    return flags > 0 && flags <= RPMA_F_COMPLETION_ALWAYS;
}

INLINE unsigned signalling_for(int flags)
{
    return flags & (RPMA_F_COMPLETION_ALWAYS & ~RPMA_F_COMPLETION_ON_ERROR) ? IBV_SEND_SIGNALED : 0;
}

/* Logs why, as is_missing() does. */
#define are_bad_flags(flags)                                                                       \
    (unlikely(!are_flags(flags)) &&                                                                \
     (log_at(ERROR, "flags %#x are not RPMA_F_COMPLETION_ON_ERROR or _ALWAYS", flags), true))

#define is_outside(region, offset, length)                                                         \
    (unlikely(!covers(&(region)->extent, offset, length)) &&                                       \
     (log_at(ERROR, "%zu bytes at offset %zu are outside %s, which has %zu", (size_t)(length),     \
             offset, #region, (size_t)(region)->extent.size),                                      \
      true))

struct request {
    enum ibv_wr_opcode opcode;
    unsigned flags;
    const void *context;
    struct ibv_sge local; /* none, if its length is 0 */
    uint64_t remote_address;
    uint32_t remote_key;
    __be32 immediate;
};

INLINE int post(struct rpma_conn *conn, struct request request)
{
    struct ibv_sge local = request.local;
    struct ibv_send_wr wr; /* clearing the fields of other opcodes would cost as much as the rest */
    struct ibv_send_wr *bad;

    wr.wr_id = (uintptr_t)request.context;
    wr.next = NULL;
    wr.sg_list = &local;
    wr.num_sge = local.length != 0;
    wr.opcode = request.opcode;
    wr.send_flags = request.flags;
    wr.imm_data = request.immediate;
    wr.wr.rdma.remote_addr = request.remote_address;
    wr.wr.rdma.rkey = request.remote_key;

    int status = attempt(conn->ops->post_send(conn->qp, &wr, &bad));

    return unlikely(status) ? provider_failed("ibv_post_send", status) : 0;
}
