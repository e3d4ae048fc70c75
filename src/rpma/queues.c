/* What a connection carries data with: completion queues, a queue pair and a sink for flushes. */
#include <stdlib.h>
#include <unistd.h>

#include "rpma/objects.h"

/* It has a page to itself, which ibv_fork_init would keep from children. */
static int open_sink(struct rpma_conn *conn, const struct rpma_peer *peer)
{
    size_t page = (size_t)getpagesize();
    void *memory = attempt_new(aligned_alloc(page, page));

    if (!memory)
        return out_of_memory();

    struct rpma_mr_local sink;
    int result = vb_rpma_register(peer, memory, sizeof(uint64_t), RPMA_MR_USAGE_READ_DST, &sink);

    if (result)
        free(memory);
    else
        conn->sink = sink.mr;
    return result;
}

static int close_sink(struct ibv_mr *sink)
{
    void *memory = sink->addr;
    int status = attempt_release(ibv_dereg_mr(sink));
    int result = status ? provider_failed("ibv_dereg_mr", status) : 0;

    free(memory);
    return result;
}

static struct ibv_cq *receive_cq_of(const struct rpma_conn *conn, const struct rpma_srq *srq)
{
    if (srq && srq->rcq.cq)
        return srq->rcq.cq;
    return conn->rcq.cq ? conn->rcq.cq : conn->cq.cq;
}

static bool create_qp(struct rpma_conn *conn, const struct rpma_peer *peer,
                      const struct rpma_conn_cfg *cfg, unsigned natives)
{
    const struct rpma_srq *srq = cfg->srq;
    struct ibv_qp_init_attr_ex attributes = {
        .send_cq = conn->cq.cq,
        .recv_cq = receive_cq_of(conn, srq),
        .srq = srq ? srq->srq : NULL,
        .cap = {.max_send_wr = cfg->sq_size,
                .max_recv_wr = srq ? 0 : cfg->rq_size,
                .max_send_sge = 1,
                .max_recv_sge = 1,
                .max_inline_data = RPMA_ATOMIC_WRITE_ALIGNMENT},
        .qp_type = IBV_QPT_RC,
        .comp_mask = IBV_QP_INIT_ATTR_PD | (natives ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
        .pd = peer->pd,
        .send_ops_flags = (natives & NATIVE_FLUSH ? WITH_FLUSH : 0) |
                          (natives & NATIVE_ATOMIC_WRITE ? WITH_ATOMIC_WRITE : 0),
    };

    if (attempt(rdma_create_qp_ex(conn->id, &attributes)))
        return false;
    conn->qp = conn->id->qp;
    conn->ops = &conn->qp->context->ops;
    conn->builder = natives ? ibv_qp_to_qp_ex(conn->qp) : NULL;
    conn->natives = conn->builder ? natives : 0;
    return true;
}

/* A kernel may have operations that an older libibverbs cannot post. */
static int open_qp(struct rpma_conn *conn, const struct rpma_peer *peer,
                   const struct rpma_conn_cfg *cfg)
{
    if (create_qp(conn, peer, cfg, peer->natives) ||
        (errno == EOPNOTSUPP && peer->natives && create_qp(conn, peer, cfg, 0)))
        return 0;
    return fail(RPMA_E_PROVIDER, "rdma_create_qp_ex of %u sends and %u receives failed: %m",
                cfg->sq_size, cfg->rq_size);
}

int vb_rpma_queues_open(struct rpma_conn *conn, const struct rpma_peer *peer,
                        const struct rpma_conn_cfg *cfg)
{
    struct ibv_context *context = conn->id->verbs;
    const struct rpma_srq *srq = cfg->srq;
    bool srq_completes = srq && srq->rcq.cq;
    int result = 0;

    if (context != peer->pd->context)
        return fail(RPMA_E_PROVIDER, "the connection goes through %s, and the peer is of %s",
                    ibv_get_device_name(context->device),
                    ibv_get_device_name(peer->pd->context->device));
    if (cfg->shares_channel && srq_completes)
        return refuse("the completion channel cannot be shared, since the shared receive queue has "
                      "a completion queue of its own");
    if (cfg->shares_channel)
        result = vb_rpma_channel_open(context, &conn->shared_channel);
    if (!result)
        result = vb_rpma_cq_open(&conn->cq, context, cfg->cq_size, conn->shared_channel);
    if (!result && cfg->rcq_size && !srq_completes)
        result = vb_rpma_cq_open(&conn->rcq, context, cfg->rcq_size, conn->shared_channel);
    if (!result)
        result = open_sink(conn, peer);
    return result ? result : open_qp(conn, peer, cfg);
}

int vb_rpma_queues_close(struct rpma_conn *conn)
{
    if (conn->qp)
        rdma_destroy_qp(conn->id);

    int result = conn->sink ? close_sink(conn->sink) : 0;

    result = first_failure(result, vb_rpma_cq_close(&conn->rcq));
    result = first_failure(result, vb_rpma_cq_close(&conn->cq));
    return first_failure(result, vb_rpma_channel_close(conn->shared_channel));
}
