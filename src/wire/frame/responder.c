/* A responder between requests: waiting for receives, and being reset. */
#include "wire/frame/responder.h"

#include "wire/frame/backlog.h"
#include "wire/frame/datagram.h"

/* Holds the progress lock, which guards all that it touches. */
static void resume_requester(struct vb_frame_responder *frames)
{
    const struct vb_responder *responder = &frames->common;
    struct vb_frame frame = {.kind = VB_FRAME_RESUME,
                             .target = responder->peer,
                             .source = responder->executor.qpc->number,
                             .srq = responder->connection};

    vb_frame_send(frames->starved.path, &frame, NULL, 0);
    vb_path_use(&frames->starved, NULL);
    vb_srq_stop_waiting(&frames->waiter);
}

void vb_frames_resume(struct vb_responder *responder)
{
    struct vb_frame_responder *frames = vb_frame_responder_of(responder);

    resume_requester(frames);
    if (frames->backlog)
        vb_backlog_advance(frames);
}

static void resume_waiter(struct vb_srq_waiter *waiter)
{
    vb_frames_resume(&vb_container_of(waiter, struct vb_frame_responder, waiter)->common);
}

bool vb_frames_starve(struct vb_frame_responder *frames, struct vb_srq *srq, struct vb_path *path)
{
    struct vb_lane *lane = frames->common.executor.lane;

    frames->waiter.resume = resume_waiter;
    if (srq && !vb_srq_await(srq, &frames->waiter))
        return false;
    if (!srq && lane)
        lane->is_awaited = true;
    vb_path_use(&frames->starved, path);
    return true;
}

void vb_frames_reset(struct vb_responder *responder)
{
    struct vb_frame_responder *frames = vb_frame_responder_of(responder);

    resume_requester(frames);
    vb_frames_recall_responses(frames);
    vb_frames_abandon_flush(frames);
    vb_backlog_drop(frames);
    vb_late_datagram_drop(frames);
    frames->offset = 0;
}
