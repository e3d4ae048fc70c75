/* Reads, writes, sends and receives. */
#include <arpa/inet.h>

#include "rpma/post.h"

/* An operation of no bytes may name no region. Its ranges are then checked against these. */
static const struct rpma_mr_local no_local;
static const struct rpma_mr_remote no_remote;

#define is_too_long(length)                                                                        \
    (unlikely((length) > UINT32_MAX) &&                                                            \
     (log_at(ERROR, "%zu bytes are more than one operation can carry", length), true))

INLINE struct ibv_sge part_of(const struct rpma_mr_local *local, size_t offset, size_t length)
{
    return (struct ibv_sge){local->extent.address + offset, (uint32_t)length, local->extent.key};
}

INLINE int access_remote(struct rpma_conn *conn, enum ibv_wr_opcode opcode,
                         const struct rpma_mr_local *local, size_t local_offset,
                         const struct rpma_mr_remote *remote, size_t remote_offset, size_t length,
                         int flags, uint32_t immediate, const void *context)
{
    if (unlikely(!local && !remote)) {
        local = &no_local;
        remote = &no_remote;
    }
    if (is_missing(conn) || is_missing(local) || is_missing(remote) || are_bad_flags(flags) ||
        is_too_long(length) || is_outside(local, local_offset, length) ||
        is_outside(remote, remote_offset, length))
        return RPMA_E_INVAL;
    return post(conn, (struct request){opcode, signalling_for(flags), context,
                                       part_of(local, local_offset, length),
                                       remote->extent.address + remote_offset, remote->extent.key,
                                       htonl(immediate)});
}

int rpma_read(struct rpma_conn *conn, struct rpma_mr_local *dst, size_t dst_offset,
              const struct rpma_mr_remote *src, size_t src_offset, size_t len, int flags,
              const void *op_context)
{
    return access_remote(conn, IBV_WR_RDMA_READ, dst, dst_offset, src, src_offset, len, flags, 0,
                         op_context);
}

int rpma_write(struct rpma_conn *conn, struct rpma_mr_remote *dst, size_t dst_offset,
               const struct rpma_mr_local *src, size_t src_offset, size_t len, int flags,
               const void *op_context)
{
    return access_remote(conn, IBV_WR_RDMA_WRITE, src, src_offset, dst, dst_offset, len, flags, 0,
                         op_context);
}

int rpma_write_with_imm(struct rpma_conn *conn, struct rpma_mr_remote *dst, size_t dst_offset,
                        const struct rpma_mr_local *src, size_t src_offset, size_t len, int flags,
                        uint32_t imm, const void *op_context)
{
    return access_remote(conn, IBV_WR_RDMA_WRITE_WITH_IMM, src, src_offset, dst, dst_offset, len,
                         flags, imm, op_context);
}

INLINE int send_message(struct rpma_conn *conn, enum ibv_wr_opcode opcode,
                        const struct rpma_mr_local *src, size_t offset, size_t length, int flags,
                        uint32_t immediate, const void *context)
{
    src = src ? src : &no_local;
    if (is_missing(conn) || are_bad_flags(flags) || is_too_long(length) ||
        is_outside(src, offset, length))
        return RPMA_E_INVAL;
    return post(conn,
                (struct request){opcode, signalling_for(flags), context,
                                 part_of(src, offset, length), .immediate = htonl(immediate)});
}

int rpma_send(struct rpma_conn *conn, const struct rpma_mr_local *src, size_t offset, size_t len,
              int flags, const void *op_context)
{
    return send_message(conn, IBV_WR_SEND, src, offset, len, flags, 0, op_context);
}

int rpma_send_with_imm(struct rpma_conn *conn, const struct rpma_mr_local *src, size_t offset,
                       size_t len, int flags, uint32_t imm, const void *op_context)
{
    return send_message(conn, IBV_WR_SEND_WITH_IMM, src, offset, len, flags, imm, op_context);
}

/* To whichever of `conn` and `srq` is not NULL. */
INLINE int receive_message(struct rpma_conn *conn, struct rpma_srq *srq,
                           const struct rpma_mr_local *dst, size_t offset, size_t length,
                           const void *context)
{
    dst = dst ? dst : &no_local;
    if (is_too_long(length) || is_outside(dst, offset, length))
        return RPMA_E_INVAL;

    struct ibv_sge buffer = part_of(dst, offset, length);
    struct ibv_recv_wr wr = {(uintptr_t)context, NULL, &buffer, length != 0};
    struct ibv_recv_wr *bad;
    int status = srq ? attempt(ibv_post_srq_recv(srq->srq, &wr, &bad))
                     : attempt(ibv_post_recv(conn->qp, &wr, &bad));

    return unlikely(status) ? provider_failed(srq ? "ibv_post_srq_recv" : "ibv_post_recv", status)
                            : 0;
}

int rpma_recv(struct rpma_conn *conn, struct rpma_mr_local *dst, size_t offset, size_t len,
              const void *op_context)
{
    if (is_missing(conn))
        return RPMA_E_INVAL;
    return receive_message(conn, NULL, dst, offset, len, op_context);
}

int rpma_srq_recv(struct rpma_srq *srq, struct rpma_mr_local *dst, size_t offset, size_t len,
                  const void *op_context)
{
    if (is_missing(srq))
        return RPMA_E_INVAL;
    return receive_message(NULL, srq, dst, offset, len, op_context);
}
