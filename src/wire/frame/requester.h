/* The sending half of a queue pair. Everything here holds its lock unless it says otherwise. */
#pragma once

#include "qp/qp.h"

VB_INLINE struct vb_request *vb_request_at(const struct vb_send_queue *sq, uint32_t index)
{
    return (struct vb_request *)(sq->requests + (size_t)(index & (sq->depth - 1)) * sq->stride);
}

VB_INLINE struct vb_sges vb_sges_of(const struct ibv_send_wr *wr)
{
    return (struct vb_sges){wr->sg_list, (uint32_t)wr->num_sge};
}

VB_INLINE uint32_t vb_rkey_of(const struct ibv_send_wr *wr)
{
    return vb_operations[wr->opcode].traits & VB_OPERANDS ? wr->wr.atomic.rkey : wr->wr.rdma.rkey;
}

/* Completes the oldest request, which is `wr`. A failure makes a completion even unsignalled. */
VB_INLINE void vb_request_complete(struct vb_qp *qp, const struct ibv_send_wr *wr, uint32_t length,
                                   enum ibv_wc_status status)
{
    qp->sq.completed++;
    vb_stats_add(&qp->stats->requests, 1);
    vb_stats_add(&qp->stats->request_bytes, length);
    if (status == IBV_WC_SUCCESS && !(wr->send_flags & IBV_SEND_SIGNALED) && !qp->signals_all)
        return;

    struct vb_completion *completion = vb_cq_begin(qp->send_cq);

    completion->wc = (struct ibv_wc){
        .wr_id = wr->wr_id,
        .status = status,
        .opcode = vb_operations[wr->opcode].completion,
        .byte_len = length,
        .qp_num = qp->number,
    };
    completion->frees = &qp->sq.polled;
    completion->polled = qp->sq.signalled = qp->sq.completed;
    vb_cq_end(qp->send_cq, completion, status != IBV_WC_SUCCESS);
}

/* Completes the oldest request of a queue pair or of a DCI's channel, which was queued. */
void vb_request_finish(struct vb_qp *qp, enum ibv_wc_status status);

/* What came of trying to move a request on. */
enum vb_step {
    VB_GO_ON,
    VB_WAIT, /* something will advance the queue pair again */
    VB_NEED_PROGRESS_LOCK,
};

void vb_requester_init(struct vb_qp *qp);

/* Starts what can be started. Returns false if it must be called again with the progress lock. */
bool vb_requester_advance(struct vb_qp *qp, bool has_progress_lock);

/* The heart of that, which leaves a DCI's other channels alone. */
bool vb_requester_send(struct vb_qp *qp, bool has_progress_lock);

/* Forgets the frames in flight and any pause. */
void vb_requester_stop(struct vb_qp *qp);

/* Fails the oldest request, and with it the queue pair or its send queue. */
void vb_requester_fail(struct vb_qp *qp, enum ibv_wc_status status, const char *why);

/* Completes every request as flushed. */
void vb_requester_flush(struct vb_qp *qp);

/* Copies a piece of a request's data. On failure `why` gets a clause. */
bool vb_request_load(struct vb_qp *qp, const struct vb_request *request, uint32_t offset, void *to,
                     uint32_t length, char why[VB_SENTENCE_MAX]);

/* Forgets the frames in flight, so that their requests are sent again. */
void vb_requester_rewind(struct vb_qp *qp);

/* Acts on the acknowledgement that the checker has kept back, if there is one. */
void vb_requester_catch_up(struct vb_qp *qp);

/* Retries after a time-out, or fails once there have been too many. `obstacle` says why. */
void vb_requester_time_out(struct vb_qp *qp);

/* These hold the progress lock as well, and the last three take the queue pair's themselves. */
bool vb_requester_find_path(struct vb_qp *qp); /* on failure `obstacle` says why */
void vb_requester_reset(struct vb_qp *qp);
void vb_requester_lose(struct vb_qp *qp, const struct vb_link *link);
enum vb_interest vb_requester_endure(struct vb_qp *qp, const struct vb_link *link,
                                     const struct vb_silence *silence);
void vb_requester_hear(const struct vb_arrival *reply);
void vb_requester_take_room(struct vb_qp *qp); /* which it waited for in its path's ring */
void vb_requester_wake(struct vb_timer *timer);
void vb_requester_hear_late(struct vb_timer *timer);
