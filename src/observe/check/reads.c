/*
 * More READs and atomics in flight than the responder has resources for. An adapter sends all that
 * are posted, up to max_rd_atomic and as far as a fence, so that is what counts here.
 */
#include <inttypes.h>

#include "observe/check/check.h"

/* How many fetches were posted before the oldest request that has not completed. */
static uint32_t fetches_completed(const struct vb_qp *qp)
{
    return vb_audited(qp, vb_qp_sq(qp)->completed)->fetches_before;
}

bool vb_check_count_fetch(struct vb_qp *qp, const struct vb_wqe *wqe)
{
    struct vb_audit *audit = qp->audit;
    struct vb_audited_request *known = vb_audited(qp, wqe->index);

    known->fetches_before = audit->fetches;
    if (wqe->flags & IBV_SEND_FENCE)
        audit->unfenced_fetches = 0;

    uint32_t outstanding = audit->fetches - fetches_completed(qp);
    bool is_behind_a_fence = outstanding > audit->unfenced_fetches;

    audit->unfenced_fetches = VB_MIN(audit->unfenced_fetches, outstanding);
    if (vb_wqe_traits(wqe) & VB_FETCHES) {
        audit->fetches++;
        audit->unfenced_fetches++;
        known->fetch_depth = VB_MIN(audit->unfenced_fetches, qp->qpc.attr.max_rd_atomic);
    }
    return is_behind_a_fence;
}

void vb_check_read_depth(const struct vb_qp *qp, const struct vb_wqe *wqe, uint32_t resources)
{
    const struct vb_audited_request *known = vb_audited(qp, wqe->index);

    if (resources && known->fetch_depth > resources && qp->type->transport.has_one_peer &&
        vb_finding_note(VB_RULE_READ_DEPTH, known->caller))
        vb_report_bug("%s (wr_id %" PRIu64 ") of QP %#x made %u reads and atomics in flight, and "
                      "its peer, QP %#x, has a max_dest_rd_atomic of %u, so an adapter may refuse "
                      "it (max_rd_atomic is %u); it was posted at %s",
                      vb_opcode_name(wqe->opcode), wqe->wr_id, qp->qpc.number, known->fetch_depth,
                      qp->qpc.attr.dest_qp_num, resources, qp->qpc.attr.max_rd_atomic,
                      vb_caller_text(known->caller));
}
