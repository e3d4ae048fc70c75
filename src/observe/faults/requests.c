/* Faults of work requests. A fault only causes the trouble, and the device does the rest. */
#include <inttypes.h>

#include "base/random.h"
#include "observe/faults/faults.h"

static const char *const operation_subjects[VB_WR_COUNT] = {
    [IBV_WR_SEND] = "send",
    [IBV_WR_SEND_WITH_IMM] = "send",
    [IBV_WR_SEND_WITH_INV] = "send",
    [IBV_WR_RDMA_WRITE] = "write",
    [IBV_WR_RDMA_WRITE_WITH_IMM] = "write",
    [VB_WR_ATOMIC_WRITE] = "write",
    [IBV_WR_RDMA_READ] = "read",
    [IBV_WR_ATOMIC_CMP_AND_SWP] = "atomic",
    [IBV_WR_ATOMIC_FETCH_AND_ADD] = "atomic",
    [VB_WR_MASKED_CMP_SWAP] = "atomic",
    [VB_WR_MASKED_FETCH_ADD] = "atomic",
    [VB_WR_FLUSH] = "flush",
    [IBV_WR_LOCAL_INV] = "invalidate",
    [IBV_WR_BIND_MW] = "bind",
};

static const char *const transport_subjects[VB_TRANSPORT_COUNT] = {
    [VB_RC] = "rc",        [VB_UC] = "uc",  [VB_UD] = "ud",
    [VB_XRC_SEND] = "xrc", [VB_DCI] = "dc", [VB_SRD] = "srd",
};

static bool may_strike(enum vb_target target, const struct vb_port *port)
{
    uint64_t unused;

    return vb_faults_on_verbs &&
           vb_faults_may_strike(target, port->device->index, port->number, &unused);
}

/* For a process that opens no context: one that uses libfabric, or a child that kept its parent's.
 */
static int arm_once(void)
{
    static _Atomic uint32_t epoch = UINT32_MAX;
    int error = epoch != vb_epoch ? vb_moments_arm() : 0;

    if (!error)
        epoch = vb_epoch;
    return error;
}

/* A request is judged where it is posted, so its faults close no route. */
static enum vb_closure closure_of(const struct vb_qp *qp)
{
    if (vb_links_close_routes(qp))
        return VB_ALL_CLOSED;
    return may_strike(VB_ON_RECEIVE, qp->qpc.port) ? VB_RECEIVES_CLOSED : VB_ALL_OPEN;
}

static int judge_batch(struct vb_qp *qp, const struct ibv_send_wr *list)
{
    int error = vb_inject("ibv_post_send");

    for (const struct ibv_send_wr *wr = list; wr && !error && vb_faults_count_requests;
         wr = wr->next)
        vb_moments_count(qp);
    return error;
}

static bool wants_requests(const struct vb_qp *qp)
{
    return may_strike(VB_ON_REQUEST, qp->qpc.port);
}

/* As it is posted, so that the program's own order decides which one is struck. */
static void judge_request(struct vb_qp *qp, struct vb_wqe *wqe)
{
    const struct vb_transport_ops *ops = &qp->type->transport;
    struct vb_occasion occasion = {
        VB_ON_REQUEST,
        {"request", operation_subjects[wqe->opcode], transport_subjects[ops->transport]},
        .device = qp->qpc.port->device->index,
        .port = qp->qpc.port->number,
        .draws = &qp->qpc.draws,
    };

    if (vb_links_have_faults)
        vb_links_note_post(wqe);
    /* One that is only going to be flushed cannot fail in any other way. */
    if (!vb_faults_on_verbs || qp->qpc.state >= IBV_QPS_SQE)
        return;
    if (!(vb_wqe_traits(wqe) & VB_LOCAL))
        occasion.exposures = VB_IS_SENT | (ops->is_reliable ? VB_IS_ACKNOWLEDGED : 0) |
                             (ops->is_datagram ? VB_IS_DATAGRAM : 0);
    wqe->verdict = vb_faults_judge(&occasion, "%s (wr_id %" PRIu64 ") of QP %#x",
                                   vb_opcode_name(wqe->opcode), wqe->wr_id, qp->qpc.number);
    if (wqe->verdict.microseconds)
        wqe->not_before = vb_now() + wqe->verdict.microseconds * VB_MICROSECOND;
}

void vb_requests_end_delays(void)
{
    vb_list_each (node, vb_requesters()) {
        struct vb_requester *requester = vb_container_of(node, struct vb_requester, node);
        const struct vb_send_queue *sq = &requester->sq;

        vb_lock(&requester->qpc->lock);
        if (sq->sent != sq->posted && !may_strike(VB_ON_REQUEST, requester->qpc->port)) {
            for (uint32_t index = sq->sent; index != sq->posted; index++)
                vb_sq_at(sq, index)->not_before = 0;
        }
        vb_unlock(&requester->qpc->lock);
    }
    vb_requesters_reconsider();
}

