/* Flushes and atomic writes: native where both devices have them, and otherwise by other means. */
#include "rpma/post.h"

static bool is_native(const struct rpma_conn *conn, const struct rpma_mr_remote *remote,
                      enum native operation)
{
    return conn->natives & remote->natives & operation;
}

static struct ibv_qp_ex *start_request(struct rpma_conn *conn, unsigned flags, const void *context)
{
    ibv_wr_start(conn->builder);
    conn->builder->wr_id = (uintptr_t)context;
    conn->builder->wr_flags = flags;
    return conn->builder;
}

static int finish_request(struct ibv_qp_ex *builder)
{
    int status = attempt_release(ibv_wr_complete(builder));

    return unlikely(status) ? provider_failed("ibv_wr_complete", status) : 0;
}

int rpma_atomic_write(struct rpma_conn *conn, struct rpma_mr_remote *dst, size_t dst_offset,
                      const char src[8], int flags, const void *op_context)
{
    if (is_missing(conn) || is_missing(dst) || is_missing(src) || are_bad_flags(flags) ||
        is_outside(dst, dst_offset, sizeof(uint64_t)))
        return RPMA_E_INVAL;

    uint64_t address = dst->extent.address + dst_offset;
    /* The fence keeps it behind a flush that is a read. */
    unsigned send_flags = signalling_for(flags) | IBV_SEND_FENCE;

    if ((dst_offset | address) % RPMA_ATOMIC_WRITE_ALIGNMENT)
        return refuse("offset %zu of the region at %#zx is not aligned to %d bytes", dst_offset,
                      (size_t)dst->extent.address, RPMA_ATOMIC_WRITE_ALIGNMENT);
    if (!is_native(conn, dst, NATIVE_ATOMIC_WRITE))
        return post(conn, (struct request){IBV_WR_RDMA_WRITE,
                                           send_flags | IBV_SEND_INLINE,
                                           op_context,
                                           {(uintptr_t)src, sizeof(uint64_t)},
                                           address,
                                           dst->extent.key});

    struct ibv_qp_ex *builder = start_request(conn, send_flags, op_context);

    newer_builders_of(builder)->atomic_write(builder, dst->extent.key, address, src);
    return finish_request(builder);
}

static int flush_natively(struct rpma_conn *conn, const struct extent *region, size_t offset,
                          size_t length, bool is_persistent, int flags, const void *context)
{
    struct ibv_qp_ex *builder = start_request(conn, signalling_for(flags), context);
    /* The wire has 32 bits for a length. */
    bool is_whole = length > INT32_MAX;

    newer_builders_of(builder)->flush(builder, region->key, region->address + offset,
                                      is_whole ? 0 : length,
                                      is_persistent ? PLACEMENT_PERSISTENT : PLACEMENT_GLOBAL,
                                      is_whole ? SELECT_REGION : SELECT_RANGE);
    return finish_request(builder);
}

/* A read does not pass the writes before it, whichever byte it asks for. */
static int flush_by_reading(struct rpma_conn *conn, const struct extent *region, size_t offset,
                            int flags, const void *context)
{
    struct ibv_sge sink = {(uintptr_t)conn->sink->addr, 1, conn->sink->lkey};
    uint64_t address = region->address + (offset < region->size ? offset : region->size - 1);

    return post(conn, (struct request){IBV_WR_RDMA_READ, signalling_for(flags), context, sink,
                                       address, region->key});
}

int rpma_flush(struct rpma_conn *conn, struct rpma_mr_remote *dst, size_t dst_offset, size_t len,
               enum rpma_flush_type type, int flags, const void *op_context)
{
    bool is_persistent = type == RPMA_FLUSH_TYPE_PERSISTENT;

    if (is_missing(conn) || is_missing(dst) || are_bad_flags(flags) ||
        is_outside(dst, dst_offset, len))
        return RPMA_E_INVAL;
    if (!is_persistent && type != RPMA_FLUSH_TYPE_VISIBILITY)
        return refuse("there is no type %d", type);
    if (!(dst->usage & (is_persistent ? RPMA_MR_USAGE_FLUSH_TYPE_PERSISTENT
                                      : RPMA_MR_USAGE_FLUSH_TYPE_VISIBILITY)))
        return fail(RPMA_E_NOSUPP, "dst was registered without RPMA_MR_USAGE_FLUSH_TYPE_%s",
                    is_persistent ? "PERSISTENT" : "VISIBILITY");
    if (is_persistent && !conn->peer_is_durable)
        return fail(RPMA_E_NOSUPP, "the other side has not declared direct write to pmem: see "
                                   "rpma_conn_apply_remote_peer_cfg");
    if (is_native(conn, dst, NATIVE_FLUSH))
        return flush_natively(conn, &dst->extent, dst_offset, len, is_persistent, flags,
                              op_context);
    if (is_persistent && ((conn->natives | dst->natives) & NATIVE_FLUSH) &&
        !atomic_exchange(&conn->has_warned, true))
        log_at(WARNING, "only one side has the native flush, so persistent flushes are reads: they "
                        "are durable in persistent memory, and not in an ordinary file");
    return flush_by_reading(conn, &dst->extent, dst_offset, flags, op_context);
}
