/*
 * UC and UD messages that wait for a receive.
 *
 * An unreliable message that finds none is lost. But this adapter can outrun a program that keeps
 * up with any real one. So while the program has completions to poll, and then receives to post,
 * the message waits a little on its queue pair, where it delays no other. Its sender is asked to
 * pause if many do.
 *
 * Everything here holds the progress lock and the QPC's, unless it says otherwise.
 */
#pragma once

#include "wire/frame/responder.h"

/* For a frame that has just found no receive. Returns whether it has been kept. */
bool vb_backlog_begin(struct vb_frame_responder *frames, const struct vb_arrival *arrival);

void vb_backlog_append(struct vb_frame_responder *frames, const struct vb_arrival *arrival);

/* Keeps a new frame if earlier ones are waiting, and returns whether it has dealt with it. */
VB_INLINE bool vb_backlog_takes(struct vb_frame_responder *frames, const struct vb_arrival *arrival)
{
    if (vb_likely(!frames->backlog) || !arrival->path || arrival->is_part)
        return false;
    vb_backlog_append(frames, arrival);
    return true;
}

/* Acts on the frames that now have a receive, or can wait no longer. Holds only the progress lock.
 */
void vb_backlog_advance(struct vb_frame_responder *frames);

void vb_backlog_drop(struct vb_frame_responder *frames);
