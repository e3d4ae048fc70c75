/*
 * The frame wire's responder. Everything here holds the progress lock and the QPC's, unless it says
 * otherwise.
 */
#pragma once

#include "wire/frame/frames.h"
#include "wire/responder.h"

struct vb_frame_responder {
    struct vb_responder common;

    /* The piece that must come next, of a message that has begun. None has if `offset` is 0. */
    uint32_t offset;
    uint32_t psn;
    uint8_t attempt;

    struct vb_path_user borrower; /* of responses, which a later request must not change */
    struct vb_path_user starved;  /* of the requester that waits to hear of a receive */
    struct vb_srq_waiter waiter;
    struct vb_pending_flush *flush; /* that is being synced */
    struct vb_backlog *backlog;
    struct vb_late_datagram *late;
};

static inline struct vb_frame_responder *vb_frame_responder_of(struct vb_responder *responder)
{
    return vb_container_of(responder, struct vb_frame_responder, common);
}

/* Executes a piece of a request, and answers it. Holds only the progress lock. */
void vb_frames_execute(const struct vb_arrival *request, const struct vb_frame_client *client);

/* Executes a piece of a request that has been kept in the responder's backlog. */
__attribute__((nonnull)) void vb_frames_execute_kept(struct vb_responder *responder,
                                                     const struct vb_arrival *request);

/* Sends the ACK that a batch of requests has shared. Holds only the progress lock. */
void vb_frames_acknowledge(struct vb_link *link);

/* In the child of a fork, which may have come in the middle of a batch. */
void vb_frames_forget_ack(void);

/* Has the link copy the responses that it has borrowed. */
void vb_frames_recall_responses(struct vb_frame_responder *frames);

/* Lets a flush that is being synced end without its responder. */
void vb_frames_abandon_flush(struct vb_frame_responder *frames);

/*
 * Has the next receive, of `srq` or the queue pair's own, resume the requester on `path`, or with
 * NULL the backlog. Returns false if there is one by now.
 */
bool vb_frames_starve(struct vb_frame_responder *frames, struct vb_srq *srq, struct vb_path *path);

/* Members of struct vb_wire. */
void vb_frames_resume(struct vb_responder *responder);
void vb_frames_reset(struct vb_responder *responder);
