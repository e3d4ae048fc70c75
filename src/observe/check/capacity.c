/*
 * Queues that can overrun their CQ. Every receive makes a completion, so a queue that has had one
 * counts by the depth that was asked for. Sends count so only under sq_sig_all, and otherwise as
 * they are signalled.
 */
#include <inttypes.h>
#include <stdlib.h>

#include "observe/check/check.h"

int vb_check_create(struct vb_qp *qp, const struct ibv_qp_cap *asked)
{
    qp->audit =
        calloc(1, sizeof(*qp->audit) + vb_qp_sq(qp)->depth * sizeof(struct vb_audited_request));
    if (!qp->audit)
        return vb_refuse_memory("ibv_create_qp");
    qp->audit->asked.max_send_wr =
        vb_qp_sq(qp)->signals_all && qp->qpc.attr.cap.max_send_wr ? asked->max_send_wr : 0;
    qp->audit->asked.max_recv_wr = qp->qpc.attr.cap.max_recv_wr ? asked->max_recv_wr : 0;
    return 0;
}

/* Several SRQs may feed one CQ, but only the deepest is counted. `what` made the difference. */
static void add(struct vb_cq *cq, int64_t completions, uint32_t srq_depth, const struct vb_qp *qp,
                const char *what)
{
    vb_lock(&cq->lock);
    cq->audit.demand.own_queues += completions;
    cq->audit.demand.deepest_srq = VB_MAX(cq->audit.demand.deepest_srq, srq_depth);

    int64_t total = cq->audit.demand.own_queues + cq->audit.demand.deepest_srq;
    uint32_t capacity = cq->mask;
    bool is_new = total > capacity && what && !cq->ignores_overrun && !cq->audit.demand.is_reported;

    cq->audit.demand.is_reported |= is_new;
    vb_unlock(&cq->lock);
    if (!is_new)
        return;

    struct vb_caller *caller = vb_caller();
    struct vb_caller *maker = vb_holder_of(&cq->object);

    if (vb_rule_binds(VB_RULE_OVERRUN, caller) && vb_finding_note(VB_RULE_OVERRUN, maker))
        vb_report_bug(
            "a CQ can be overrun: it holds %u completion%s, and its queues can make %" PRId64
            " with %s of QP %#x; that was at %s, and the CQ came from %s",
            capacity, vb_plural(capacity), total, what, qp->qpc.number, vb_caller_text(caller),
            vb_caller_text(maker));
}

/* Not at creation: a program may make room for a queue pair afterwards. */
void vb_check_leave_reset(struct vb_qp *qp)
{
    struct vb_audit *audit = qp->audit;
    const struct vb_srq *srq = qp->public.qp.srq ? vb_srq_of(qp->public.qp.srq) : NULL;

    if (!audit || audit->is_counted)
        return;
    audit->is_counted = true;
    add(vb_qp_sq(qp)->cq, audit->asked.max_send_wr, 0, qp,
        "the send queue (max_send_wr, sq_sig_all)");
    if (srq)
        add(srq->cq ?: qp->lane.cq, 0, srq->asked_depth, qp, "the SRQ (max_wr)");
}

void vb_check_count_receives(struct vb_qp *qp)
{
    struct vb_audit *audit = qp->audit;

    if (audit->has_received)
        return;
    audit->has_received = true;
    add(qp->lane.cq, audit->asked.max_recv_wr, 0, qp, "the receive queue (max_recv_wr)");
}

void vb_check_count_signal(struct vb_qp *qp, const struct vb_wqe *wqe, int change)
{
    if (!vb_qp_sq(qp)->signals_all && (wqe->flags & IBV_SEND_SIGNALED))
        add(vb_qp_sq(qp)->cq, change, 0, qp, change > 0 ? "a signalled request" : NULL);
}

void vb_check_destroy(struct vb_qp *qp)
{
    const struct vb_audit *audit = qp->audit;

    if (!audit)
        return;
    if (audit->is_counted)
        add(vb_qp_sq(qp)->cq, -(int64_t)audit->asked.max_send_wr, 0, qp, NULL);
    if (audit->has_received)
        add(qp->lane.cq, -(int64_t)audit->asked.max_recv_wr, 0, qp, NULL);
    free(qp->audit);
}
