/*
 * An SRD send queue, whose requests set out and complete in any order.
 *
 * A request changes places with the next that would have been dealt out, and later with the oldest.
 * So the ring always has the order in which things happened, and its slots come free as on any
 * queue pair.
 */
#include "adapter/counters.h"
#include "qp/types/srd/internal.h"

/* The vendor_err where the status alone does not give it. */
#define NEVER_ANSWERED 15
#define FEATURE_MISMATCH 18

/* Tells the copy of a request that has been dealt out where its original is. */
static void follow(struct vb_qp *qp, uint32_t index)
{
    const struct vb_wqe *wqe = vb_sq_at(vb_qp_sq(qp), index);
    struct vb_wqe *copy = vb_sq_at(&vb_srd_find_requester(&qp->qpc, wqe->stream)->sq, wqe->psn);

    copy->index = index;
    copy->sges = wqe->sges;
}

static void swap(struct vb_qp *qp, uint32_t one, uint32_t other)
{
    vb_sq_swap(vb_qp_sq(qp), one, other);
    vb_observe(requests_swapped, qp, one, other);
}

/* Those that an observer holds back are passed over, and the timer comes back for them. */
static enum vb_step deal_out(struct vb_qp *qp, bool has_progress_lock)
{
    struct vb_send_queue *sq = vb_qp_sq(qp);
    uint64_t earliest = UINT64_MAX;
    uint64_t now = 0;

    for (uint32_t index = sq->sent; index != sq->posted; index++) {
        uint64_t due = vb_sq_at(sq, index)->not_before;

        if (vb_unlikely(due) && due > (now = now ?: vb_now())) {
            earliest = VB_MIN(earliest, due);
            continue;
        }
        if (vb_unlikely(index != sq->sent))
            swap(qp, index, sq->sent);

        enum vb_step step = vb_srd_deal(qp, vb_sq_at(sq, sq->sent), has_progress_lock);

        if (step != VB_GO_ON)
            return step;
        sq->sent++;
    }
    if (vb_unlikely(earliest != UINT64_MAX))
        vb_timer_start(&qp->sender.requester.timer, earliest - now);
    return VB_GO_ON;
}

/* A failure stops a sender, and here the next request goes on all the same. */
static bool send_all(struct vb_srd_connection *connection, bool has_progress_lock)
{
    const struct vb_send_queue *queue = &connection->sender.requester.sq;
    uint32_t completed;

    do {
        completed = queue->completed;
        if (!vb_sender_send(&connection->sender, has_progress_lock))
            return false;
    } while (queue->completed != completed && queue->sent != queue->posted);
    if (queue->completed == queue->posted)
        vb_srd_rest(connection);
    return true;
}

bool vb_srd_advance(struct vb_requester *requester, bool has_progress_lock)
{
    struct vb_qp *qp = vb_qp_with(requester->qpc);
    struct vb_srd *srd = qp->part;

    if (vb_unlikely(qp->qpc.state == IBV_QPS_ERR))
        vb_requester_flush(&qp->sender.requester);
    if (vb_unlikely(qp->qpc.state != IBV_QPS_RTS))
        return true;
    if (requester != &qp->sender.requester)
        return send_all(vb_srd_connection_of(requester), has_progress_lock);

    bool finished = deal_out(qp, has_progress_lock) != VB_NEED_PROGRESS_LOCK;

    vb_list_each (node, &srd->due) {
        if (send_all(vb_container_of(node, struct vb_srd_connection, due), has_progress_lock))
            vb_list_remove(&srd->due, node);
        else
            finished = false;
    }
    return finished;
}

enum ibv_wc_status vb_srd_judge(struct vb_requester *requester, enum ibv_wc_status status)
{
    if (status != IBV_WC_RETRY_EXC_ERR)
        return status;
    return requester->found_nobody ? IBV_WC_REM_INV_RD_REQ_ERR : IBV_WC_RESP_TIMEOUT_ERR;
}

