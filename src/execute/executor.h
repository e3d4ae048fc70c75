/*
 * An executor does what the requests of one connection ask, one at a time. This part finds, takes
 * and completes their receives. Everything here holds the QPC's lock.
 */
#pragma once

#include "execute/qpc.h"
#include "queue/completion.h"

/* How the program hears of a WRITE with immediate. */
enum vb_write_notice {
    VB_RECEIVE_AT_START, /* which is spent even if the WRITE is refused */
    VB_RECEIVE_AT_END,   /* so executors that share a queue complete its receives in order */
    VB_NO_RECEIVE,       /* an unsolicited completion */
};

struct vb_executor {
    struct vb_qpc *qpc;
    struct vb_lane *lane; /* the queue pair's own receives, or NULL */
    struct vb_srq *srq;
    struct vb_tagging *tagging; /* NULL unless that SRQ is for tag matching */
    struct vb_cq *cq;
    struct ibv_wc common; /* what all its completions say */
    struct vb_pace pace;
    enum vb_write_notice write_notice;
    bool holds_receive; /* which has left its queue, for a message that has begun */
    struct vb_claimed_receive receive;
};

/* Copies the next receive, of `srq` or the queue pair's own, to `receive`. False if there is none.
 */
bool vb_executor_find_receive(struct vb_executor *executor, struct vb_srq *srq);

/* Takes that receive off its queue. It is the executor's until it is completed. */
void vb_executor_take_receive(struct vb_executor *executor);

/* Completes the receive that it holds. `common` stands in for the executor's own. */
void vb_executor_complete_receive(struct vb_executor *executor, const struct ibv_wc *common,
                                  const struct vb_cqe *cqe);

/* Says in `common` and in the receive who has sent a message, as an adapter with AHNs does. */
void vb_executor_name_sender(struct vb_executor *executor, const union ibv_gid *sender,
                             struct ibv_wc *common);

/* Takes the receive that was found, and completes it in error. It explains nothing. */
void vb_executor_abort_receive(struct vb_executor *executor, enum ibv_wc_status status);

/* Completes the receive that was found in error, explains why, and fails the queue pair. */
void vb_executor_fail_receive(struct vb_executor *executor, enum ibv_wc_status status,
                              const char *why);

/* Completes every receive but an SRQ's as flushed. No peer is filling one. */
void vb_executor_flush(struct vb_executor *executor);
