/* Faults of work requests. A fault only causes the trouble, and the device does the rest. */
#include <inttypes.h>

#include "adapter/first_port.h"
#include "observe/faults/faults.h"
#include "qp/dc/dc.h"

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
    [VB_WR_FLUSH] = "flush",
    [IBV_WR_LOCAL_INV] = "invalidate",
    [IBV_WR_BIND_MW] = "bind",
};

static const char *const transport_subjects[VB_TRANSPORT_COUNT] = {
    [VB_RC] = "rc", [VB_UC] = "uc", [VB_UD] = "ud", [VB_XRC_SEND] = "xrc", [VB_DCI] = "dc",
};

static bool is_sent(const struct vb_request *request)
{
    return !(vb_operations[request->wr.opcode].traits & VB_LOCAL);
}

void vb_faults_judge_request(const struct vb_qp *qp, struct vb_request *request)
{
    const struct ibv_send_wr *wr = &request->wr;
    struct vb_occasion occasion = {
        VB_ON_REQUEST,
        {"request", operation_subjects[wr->opcode], transport_subjects[qp->transport]}};

    /* One that is only going to be flushed cannot fail in any other way. */
    if (qp->state >= IBV_QPS_SQE)
        return;
    if (is_sent(request))
        occasion.exposures = VB_IS_SENT | (vb_is_reliable(qp->transport) ? VB_IS_ACKNOWLEDGED : 0) |
                             (qp->transport == VB_UD ? VB_IS_DATAGRAM : 0);
    request->verdict = vb_faults_judge(&occasion, "%s (wr_id %" PRIu64 ") of QP %#x",
                                       vb_operations[wr->opcode].name, wr->wr_id, qp->number);
    if (request->verdict.microseconds)
        request->not_before = vb_now() + request->verdict.microseconds * VB_MICROSECOND;
}

uint8_t vb_faults_doom(const struct vb_request *request)
{
    if (request->verdict.effect != VB_FAIL)
        return request->verdict.effect == VB_REORDER;
    switch (request->verdict.code) {
    case IBV_WC_REM_ACCESS_ERR:
        return VB_ACCESS_VIOLATION;
    case IBV_WC_REM_INV_REQ_ERR:
        return VB_INVALID_REQUEST;
    case IBV_WC_REM_OP_ERR:
        return VB_NOT_DURABLE;
    default:
        return VB_ACCEPTED;
    }
}

/* What follows a request waits with it, as the order of a send queue demands. */
static bool is_delayed(struct vb_qp *qp, const struct vb_request *request)
{
    uint64_t now = request->not_before ? vb_now() : 0;

    if (now >= request->not_before)
        return false;
    qp->requester.pause = VB_PAUSED_ON_PURPOSE;
    vb_timer_start(&qp->requester.timer, request->not_before - now);
    return true;
}

/* The verdict's code counts the tries. */
static bool is_dropped(const struct vb_qp *qp, struct vb_verdict *verdict)
{
    if (verdict->effect != VB_DROP)
        return false;
    if (verdict->code++ == 0 ||
        vb_fault_strikes_again(*verdict, (uint64_t)qp->sq.sent << 16 | verdict->code))
        return true;
    verdict->effect = VB_NO_EFFECT;
    return false;
}

enum vb_fate vb_faults_interfere(struct vb_qp *qp, struct vb_request *request)
{
    struct vb_verdict *verdict = &request->verdict;
    bool fails_here = verdict->effect == VB_FAIL && !vb_faults_doom(request);
    bool is_cut_off = is_sent(request) && vb_port_is_down(vb_port());

    if (is_delayed(qp, request))
        return VB_IS_HELD;
    if (!fails_here && !is_cut_off && verdict->effect != VB_DROP)
        return VB_PROCEEDS;
    if (qp->sq.completed != qp->sq.sent)
        return VB_IS_HELD;
    if (fails_here && verdict->code == IBV_WC_WR_FLUSH_ERR)
        vb_qp_fail(vb_owner_of(qp), VB_INJECTED);
    else if (fails_here)
        vb_requester_fail(qp, verdict->code, VB_INJECTED);
    if (fails_here)
        return VB_IS_HELD;
    if (!is_cut_off && !is_dropped(qp, verdict))
        return VB_PROCEEDS;
    if (!vb_is_reliable(qp->transport))
        qp->requester.psn = vb_psn_add(
            qp->requester.psn,
            qp->transport == VB_UD ? 1 : vb_packets((uint32_t)request->length, qp->attr.path_mtu));
    vb_because(qp->requester.obstacle, is_cut_off ? "the port is down" : VB_INJECTED);
    return VB_IS_LOST;
}

enum ibv_wc_status vb_faults_judge_receive(const struct vb_qp *qp)
{
    return vb_faults_judge(&(struct vb_occasion){VB_ON_RECEIVE, {"recv"}},
                           "a receive (wr_id %" PRIu64 ") of QP %#x",
                           qp->responder.landing.receive.wr_id, qp->number)
        .code;
}
