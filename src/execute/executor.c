#include "execute/executor.h"

#include <inttypes.h>

#include "adapter/address_numbers.h"
#include "adapter/counters.h"
#include "base/run/run.h"

/* What a peer has completed comes first, and a receive that it claimed and left is the next. */
static void take_over_from_peer(struct vb_executor *executor)
{
    struct vb_claimed_receive *receive = &executor->receive;
    struct vb_lane *lane = executor->lane;

    if (!lane || !lane->srq)
        return;
    vb_lane_empty(lane, false);
    if (executor->holds_receive ||
        !vb_lane_take_claimed(lane, executor->qpc->number, &receive->wqe))
        return;
    executor->holds_receive = true;
    receive->srq = lane->srq;
    receive->cq = executor->cq;
    receive->domain = lane->domain;
    receive->frees = NULL;
}

bool vb_executor_find_receive(struct vb_executor *executor, struct vb_srq *srq)
{
    struct vb_claimed_receive *receive = &executor->receive;

    if (srq)
        take_over_from_peer(executor);
    /* From a message that was never finished. */
    if (vb_unlikely(executor->holds_receive) && receive->srq == srq)
        return true;
    if (vb_unlikely(executor->holds_receive))
        vb_executor_abort_receive(executor, IBV_WC_REM_ABORT_ERR);
    receive->srq = srq;
    receive->cq = srq && srq->cq ? srq->cq : executor->cq;
    receive->domain = srq ? srq->domain : executor->qpc->domain;
    if (srq)
        return vb_srq_peek(srq, &receive->wqe);
    if (vb_unlikely(!executor->lane || executor->lane->srq))
        return false;
    vb_lane_empty(executor->lane, false);

    struct vb_receives *own = &executor->lane->receives;

    return vb_receives_peek(own, &receive->wqe) ||
           (vb_receives_refill(own) && vb_receives_peek(own, &receive->wqe));
}

void vb_executor_take_receive(struct vb_executor *executor)
{
    struct vb_claimed_receive *receive = &executor->receive;

    if (executor->holds_receive)
        return;
    executor->holds_receive = true;
    if (receive->srq) {
        vb_srq_take(receive->srq);
        receive->frees = NULL;
    } else {
        vb_lane_skip(executor->lane, 1);
        receive->frees = &executor->lane->polled;
        receive->polled = (uint32_t)vb_load_relaxed(&executor->lane->receives.taken);
    }
}

void vb_executor_complete_receive(struct vb_executor *executor, const struct ibv_wc *common,
                                  const struct vb_cqe *cqe)
{
    executor->holds_receive = false;
    if (vb_likely(common->status == IBV_WC_SUCCESS))
        vb_note_traffic();
    else
        vb_count_error(executor->qpc->port, VB_COUNT_RECEIVE_ERRORS);
    vb_receive_complete(&executor->receive, common, cqe, executor->qpc->stats);
}

void vb_executor_name_sender(struct vb_executor *executor, const union ibv_gid *sender,
                             struct ibv_wc *common)
{
    common->slid = vb_ahn_find(executor->qpc->domain, sender);
    common->sl = 0;
    common->wc_flags = 0;
    executor->receive.detail.sender = *sender;
}

void vb_executor_abort_receive(struct vb_executor *executor, enum ibv_wc_status status)
{
    struct ibv_wc common = {
        .status = status, .opcode = IBV_WC_RECV, .qp_num = executor->qpc->number};

    vb_wc_mark_failure(&common);
    vb_executor_take_receive(executor);
    vb_executor_complete_receive(executor, &common, &(struct vb_cqe){0});
}

VB_COLD void vb_executor_fail_receive(struct vb_executor *executor, enum ibv_wc_status status,
                                      const char *why)
{
    struct vb_qpc *qpc = executor->qpc;
    char cause[VB_SENTENCE_MAX];

    vb_because(cause, "a receive (wr_id %" PRIu64 ") failed with %s", executor->receive.wqe.wr_id,
               vb_status_phrase(status));
    vb_qpc_explain(qpc, "%s: %s", cause, why);
    vb_executor_abort_receive(executor, status);
    if (qpc->ops->fail)
        qpc->ops->fail(qpc, cause);
}

void vb_executor_flush(struct vb_executor *executor)
{
    take_over_from_peer(executor);
    while (executor->holds_receive || vb_executor_find_receive(executor, NULL)) {
        vb_qpc_explain_flush(executor->qpc, executor->receive.wqe.wr_id);
        vb_count_error(executor->qpc->port, VB_COUNT_RECEIVE_FLUSHES);
        vb_executor_abort_receive(executor, IBV_WC_WR_FLUSH_ERR);
        take_over_from_peer(executor);
    }
}