static VB_COLD void mark_failure(const struct vb_srd_connection *connection,
                                 const struct vb_wqe *wqe, struct ibv_wc *wc)
{
    vb_wc_mark_failure(wc);
    if (wc->status == IBV_WC_RESP_TIMEOUT_ERR && !connection->has_been_answered)
        wc->vendor_err = NEVER_ANSWERED;
    if (wc->status == IBV_WC_REM_INV_REQ_ERR && wqe->opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
        wc->vendor_err = FEATURE_MISMATCH;
}

/* The adapter's provider gives a READ the opcode of a SEND, and no request a byte_len. */
static void signal_oldest(const struct vb_srd_connection *connection, struct vb_send_queue *sq,
                          enum ibv_wc_status status)
{
    const struct vb_wqe *wqe = vb_sq_oldest(sq);
    bool writes = vb_operations[wqe->opcode].completion == IBV_WC_RDMA_WRITE;

    vb_sq_retire(sq, wqe->flags, status ? 0 : (uint32_t)wqe->length);

    struct vb_completion *completion = vb_completion_begin(sq->cq);

    completion->wc = (struct ibv_wc){
        .wr_id = wqe->wr_id,
        .status = status,
        .opcode = writes ? IBV_WC_RDMA_WRITE : IBV_WC_SEND,
        .qp_num = sq->qp_number,
    };
    if (vb_unlikely(status))
        mark_failure(connection, wqe, &completion->wc);
    completion->frees = &sq->polled;
    completion->polled = sq->signalled = sq->completed;
    vb_completion_end(sq->cq, completion, status != IBV_WC_SUCCESS);
}

void vb_srd_complete(struct vb_requester *requester, enum ibv_wc_status status)
{
    struct vb_srd_connection *connection = vb_srd_connection_of(requester);
    struct vb_qp *qp = vb_qp_with(requester->qpc);
    const struct vb_wqe *copy = vb_sq_oldest(&requester->sq);

    if (copy->index != vb_qp_sq(qp)->completed) {
        swap(qp, copy->index, vb_qp_sq(qp)->completed);
        follow(qp, copy->index);
    }
    signal_oldest(connection, vb_qp_sq(qp), status);
    connection->outcome = status;
    connection->failure_was_injected = copy->verdict.effect == VB_FAIL;
    connection->has_been_answered |= status != IBV_WC_RESP_TIMEOUT_ERR;
    requester->sq.completed++;
}

static bool is_local(enum ibv_wc_status status)
{
    return status == IBV_WC_LOC_LEN_ERR || status == IBV_WC_LOC_QP_OP_ERR ||
           status == IBV_WC_LOC_PROT_ERR || status == IBV_WC_FATAL_ERR;
}

/* Whether the requests behind a failed one may have been executed, or would wait as long in vain.
 */
static bool takes_others_along(const struct vb_srd_connection *connection)
{
    enum ibv_wc_status status = connection->outcome;

    return !connection->failure_was_injected &&
           (status == IBV_WC_RESP_TIMEOUT_ERR || status == IBV_WC_REM_ABORT_ERR ||
            status == IBV_WC_BAD_RESP_ERR || connection->sender.requester.found_nobody);
}

static void fail_the_rest(struct vb_srd_connection *connection, const char *cause)
{
    struct vb_requester *requester = &connection->sender.requester;
    uint32_t count = requester->sq.posted - requester->sq.completed;

    if (count)
        vb_explain("QP %#x: %u more request%s to QP %#x failed in the same way, since %s",
                   requester->qpc->number, count, vb_plural(count), requester->peer.qp_number,
                   cause);
    while (requester->sq.completed != requester->sq.posted) {
        vb_count_error(requester->qpc->port, VB_COUNT_REQUEST_ERRORS);
        vb_srd_complete(requester, connection->outcome);
    }
    requester->sq.sent = requester->sq.completed;
}

/* Only a local error ends the queue pair. */
void vb_srd_recover(struct vb_requester *requester, const char *cause)
{
    struct vb_srd_connection *connection = vb_srd_connection_of(requester);

    if (is_local(connection->outcome)) {
        vb_qp_fail(vb_qp_with(requester->qpc), cause);
        return;
    }
    if (takes_others_along(connection))
        fail_the_rest(connection, cause);
    requester->found_nobody = false;
    requester->wire->renew(requester);
    /* Pieces of the failed request may still be on their way. */
    requester->course = VB_GOING_BACK;
}
