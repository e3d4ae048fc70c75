#include "support/end.h"

struct end default_end(void)
{
    return (struct end){
        .init.qp_type = IBV_QPT_RC,
        .init.cap = {.max_send_wr = 64, .max_recv_wr = 64, .max_send_sge = 1, .max_recv_sge = 1},
        .attr.port_num = PORT,
        .attr.qp_access_flags = REMOTE_ACCESS,
        .attr.qkey = QKEY,
        .attr.path_mtu = IBV_MTU_1024,
        .attr.max_rd_atomic = 16,
        .attr.max_dest_rd_atomic = 16,
        .attr.min_rnr_timer = 12, /* 0.64 ms */
        .attr.rnr_retry = 7,      /* for ever */
        .attr.timeout = 18,       /* 1 s */
        .attr.retry_cnt = 6,
        .cq_size = 256,
        .size = 64 * KIB,
        .access = FULL_ACCESS,
    };
}

struct end end_beside(const struct end *other)
{
    struct end end = default_end();

    end.context = other->context;
    end.pd = other->pd;
    end.cq = other->cq;
    return end;
}

void end_open_device(struct end *end)
{
    if (!end->context)
        end->context = open_device();
    if (!end->pd)
        end->pd = create_pd(end->context);
    if (!end->channel && end->with_channel)
        end->channel = create_channel(end->context);
    if (!end->cq)
        end->cq = create_cq(end->context, end->cq_size, end->channel);
    if (!end->init.send_cq)
        end->init.send_cq = end->cq;
    if (!end->init.recv_cq)
        end->init.recv_cq = end->cq;
}

void end_offer(struct end *end, const struct ibv_mr *mr)
{
    end->card.address = (uintptr_t)mr->addr;
    end->card.rkey = mr->rkey;
}

static struct ibv_qp *create_extended_qp(struct end *end)
{
    struct ibv_qp_init_attr_ex init = {
        .send_cq = end->init.send_cq,
        .recv_cq = end->init.recv_cq,
        .srq = end->init.srq,
        .cap = end->init.cap,
        .qp_type = end->init.qp_type,
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
        .pd = end->pd,
        .send_ops_flags = end->send_ops,
    };
    struct ibv_qp *qp = ibv_create_qp_ex(end->context, &init);

    require_feature(qp, "these ibv_wr_* operations");
    end->init.cap = init.cap;
    return keep_qp(qp);
}

void end_open(struct end *end)
{
    end_open_device(end);
    if (!end->buffer)
        end->buffer = allocate_pages(end->size);
    if (!end->mr)
        end->mr = register_memory(end->pd, end->buffer, end->size, end->access);
    if (!end->qp)
        end->qp = end->send_ops ? create_extended_qp(end) : create_qp(end->pd, &end->init);
    end_offer(end, end->mr);
    end->card.lid = query_port(end->context).lid;
    end->card.qp_num = end->qp->qp_num;
    /* Near the top of its 24 bits, so that it wraps in most tests. */
    end->card.psn = 0xffffff - end->qp->qp_num % 8;
    check_equal(ibv_query_gid(end->context, PORT, gid_index(end->context), &end->card.gid), 0);
}

struct ibv_ah_attr address_of(struct ibv_context *context, const struct card *card)
{
    return (struct ibv_ah_attr){
        .port_num = PORT,
        .dlid = card->lid,
        .is_global = query_port(context).link_layer == IBV_LINK_LAYER_ETHERNET,
        .grh = {.dgid = card->gid, .sgid_index = gid_index(context), .hop_limit = 1},
    };
}

int required_mask(enum ibv_qp_type type, enum ibv_qp_state state)
{
    const int path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
    const int responder = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    const int requester = IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
    int mask = IBV_QP_STATE;

    if (state == IBV_QPS_INIT) {
        mask |= IBV_QP_PKEY_INDEX | IBV_QP_PORT;
        mask |= type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS;
    } else if (state == IBV_QPS_RTR && type != IBV_QPT_UD) {
        mask |= path | (type == IBV_QPT_RC || type == IBV_QPT_XRC_RECV ? responder : 0);
    } else if (state == IBV_QPS_RTS) {
        mask |= IBV_QP_SQ_PSN | (type == IBV_QPT_UD || type == IBV_QPT_UC ? 0 : IBV_QP_TIMEOUT);
        mask |= type == IBV_QPT_RC || type == IBV_QPT_XRC_SEND ? requester : 0;
    }
    return mask;
}

void end_aim(struct end *end, const struct card *remote)
{
    end->remote = *remote;
    end->attr.ah_attr = address_of(end->context, remote);
    end->attr.dest_qp_num = remote->qp_num;
    end->attr.rq_psn = remote->psn;
    end->attr.sq_psn = end->card.psn;
    if (end->init.qp_type == IBV_QPT_UD)
        end->ah = keep_ah(ibv_create_ah(end->pd, &end->attr.ah_attr));
}

void end_raise(struct end *end, enum ibv_qp_state state)
{
    for (enum ibv_qp_state next = qp_state(end->qp) + 1; next <= state; next++) {
        end->attr.qp_state = next;
        check_equal(ibv_modify_qp(end->qp, &end->attr, required_mask(end->init.qp_type, next)), 0);
    }
}

void end_connect(struct end *end, struct peer peer)
{
    struct card remote;

    end_open(end);
    tell(peer, &end->card, sizeof(end->card));
    hear(peer, &remote, sizeof(remote));
    end_aim(end, &remote);
    end_raise(end, IBV_QPS_RTS);
    meet(peer);
}

void connect_ends(struct end *one, struct end *other)
{
    end_open(one);
    end_open(other);
    end_aim(one, &other->card);
    end_aim(other, &one->card);
    end_raise(one, IBV_QPS_RTS);
    end_raise(other, IBV_QPS_RTS);
}
