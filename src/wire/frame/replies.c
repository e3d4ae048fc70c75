/* What a requester does with ACKs, responses and NAKs. */
#include "adapter/traffic.h"
#include "base/run/run.h"
#include "wire/directory.h"
#include "wire/frame/requester.h"

#define LONGEST_PAUSE (50 * VB_MILLISECOND)

static void complete_oldest(struct vb_requester *requester)
{
    requester->sequence = VB_IN_SEQUENCE;
    requester->course = VB_ON_COURSE;
    vb_retries_renew(requester);
    vb_note_traffic();
    requester->ops->complete(requester, IBV_WC_SUCCESS);
}

/* A sound reply names a PSN at which a request in flight begins or ends. */
static bool is_boundary(const struct vb_requester *requester, uint32_t psn)
{
    const struct vb_send_queue *sq = &requester->sq;

    if (vb_likely(psn == requester->psn))
        return true;
    for (uint32_t index = sq->completed; index != sq->sent; index++) {
        if (vb_sq_at(sq, index)->psn == psn)
            return true;
    }
    return false;
}

static void complete_before(struct vb_requester *requester, uint32_t psn)
{
    const struct vb_send_queue *sq = &requester->sq;

    while (vb_sq_has_in_flight(sq) && vb_sq_oldest(sq)->psn != psn &&
           !(vb_wqe_traits(vb_sq_oldest(sq)) & VB_FETCHES))
        complete_oldest(requester);
}

void vb_frames_settle(struct vb_requester *requester)
{
    struct vb_frame_requester *frames = vb_frames_of(requester);
    uint32_t psn = frames->late_psn;

    if (vb_likely(psn == VB_NO_PSN))
        return;
    frames->late_psn = VB_NO_PSN;
    vb_timer_cancel(&frames->late_timer);
    complete_before(requester, psn);
}

void vb_frames_take_late_ack(struct vb_timer *timer)
{
    struct vb_requester *requester =
        &vb_container_of(timer, struct vb_frame_requester, late_timer)->common;

    vb_lock(&requester->qpc->lock);
    vb_frames_settle(requester);
    vb_requester_advance(requester, true);
    vb_unlock(&requester->qpc->lock);
}

/* Returns whether an observer has the reply kept back. Any other shows what the last one did. */
static VB_NOINLINE bool keep_back(struct vb_requester *requester, const struct vb_frame *reply)
{
    struct vb_frame_requester *frames = vb_frames_of(requester);
    uint32_t delay = reply->kind == VB_FRAME_ACK ? vb_ask_observers(ack_delay, requester) : 0;

    if (!delay) {
        vb_frames_settle(requester);
        return false;
    }
    if (frames->late_psn == VB_NO_PSN)
        vb_timer_start(&frames->late_timer, delay * VB_MICROSECOND);
    frames->late_psn = reply->psn;
    return true;
}

static void take_response(struct vb_requester *requester, const struct vb_arrival *response)
{
    struct vb_frame_requester *frames = vb_frames_of(requester);
    const struct vb_qpc *qpc = requester->qpc;
    const struct vb_wqe *wqe = vb_sq_oldest(&requester->sq);
    struct vb_piece piece = {(uint32_t)wqe->length, frames->fetched_offset, response->length};
    struct vb_payload payload = vb_arrival_payload(response);
    char why[VB_SENTENCE_MAX];

    if (!(vb_wqe_traits(wqe) & VB_FETCHES) || response->offset != piece.offset ||
        piece.length > requester->fetching ||
        !vb_arrival_fits(response, piece.total - piece.offset)) {
        vb_requester_fail(requester, IBV_WC_BAD_RESP_ERR,
                          "the peer sent bytes that were not asked for");
        return;
    }
    if (vb_ask_observers(response_storing, requester, &piece, response->frame->immediate, why) ||
        !vb_payload_store(&payload, wqe->sges, qpc->domain, &piece, why)) {
        vb_requester_fail(requester, IBV_WC_LOC_PROT_ERR, why);
        return;
    }
    requester->fetching -= piece.length;
    requester->path->fetching -= piece.length;
    frames->fetched_offset += piece.length;
    if (frames->fetched_offset == piece.total) {
        vb_flow_add_message(&vb_traffic(qpc->port)->received, piece.total, qpc->attr.path_mtu);
        frames->fetched_offset = 0;
        requester->fetches--;
        complete_oldest(requester);
    }
}

static void copy_clause(char *to, const struct vb_arrival *nak)
{
    uint32_t length = VB_MIN(nak->length, VB_SENTENCE_MAX - 1);

    memcpy(to, nak->payload, length);
    to[length] = '\0';
    vb_make_printable(to);
}