/* What the other end is to do to a request: see `injected` in struct vb_frame. */
static uint8_t order_for_peer(const struct vb_wqe *wqe)
{
    if (wqe->verdict.effect != VB_FAIL)
        return wqe->verdict.effect == VB_REORDER;
    switch (wqe->verdict.code) {
    case IBV_WC_REM_ACCESS_ERR:
        return VB_NAK_REMOTE_ACCESS;
    case IBV_WC_REM_INV_REQ_ERR:
        return VB_NAK_INVALID_REQUEST;
    case IBV_WC_REM_OP_ERR:
        return VB_NAK_NOT_DURABLE;
    default:
        return VB_ACK;
    }
}

static void mark_frame(const struct vb_wqe *wqe, const struct vb_destination *to,
                       struct vb_frame *frame, const void *payload, uint32_t length)
{
    frame->injected = order_for_peer(wqe);
}

/* The verdict's code counts the tries. */
static bool is_dropped(const struct vb_requester *requester, struct vb_verdict *verdict)
{
    if (verdict->code++ == 0 ||
        vb_fault_strikes_again(
            *verdict,
            vb_mix(vb_draw_for(requester->qpc->draws.place, requester->sq.sent), verdict->code)))
        return true;
    verdict->effect = VB_NO_EFFECT;
    return false;
}

/* A packet has no room for such an order, but any adapter refuses a key with the wrong tag. */
static bool makes_peer_refuse(const struct vb_requester *requester, struct vb_wqe *wqe)
{
    const uint32_t tag = 0xff;

    if (!order_for_peer(wqe) || !vb_goes_by_roce(requester, wqe))
        return order_for_peer(wqe);
    if (order_for_peer(wqe) != VB_NAK_REMOTE_ACCESS || !vb_operations[wqe->opcode].right ||
        !wqe->length)
        return false;
    if (!wqe->passage.tries)
        wqe->key ^= tag;
    wqe->passage.tries = 1;
    return true;
}

static enum vb_fate carry_out_verdict(struct vb_requester *requester, struct vb_wqe *wqe)
{
    struct vb_verdict *verdict = &wqe->verdict;

    if (makes_peer_refuse(requester, wqe))
        return VB_NEEDS_WIRE;
    if (verdict->effect != VB_FAIL && verdict->effect != VB_DROP)
        return VB_PROCEEDS;
    if (vb_sq_has_in_flight(&requester->sq))
        return VB_IS_HELD;
    if (verdict->effect == VB_DROP) {
        vb_because(requester->obstacle, VB_INJECTED);
        return is_dropped(requester, verdict) ? VB_IS_LOST : VB_PROCEEDS;
    }
    if (verdict->code == IBV_WC_WR_FLUSH_ERR)
        vb_qp_fail(vb_qp_with(requester->qpc), VB_INJECTED);
    else
        vb_requester_fail(requester, verdict->code, VB_INJECTED);
    return VB_IS_HELD;
}

/* As the request is about to begin, and again each time that it is sent anew. */
static enum vb_fate interfere(struct vb_requester *requester, struct vb_wqe *wqe)
{
    enum vb_fate on_link = vb_links_have_faults ? vb_links_start(requester, wqe) : VB_PROCEEDS;

    return on_link >= VB_IS_HELD ? on_link : carry_out_verdict(requester, wqe) ?: on_link;
}

static enum ibv_wc_status judge_receive(const struct vb_executor *executor)
{
    struct vb_qpc *qpc = executor->qpc;

    if (!vb_faults_on_verbs)
        return IBV_WC_SUCCESS;

    struct vb_occasion occasion = {
        VB_ON_RECEIVE,
        {"recv"},
        .device = qpc->port->device->index,
        .port = qpc->port->number,
        .draws = &qpc->draws,
    };
    struct vb_verdict verdict =
        vb_faults_judge(&occasion, "a receive (wr_id %" PRIu64 ") of QP %#x",
                        executor->receive.wqe.wr_id, qpc->number);

    if (verdict.effect)
        vb_moments_review_soon();
    return verdict.code;
}

const struct vb_observer vb_injector = {
    .core_starting = arm_once,
    .closure_of = closure_of,
    .batch_posting = judge_batch,
    .wqe_fetching = vb_moments_count_fetched,
    .wants_requests = wants_requests,
    .wqe_posted = judge_request,
    .wqe_starting = interfere,
    .receive_found = judge_receive,
    .request_sending = mark_frame,
    .frame_arriving = vb_replies_intercept,
    .is_cut_off = vb_links_cut_off,
    .path_going = vb_replies_lose_path,
    .packet_leaving = vb_packets_leave,
    .packet_arriving = vb_packets_arrive,
    .explains_silence = vb_packets_explain_silence,
};
