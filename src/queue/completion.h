/* The one place that makes completions, of requests and of receives, whoever did the work. */
#pragma once

#include "queue/formats.h"
#include "queue/send_queue.h"

/* Gives a failed completion the adapter's vendor_err, and takes away what that leaves out. */
VB_COLD void vb_wc_mark_failure(struct ibv_wc *wc);

/* Gives the next place in a CQ's ring, whose lock is held. */
VB_INLINE struct vb_completion *vb_cq_next(struct vb_cq *cq)
{
    uint32_t count = vb_load_relaxed(&cq->count);

    if (vb_unlikely(count >= vb_load_relaxed(&cq->limit)))
        return vb_cq_overflow(cq);
    vb_cq_set_count(cq, count + 1);
    return &cq->ring[(cq->first + count) & cq->mask];
}

/* Takes the CQ's lock, and gives a completion to fill in. */
VB_INLINE struct vb_completion *vb_completion_begin(struct vb_cq *cq)
{
    vb_lock(&cq->lock);

    struct vb_completion *completion = vb_cq_next(cq);

    completion->timestamp = vb_unlikely(cq->wants_timestamps) ? vb_now() : 0;
    return completion;
}

/* Raises the CQ's event if it is due, and releases the lock. A failure counts as solicited. */
VB_INLINE void vb_completion_end(struct vb_cq *cq, struct vb_completion *completion, bool solicited)
{
    completion->answers = vb_armings_answered(solicited);
    if (vb_unlikely(cq->arming & completion->answers))
        vb_cq_fire(cq, completion);
    vb_unlock(&cq->lock);
}

/* Counts the oldest request as done. Returns whether its success is to be signalled. */
VB_INLINE bool vb_sq_retire(struct vb_send_queue *sq, uint32_t flags, uint32_t length)
{
    sq->completed++;
    vb_stats_add(&sq->stats->requests, 1);
    vb_stats_add(&sq->stats->request_bytes, length);
    return (flags & IBV_SEND_SIGNALED) || sq->signals_all;
}

/* Makes the completion of the request that has just been retired. */
VB_INLINE void vb_sq_signal(struct vb_send_queue *sq, uint64_t wr_id, uint32_t opcode,
                            uint32_t length, enum ibv_wc_status status)
{
    struct vb_completion *completion = vb_completion_begin(sq->cq);

    completion->wc = (struct ibv_wc){
        .wr_id = wr_id,
        .status = status,
        .opcode = vb_operations[opcode].completion,
        .byte_len = length,
        .qp_num = sq->qp_number,
    };
    if (vb_unlikely(status))
        vb_wc_mark_failure(&completion->wc);
    completion->frees = &sq->polled;
    completion->polled = sq->signalled = sq->completed;
    vb_completion_end(sq->cq, completion, status != IBV_WC_SUCCESS);
}

/* Completes the oldest request, which is `wqe`. A failure makes a completion even unsignalled. */
VB_INLINE void vb_sq_complete(struct vb_send_queue *sq, const struct vb_wqe *wqe,
                              enum ibv_wc_status status)
{
    uint32_t length = status ? 0 : (uint32_t)wqe->length;

    if (vb_sq_retire(sq, wqe->flags, length) || status)
        vb_sq_signal(sq, wqe->wr_id,
                     vb_unlikely(wqe->flags & VB_SEND_RAW) && sq->inline_key ? VB_WR_RAW
                                                                             : wqe->opcode,
                     length, status);
}

/* Describes a receive that has been filled. `common` has what all those of its connection say. */
VB_INLINE void vb_receive_describe(struct ibv_wc *wc, const struct ibv_wc *common, uint64_t wr_id,
                                   const struct vb_cqe *cqe, struct vb_stats *stats)
{
    *wc = *common;
    wc->wr_id = wr_id;
    wc->byte_len = cqe->length;
    if (cqe->flags & VB_CQE_WRITE)
        wc->opcode = IBV_WC_RECV_RDMA_WITH_IMM;
    if (cqe->flags & VB_CQE_IMMEDIATE) {
        wc->imm_data = cqe->immediate;
        wc->wc_flags |= IBV_WC_WITH_IMM;
    }
    vb_stats_add(&stats->receives, 1);
    vb_stats_add(&stats->receive_bytes, cqe->length);
}

/* A receive that this process has found for a message, and where its completion goes. */
struct vb_claimed_receive {
    struct vb_cq *cq;
    struct vb_srq *srq;      /* that it is from, or NULL */
    _Atomic uint32_t *frees; /* see struct vb_completion */
    uint32_t polled;
    uint32_t domain;
    union vb_wc_detail detail;
    struct vb_recv_wqe wqe;
};

/* Completes such a receive, with the status in `common`. */
VB_INLINE void vb_receive_complete(const struct vb_claimed_receive *receive,
                                   const struct ibv_wc *common, const struct vb_cqe *cqe,
                                   struct vb_stats *stats)
{
    struct vb_completion *completion = vb_completion_begin(receive->cq);

    vb_receive_describe(&completion->wc, common, receive->wqe.wr_id, cqe, stats);
    completion->frees = receive->frees;
    completion->polled = receive->polled;
    completion->detail = receive->detail;
    vb_completion_end(receive->cq, completion, (cqe->flags & VB_CQE_SOLICITED) || common->status);
}
