/* The type's table: an SRD queue pair's attributes, and what can be posted to it. */
#include <stdlib.h>

#include "qp/ah.h"
#include "qp/types/srd/internal.h"

#define OPCODES                                                                                    \
    (VB_DATAGRAM_OPCODES | 1 << IBV_WR_RDMA_READ | 1 << IBV_WR_RDMA_WRITE |                        \
     1 << IBV_WR_RDMA_WRITE_WITH_IMM)
#define AT_INIT (VB_QP_PLACE | IBV_QP_QKEY)
#define AT_RTS (IBV_QP_CUR_STATE | IBV_QP_QKEY)

/* What no program can set. A loss costs 8 ms, and a silent peer fails a request in 2 s. */
#define ACK_TIMEOUT 11
#define RETRIES 255
#define RNR_TIMER 12 /* 0.64 ms */

static int prepare(struct vb_qp *qp, const struct vb_qp_options *options)
{
    struct vb_srd *srd = qp->part = calloc(1, sizeof(*srd));

    if (!srd)
        return vb_refuse_memory("efadv_create_qp_ex");
    srd->has_inline_writes = options->has_inline_writes;
    srd->takes_unsolicited_writes = options->takes_unsolicited_writes;
    vb_srd_prepare_clients(&srd->clients);
    vb_qp_sq(qp)->max_length = VB_EFA_RDMA_SIZE;
    qp->receiver.responder.executor.write_notice =
        srd->takes_unsolicited_writes ? VB_NO_RECEIVE : VB_RECEIVE_AT_END;
    return 0;
}

static void take_fixed_attributes(struct vb_qp *qp)
{
    struct ibv_qp_attr *attr = &qp->qpc.attr;

    attr->qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
    attr->path_mtu = vb_port_mtu(qp->qpc.port);
    attr->max_rd_atomic = attr->max_dest_rd_atomic = VB_MAX_RD_ATOMIC;
    attr->timeout = ACK_TIMEOUT;
    attr->retry_cnt = RETRIES;
    attr->min_rnr_timer = RNR_TIMER;
    attr->rnr_retry = VB_RETRY_FOR_EVER;
    qp->receiver.responder.origin.whereabouts = VB_ANYWHERE;
    qp->receiver.responder.was_contacted = true;
}

static void enter(struct vb_qp *qp, enum ibv_qp_state from)
{
    struct vb_srd *srd = qp->part;

    if (qp->qpc.state == IBV_QPS_RTR) {
        take_fixed_attributes(qp);
    } else if (qp->qpc.state == IBV_QPS_ERR) {
        vb_srd_stop_connections(srd);
    } else if (qp->qpc.state == IBV_QPS_RESET) {
        vb_srd_free_connections(srd);
        vb_clients_drop(&srd->clients);
    }
}

static void query(struct vb_qp *qp, struct ibv_qp_attr *attr)
{
    vb_lock(&qp->qpc.lock);
    *attr = (struct ibv_qp_attr){
        .qp_state = qp->qpc.state,
        .cur_qp_state = qp->qpc.state,
        .qkey = qp->qpc.attr.qkey,
        .sq_psn = qp->qpc.attr.sq_psn,
        .cap = qp->qpc.attr.cap,
        .port_num = qp->qpc.attr.port_num,
        .rnr_retry = qp->qpc.attr.rnr_retry,
    };
    vb_unlock(&qp->qpc.lock);
}

/* A built SEND has no handle in `wr.ud`, and only a built request can be an RDMA. */
static struct vb_srd_address address_of(const struct ibv_send_wr *wr)
{
    if (vb_operations[wr->opcode].right || !wr->wr.ud.ah)
        return ((const struct vb_srd_wr *)wr)->address;
    return (struct vb_srd_address){wr->wr.ud.ah, wr->wr.ud.remote_qpn, wr->wr.ud.remote_qkey};
}

static const char *check_rdma(const struct vb_qp *qp, const struct ibv_send_wr *wr, bool built)
{
    if (!built)
        return "on SRD an RDMA is posted through ibv_wr_start";
    if (wr->num_sge > VB_EFA_RDMA_SGE)
        return "an RDMA has at most one SGE (max_sge_rd)";
    if ((wr->send_flags & IBV_SEND_INLINE) && !vb_srd_of(&qp->qpc)->has_inline_writes)
        return "an RDMA is inline only with EFADV_QP_FLAGS_INLINE_WRITE";
    return NULL;
}

static const char *check_request(const struct vb_qp *qp, const struct ibv_send_wr *wr, bool built)
{
    const char *objection = vb_operations[wr->opcode].right ? check_rdma(qp, wr, built) : NULL;

    if (objection)
        return objection;
    if (built ? wr->qp_type.xrc.remote_srqn != VB_SRD_HAS_ADDRESS || !address_of(wr).ah
              : !wr->wr.ud.ah)
        return "it has no address handle";
    return vb_check_plain_request(qp, wr);
}

static void read_request(struct vb_wqe *wqe, const struct ibv_send_wr *wr)
{
    struct vb_srd_address address = address_of(wr);

    wqe->destination = vb_ah_destination(address.ah, address.qp_number & VB_SHORT_NUMBER_MASK);
    wqe->access_key = address.qkey;
}

static bool is_never_drained(enum ibv_qp_state from, enum ibv_qp_state to)
{
    return to != IBV_QPS_SQD;
}

const struct vb_qp_type vb_srd = {
    .transport =
        {
            .qpc = {vb_qp_raise_event},
            .transport = VB_SRD,
            .partner = VB_SRD,
            .opcodes = OPCODES,
            .served_opcodes = OPCODES,
            .is_reliable = true,
            .roams = true,
            .announces_psns = true,
            .advance = vb_srd_advance,
            .complete = vb_srd_complete,
            .fail_requester = vb_srd_recover,
            .reroute = vb_srd_reroute,
            .connect = vb_srd_connect,
            .judge = vb_srd_judge,
            .find_requester = vb_srd_find_requester,
            .find_responder = vb_srd_find_responder,
            .resume_responders = vb_srd_resume,
            .admit = vb_srd_admit,
            .hear = vb_srd_hear,
        },
    .verbs_type = IBV_QPT_DRIVER,
    .has_send_queue = true,
    .has_receives = true,
    .goes_direct = true,
    .rules =
        {
            .masks =
                {
                    [VB_RESET_TO_INIT] = {AT_INIT},
                    [VB_INIT_TO_INIT] = {0, AT_INIT},
                    [VB_INIT_TO_RTR] = {0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY},
                    [VB_RTR_TO_RTS] = {IBV_QP_SQ_PSN, AT_RTS | IBV_QP_RNR_RETRY},
                    [VB_RTS_TO_RTS] = {0, AT_RTS},
                },
            .allows = is_never_drained,
        },
    .prepare = prepare,
    .enter = enter,
    .offer = vb_srd_offer,
    .check_request = check_request,
    .read_request = read_request,
    .aim = vb_srd_aim,
    .query = query,
};
