/* The receiving half of a queue pair. */
#pragma once

#include "execute/durability.h"
#include "qp/qp.h"

static inline bool vb_responds(const struct vb_qp *qp)
{
    return qp->state >= IBV_QPS_RTR && qp->state != IBV_QPS_ERR;
}

/* Frames. These hold the progress lock. */
void vb_responder_execute(const struct vb_arrival *request);
void vb_responder_acknowledge(struct vb_link *link);
void vb_responder_hear(const struct vb_arrival *news);

/*
 * Answers a flush whose sync has ended. `fault` is NULL if it succeeded. Holds the progress lock.
 */
void vb_responder_conclude(const struct vb_flush *flush, const char *fault);

/* Tell the requesters that wait for a receive that there is one. They hold no lock. */
void vb_responder_resume(struct vb_qp *qp);
void vb_responders_resume(struct vb_list *starved);

/* Holds the progress lock. */
void vb_responders_forget_srq(struct vb_srq *srq);

/* Completes every receive as flushed. Holds the queue pair's lock, and no peer is filling one. */
void vb_responder_flush(struct vb_qp *qp);

/* The rest hold both locks. */
void vb_responder_note_contact(struct vb_qp *qp);
void vb_responder_recall(struct vb_qp *qp);
void vb_responder_start(struct vb_qp *qp);
void vb_responder_reset(struct vb_qp *qp);
void vb_responder_lose(struct vb_qp *qp, const struct vb_link *link, bool was_peer);

/*
 * Puts the next receive, of `srq` or the queue pair's own, in its landing. False if there is none.
 */
bool vb_landing_find(struct vb_qp *qp, struct vb_srq *srq);

/* Takes that receive off its queue. It is the queue pair's until it is completed. */
void vb_landing_take(struct vb_qp *qp);

/* Completes it with what `wc` says, but for the wr_id. */
void vb_landing_complete(struct vb_qp *qp, const struct ibv_wc *wc, bool solicited);

/* Completes it in error, and fails the queue pair, unless that is a DCT. */
void vb_landing_fail(struct vb_qp *qp, enum ibv_wc_status status, const char *why);

/* Asks for the requester on `link` to be resumed. Returns false if there is a receive by now. */
bool vb_landing_await(struct vb_qp *qp, struct vb_srq *srq, struct vb_link *link);

/*
 * An unreliable message that finds no receive is lost. But this adapter can outrun a program that
 * keeps up with any real one, so while the program has completions to poll, and then receives to
 * post, the message may wait a little. Returns whether the frame was left on the link for that.
 */
bool vb_landing_defer(struct vb_qp *qp, struct vb_link *link);

/* In the child of a fork, which may have come in the middle of a batch. */
void vb_responder_forget(void);
