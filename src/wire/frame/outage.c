/*
 * A requester whose own port is down, with requests in flight.
 *
 * An adapter would miss their replies, send them again once the port is back, and get the replies
 * anew. The responder here refuses duplicates, so the replies are kept instead, unseen, while the
 * time-outs are counted. There are no more of them than the requests in flight have asked for.
 */
#include <stdlib.h>

#include "wire/frame/requester.h"

struct kept_reply {
    struct vb_node node;
    struct vb_frame frame;
    struct vb_arrival arrival;
    char payload[];
};

static struct kept_reply *take_oldest(struct vb_requester *requester)
{
    struct vb_node *node = vb_list_take_first(&vb_frames_of(requester)->kept_replies);

    return node ? vb_container_of(node, struct kept_reply, node) : NULL;
}

void vb_frames_keep_reply(struct vb_requester *requester, const struct vb_arrival *reply)
{
    /* A part that is left alone is offered again with its bytes. */
    if (!vb_requester_is_busy(requester) || (reply->is_part && !reply->payload))
        return;

    struct kept_reply *kept = malloc(sizeof(*kept) + reply->length);

    if (!kept) {
        vb_requester_fail(requester, IBV_WC_RETRY_EXC_ERR,
                          "the port is down, and there is no memory to keep the reply");
        return;
    }
    *kept = (struct kept_reply){.frame = *reply->frame, .arrival = *reply};
    kept->arrival.frame = &kept->frame;
    kept->arrival.payload = kept->payload;
    if (reply->length)
        memcpy(kept->payload, reply->payload, reply->length);
    vb_list_append(&vb_frames_of(requester)->kept_replies, &kept->node);
}

void vb_frames_end_outage(struct vb_requester *requester)
{
    struct vb_frame_requester *frames = vb_frames_of(requester);

    if (!frames->is_in_outage)
        return;
    frames->is_in_outage = false;
    vb_timer_cancel(&frames->outage_timer);
    for (struct kept_reply *kept; (kept = take_oldest(requester));)
        free(kept);
}

static void time_out(struct vb_timer *timer)
{
    struct vb_frame_requester *frames =
        vb_container_of(timer, struct vb_frame_requester, outage_timer);
    struct vb_requester *requester = &frames->common;

    vb_lock(&requester->qpc->lock);
    if (frames->is_in_outage && vb_requester_is_busy(requester)) {
        vb_requester_describe_outage(requester);
        if (vb_retries_count(requester))
            vb_timer_start(timer, vb_retries_patience(requester));
        vb_requester_advance(requester, true);
    }
    vb_unlock(&requester->qpc->lock);
}

static void begin_outage(struct vb_requester *requester)
{
    struct vb_frame_requester *frames = vb_frames_of(requester);

    if (frames->is_in_outage || !vb_requester_is_busy(requester))
        return;
    if (!requester->ops->is_reliable) {
        /* The message that had begun is lost as a whole when it begins again. */
        vb_frames_go_back(requester);
        requester->course = VB_ON_COURSE;
        return;
    }
    frames->is_in_outage = true;
    frames->outage_timer.expire = time_out;
    vb_timer_start(&frames->outage_timer, vb_retries_patience(requester));
}

void vb_frames_follow_port(struct vb_requester *requester)
{
    if (vb_qpc_is_offline(requester->qpc)) {
        begin_outage(requester);
    } else {
        /* A NAK makes it go back, which drops the rest. */
        for (struct kept_reply *kept; (kept = take_oldest(requester)); free(kept))
            vb_frames_take_answer(requester, &kept->arrival);
        vb_frames_end_outage(requester);
    }
    vb_requester_advance(requester, true);
}