static void take_nak(struct vb_requester *requester, const struct vb_arrival *nak)
{
    static const enum ibv_wc_status statuses[VB_SYNDROME_COUNT] = {
        [VB_ACK] = IBV_WC_BAD_RESP_ERR,
        [VB_NAK_INVALID_REQUEST] = IBV_WC_REM_INV_REQ_ERR,
        [VB_NAK_REMOTE_ACCESS] = IBV_WC_REM_ACCESS_ERR,
        [VB_NAK_RECEIVE_TOO_SMALL] = IBV_WC_REM_INV_REQ_ERR,
        [VB_NAK_RECEIVE_UNUSABLE] = IBV_WC_REM_OP_ERR,
        [VB_NAK_NOT_DURABLE] = IBV_WC_REM_OP_ERR,
        [VB_NAK_NO_SUCH_QP] = IBV_WC_REM_INV_RD_REQ_ERR,
        [VB_NAK_UNKNOWN_PEER] = IBV_WC_REM_OP_ERR,
    };
    uint32_t known = requester->ops->transport == VB_SRD ? VB_SYNDROME_COUNT : VB_NAK_NO_SUCH_QP;
    uint32_t syndrome = nak->frame->code < known ? nak->frame->code : VB_ACK;

    copy_clause(requester->obstacle, nak);
    vb_frames_go_back(requester);
    if (syndrome == VB_NOT_READY)
        vb_retries_time_out(requester);
    else if (syndrome == VB_RNR_NAK)
        vb_frames_await_receive(requester, nak->frame->immediate);
    else
        vb_requester_fail(requester, statuses[syndrome], requester->obstacle);
}

void vb_frames_take_answer(struct vb_requester *requester, const struct vb_arrival *reply)
{
    const struct vb_frame *frame = reply->frame;

    /* The specification has such a reply dropped. */
    if (vb_unlikely(!is_boundary(requester, frame->psn))) {
        vb_qpc_explain(requester->qpc,
                       "a reply from QP %#x was dropped: no request in flight has its PSN, %#x",
                       frame->source, frame->psn);
        return;
    }
    if (vb_has_observers() && keep_back(requester, frame))
        return;
    complete_before(requester, frame->psn);
    if (frame->kind == VB_FRAME_ACK || !vb_requester_is_busy(requester) ||
        vb_sq_oldest(&requester->sq)->psn != frame->psn)
        return;
    if (frame->kind == VB_FRAME_RESPONSE)
        take_response(requester, reply);
    else
        take_nak(requester, reply);
}

static VB_COLD void take_pause(struct vb_requester *requester, const struct vb_frame *pause)
{
    if (requester->ops->is_reliable || requester->qpc->state != IBV_QPS_RTS ||
        requester->pause == VB_PAUSED_ON_PURPOSE)
        return;
    /* The timer may have been timing a wait for room, which begins again afterwards. */
    requester->stuck_since = 0;
    vb_requester_pause(requester, VB_PAUSED_FOR_RECEIVE,
                       VB_MIN(pause->immediate * VB_MICROSECOND, LONGEST_PAUSE));
}

static void take_reply(struct vb_requester *requester, const struct vb_arrival *reply)
{
    const struct vb_frame *frame = reply->frame;

    if (vb_unlikely(frame->kind == VB_FRAME_PAUSE)) {
        take_pause(requester, frame);
        return;
    }
    if (requester->path != reply->path || frame->source != requester->peer.qp_number ||
        !requester->ops->is_reliable)
        return;

    bool is_answer = frame->kind != VB_FRAME_RESUME && frame->attempt == requester->attempt;

    if (vb_unlikely(vb_frames_of(requester)->is_in_outage)) {
        if (is_answer)
            vb_frames_keep_reply(requester, reply);
    } else if (is_answer) {
        vb_frames_take_answer(requester, reply);
    } else if (frame->kind == VB_FRAME_RESUME && requester->pause == VB_PAUSED_FOR_RECEIVE) {
        vb_requester_end_pause(requester);
    }
    vb_requester_advance(requester, true);
}

void vb_frames_take_reply(const struct vb_arrival *reply)
{
    const struct vb_endpoint *endpoint = vb_directory_find(reply->frame->target);
    struct vb_requester *requester = endpoint ? endpoint->requester : NULL;

    if (requester && vb_unlikely(requester->ops->find_requester))
        requester = requester->ops->find_requester(requester->qpc, reply->frame->srq);
    if (!requester)
        return;
    vb_lock(&requester->qpc->lock);
    take_reply(requester, reply);
    vb_unlock(&requester->qpc->lock);
}
