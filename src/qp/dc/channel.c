/* One of a DCI's channels: turning from target to target, and connecting to them. */
#include "adapter/counters.h"
#include "adapter/first_port.h"
#include "qp/dc/initiator.h"
#include "wire/path.h"

static bool has_frames_in_flight(const struct vb_qp *qp)
{
    return qp->sq.completed != qp->sq.sent || qp->requester.sent_offset;
}

static struct vb_frame news_for_target(const struct vb_qp *qp, enum vb_frame_kind kind)
{
    return (struct vb_frame){
        .kind = kind,
        .target = qp->attr.dest_qp_num,
        .source = qp->number,
        .srq = qp->dc.channel,
        .slid = vb_port()->lid,
        .sl = qp->attr.ah_attr.sl,
    };
}

void vb_dc_channel_note_overlap(const struct vb_qp *qp)
{
    const struct vb_dci *dci = qp->dc.owner->dc.initiator;
    bool overlaps = false;

    for (uint32_t i = 0; i < dci->channel_count && !overlaps; i++)
        overlaps = i != qp->dc.channel && has_frames_in_flight(&dci->channels[i].qp);
    vb_count(vb_port(), VB_COUNT_STREAM_OVERLAPS, overlaps);
}

void vb_dc_channel_connect(struct vb_qp *qp)
{
    struct vb_dc_channel *channel = vb_dc_channel_of(qp);

    /* Again after a refusal, since the target may not have been ready for the last one. */
    if (channel->is_connected && channel->attempt == qp->requester.attempt)
        return;

    struct vb_frame frame = news_for_target(qp, VB_FRAME_DC_CONNECT);

    vb_link_send(qp->requester.path->link, VB_SERVICE_TRANSPORT, &frame, &qp->dc.key,
                 sizeof(qp->dc.key));
    channel->is_connected = true;
    channel->attempt = qp->requester.attempt;
}

void vb_dc_channel_disconnect(struct vb_dc_channel *channel)
{
    if (!channel->is_connected)
        return;

    struct vb_frame frame = news_for_target(&channel->qp, VB_FRAME_DC_DISCONNECT);

    vb_frame_send(channel->qp.requester.path->link, &frame);
    channel->is_connected = false;
}

static bool leads_to(const struct vb_qp *qp, const struct vb_request *request)
{
    const struct ibv_ah_attr *now = &qp->attr.ah_attr;
    const struct ibv_ah_attr *next = &request->destination;

    return qp->attr.dest_qp_num == request->dc.target && qp->dc.key == request->dc.key &&
           now->dlid == next->dlid && now->sl == next->sl && now->is_global == next->is_global &&
           (!now->is_global || !memcmp(&now->grh.dgid, &next->grh.dgid, sizeof(now->grh.dgid)));
}

/*
 * Makes the request's destination the channel's. This is the one place that resolves it. With no
 * path known yet, the requester dials one as it does for any connection.
 */
static void take_destination(struct vb_qp *qp, const struct vb_request *request)
{
    qp->attr.ah_attr = request->destination;
    qp->attr.dest_qp_num = request->dc.target;
    qp->site = vb_address_is_multicast(&request->destination) ? NULL : request->site;
    if (qp->site)
        vb_path_choose(qp, vb_path_find(qp->site, vb_name_of_qp(request->dc.target)));
    /* A silence of that host from before now must not count against this request. */
    if (qp->requester.path && vb_link_is_far(qp->requester.path->link))
        qp->requester.idle_until = vb_now();
}

static void turn_to(struct vb_dc_channel *channel, const struct vb_request *request)
{
    struct vb_qp *qp = &channel->qp;

    vb_dc_channel_disconnect(channel);
    vb_path_choose(qp, NULL);
    take_destination(qp, request);
    qp->dc.key = request->dc.key;
    qp->requester.loss[0] = '\0';
    qp->requester.dial_failed = false;
    vb_count(vb_port(), VB_COUNT_DC_TURNS, 1);
}

bool vb_dc_channel_aim(struct vb_qp *qp, const struct vb_request *request)
{
    struct vb_dc_channel *channel = vb_dc_channel_of(qp);
    bool stays = leads_to(qp, request);

    /* What follows a failed request may have been executed, so it must be of the same stream. */
    if (has_frames_in_flight(qp))
        return stays && channel->stream == request->dc.stream;
    channel->stream = request->dc.stream;
    if (!stays)
        turn_to(channel, request);
    return true;
}

void vb_dc_channel_finish(struct vb_qp *qp, enum ibv_wc_status status)
{
    vb_dci_note(qp->dc.owner, vb_request_at(&qp->sq, qp->sq.completed++), status);
    if (status == IBV_WC_SUCCESS)
        return;
    qp->sq.sent = qp->sq.completed;
    qp->state = IBV_QPS_SQE;
    vb_dc_channel_disconnect(vb_dc_channel_of(qp));
}

void vb_dc_channel_recover(struct vb_dc_channel *channel, uint16_t stream)
{
    struct vb_qp *qp = &channel->qp;
    uint32_t kept = qp->sq.completed;

    for (uint32_t i = qp->sq.completed; i != qp->sq.posted; i++) {
        const struct vb_request *request = vb_request_at(&qp->sq, i);

        if (request->dc.stream == stream)
            vb_dci_note(qp->dc.owner, request, IBV_WC_WR_FLUSH_ERR);
        else
            *vb_request_at(&qp->sq, kept++) = *request;
    }
    qp->sq.posted = kept;
    qp->state = IBV_QPS_RTS;
    qp->requester.timeouts = 0;
    qp->requester.idle_until = vb_now();
    qp->requester.dial_failed = false;
    qp->requester.stuck_since = 0;
    qp->requester.stall_explained = false;
    /* Pieces of the failed request may still lie in the ring. */
    qp->requester.must_frame = true;
}
