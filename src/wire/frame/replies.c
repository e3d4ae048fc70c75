/* What a requester does with replies, and without them: completions, retries and their limits. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "adapter/counters.h"
#include "adapter/first_port.h"
#include "adapter/traffic.h"
#include "observe/check/check.h"
#include "observe/observe.h"
#include "qp/dc/dc.h"
#include "wire/frame/datagram.h"
#include "wire/frame/lending.h"
#include "wire/frame/requester.h"
#include "wire/path.h"

#define RETRY_FOR_EVER 7
/* Adapters have a shortest time-out too, and programs that ask for less lean on it. */
#define SHORTEST_TIMEOUT (500 * VB_MICROSECOND)
/* Between tries that have no limit. */
#define UNHURRIED (100 * VB_MILLISECOND)

static uint64_t rnr_delay(uint32_t code)
{
    /* In tens of microseconds: 1, 2, 3, 4, 6, 8, 12 and so on, with 0 coming after 31. */
    uint32_t step = code % 32 ? code % 32 : 32;
    uint64_t tens = step == 1 ? 1 : (uint64_t)(2 + step % 2) << (step / 2 - 1);

    return tens * 10 * VB_MICROSECOND;
}

static struct vb_request *oldest(const struct vb_qp *qp)
{
    return vb_request_at(&qp->sq, qp->sq.completed);
}

static void pause_for(struct vb_qp *qp, enum vb_pause reason, uint64_t nanoseconds)
{
    qp->requester.pause = reason;
    vb_timer_start(&qp->requester.timer, nanoseconds);
}

/* For a request that will wait for ever. */
static void explain_stall(struct vb_qp *qp, const char *setting)
{
    struct vb_requester *requester = &qp->requester;
    uint64_t now = vb_now();

    if (!requester->stuck_since)
        requester->stuck_since = now;
    if (now - requester->stuck_since < VB_SECOND || requester->stall_explained)
        return;
    requester->stall_explained = true;
    vb_qp_explain(qp,
                  "%s (wr_id %" PRIu64 ") has waited for a second, and with %s it waits for "
                  "ever: %s",
                  vb_operations[oldest(qp)->wr.opcode].name, oldest(qp)->wr.wr_id, setting,
                  requester->obstacle);
}

static uint64_t ack_timeout(const struct vb_qp *qp)
{
    return VB_MAX(UINT64_C(4096) << qp->attr.timeout, SHORTEST_TIMEOUT);
}

void vb_requester_time_out(struct vb_qp *qp)
{
    struct vb_requester *requester = &qp->requester;

    if (qp->attr.timeout) {
        requester->timeouts++;
        vb_count_error(vb_port(), VB_COUNT_TIMEOUTS);
        pause_for(qp, VB_PAUSED_FOR_RETRY, ack_timeout(qp));
    } else if (requester->loss[0]) {
        vb_requester_fail(qp, IBV_WC_RETRY_EXC_ERR, requester->obstacle);
    } else {
        explain_stall(qp, "timeout 0");
        pause_for(qp, VB_PAUSED_FOR_RETRY, UNHURRIED);
    }
}

/* The responder says when it has a receive, so the timer only has to bound the failure. */
static void wait_for_receive(struct vb_qp *qp, uint32_t timer_code)
{
    struct vb_requester *requester = &qp->requester;
    uint64_t now = vb_now();

    requester->timeouts = 0;
    if (qp->attr.rnr_retry == RETRY_FOR_EVER) {
        explain_stall(qp, "rnr_retry 7");
        pause_for(qp, VB_PAUSED_FOR_RECEIVE, UNHURRIED);
        return;
    }
    if (!requester->stuck_since)
        requester->stuck_since = now;

    uint64_t deadline = requester->stuck_since + qp->attr.rnr_retry * rnr_delay(timer_code);

    if (now < deadline) {
        pause_for(qp, VB_PAUSED_FOR_RECEIVE, deadline - now);
        return;
    }
    vb_append(requester->obstacle, sizeof(requester->obstacle),
              " (rnr_retry is %u, and its min_rnr_timer %u)", qp->attr.rnr_retry, timer_code % 32);
    vb_requester_fail(qp, IBV_WC_RNR_RETRY_EXC_ERR, requester->obstacle);
}

void vb_requester_wake(struct vb_timer *timer)
{
    struct vb_qp *qp = vb_container_of(timer, struct vb_qp, requester.timer);
    struct vb_requester *requester = &qp->requester;

    vb_lock(&vb_owner_of(qp)->lock);
    if (qp->transport == VB_UD)
        vb_datagram_give_up(qp);
    else if (requester->pause == VB_PAUSED_FOR_RETRY && requester->timeouts > qp->attr.retry_cnt)
        vb_requester_fail(qp, IBV_WC_RETRY_EXC_ERR, requester->obstacle);
    requester->pause = VB_NOT_PAUSED;
    vb_requester_advance(qp, true);
    vb_unlock(&vb_owner_of(qp)->lock);
}

static bool has_requests(const struct vb_qp *qp)
{
    return qp->sq.completed != (qp->state == IBV_QPS_SQD ? qp->sq.sent : qp->sq.posted);
}

/* One that has only ever responded has no path, and its peer's budget is likely its own. */
static bool may_use(const struct vb_qp *qp, const struct vb_link *link)
{
    if (qp->requester.path)
        return qp->requester.path->link == link;
    return qp->site && vb_link_leads_to(link, &qp->site->host);
}

/* The link sends again by itself, so all that is left of retrying is to count the time. */
enum vb_interest vb_requester_endure(struct vb_qp *qp, const struct vb_link *link,
                                     const struct vb_silence *silence)
{
    struct vb_requester *requester = &qp->requester;
    uint32_t tries = qp->attr.retry_cnt + 1U - VB_MIN(requester->timeouts, qp->attr.retry_cnt);
    uint64_t budget = qp->attr.timeout ? tries * ack_timeout(qp) : UINT64_MAX;
    uint64_t now = vb_now();

    if (requester->has_late_ack)
        return VB_PATIENT;
    if (!vb_is_reliable(qp->transport) || (qp->state != IBV_QPS_RTS && qp->state != IBV_QPS_SQD) ||
        !may_use(qp, link))
        return VB_INDIFFERENT;
    if (!requester->path || !has_requests(qp)) {
        requester->idle_in = silence->since;
        return silence->length < budget ? VB_PATIENT : VB_INDIFFERENT;
    }
    if (!silence->length)
        return VB_WAITING;
    if (requester->idle_in == silence->since)
        requester->idle_until = now;
    requester->idle_in = 0;
    vb_because(requester->obstacle, "%s %s", vb_link_peer(link), silence->clause);
    if (now - VB_MAX(silence->since, requester->idle_until) >= budget) {
        vb_requester_fail(qp, IBV_WC_RETRY_EXC_ERR, requester->obstacle);
        vb_requester_advance(qp, true);
        return VB_INDIFFERENT;
    }
    if (qp->attr.timeout)
        return VB_WAITING;
    explain_stall(qp, "timeout 0");
    return silence->is_refusal ? VB_PATIENT : VB_WAITING;
}

/* The request that asked for the dial suffers what it would have, had the dial failed at once. */
static void note_failed_dial(struct vb_qp *qp, const struct vb_link *link)
{
    struct vb_requester *requester = &qp->requester;
    uint32_t target = qp->attr.dest_qp_num;

    requester->dial_failed = has_requests(qp) && requester->pause != VB_PAUSED_FOR_RETRY;
    if (requester->dial_failed && qp->transport == VB_UD)
        target = oldest(qp)->wr.wr.ud.remote_qpn;
    if (vb_link_dial_error(link) == ENOENT && vb_link_is_distant(link))
        vb_because(requester->obstacle, "there is no QP %#x on %s", target, vb_link_peer(link));
    else
        vb_because(requester->obstacle, "QP %#x cannot be reached: %s", target, vb_link_loss(link));
}

void vb_requester_lose(struct vb_qp *qp, const struct vb_link *link)
{
    struct vb_requester *requester = &qp->requester;

    vb_requester_catch_up(qp);
    /* A far peer may outlive its link, and only an RC responder can tell what it has seen. */
    if (vb_link_is_far(link) && (qp->transport == VB_XRC_SEND || qp->transport == VB_DCI))
        requester->is_in_doubt |= qp->sq.completed != qp->sq.sent;
    if (qp->transport == VB_UD) {
        vb_timer_cancel(&requester->timer);
        requester->stuck_since = 0;
    }
    vb_requester_rewind(qp);
    vb_path_choose(qp, NULL);
    requester->must_frame &= vb_is_reliable(qp->transport);
    if (requester->pause == VB_PAUSED_FOR_RECEIVE || requester->pause == VB_PAUSED_ON_PURPOSE) {
        vb_timer_cancel(&requester->timer);
        requester->pause = VB_NOT_PAUSED;
    }
    if (vb_link_dial_error(link))
        note_failed_dial(qp, link);
    else
        snprintf(requester->loss, sizeof(requester->loss), "%s", vb_link_loss(link));
    /* The peer can be there to dial again, and lose each link in the same way. */
    if (vb_is_reliable(qp->transport))
        requester->dial_failed = has_requests(qp) && requester->pause != VB_PAUSED_FOR_RETRY;
    if (requester->loss[0] && qp->transport != VB_UD &&
        (requester->pause == VB_PAUSED_FOR_RETRY || requester->dial_failed))
        vb_because(requester->obstacle, "QP %#x is gone: %s", qp->attr.dest_qp_num,
                   requester->loss);
    vb_requester_advance(qp, true);
}

static void complete_oldest(struct vb_qp *qp)
{
    struct vb_requester *requester = &qp->requester;

    requester->has_succeeded = true;
    requester->changed_process = false;
    requester->must_frame = false;
    requester->timeouts = 0;
    requester->stuck_since = 0;
    requester->stall_explained = false;
    vb_request_finish(qp, IBV_WC_SUCCESS);
}

/* Replies come in order, so `psn` is where one of the requests in flight begins or ends. */
static void complete_before(struct vb_qp *qp, uint32_t psn)
{
    while (qp->sq.completed != qp->sq.sent && oldest(qp)->psn != psn &&
           !(vb_operations[oldest(qp)->wr.opcode].traits & VB_FETCHES))
        complete_oldest(qp);
}

void vb_requester_catch_up(struct vb_qp *qp)
{
    if (vb_likely(!qp->requester.has_late_ack))
        return;
    qp->requester.has_late_ack = false;
    vb_timer_cancel(&qp->requester.late_timer);
    complete_before(qp, qp->requester.late_psn);
}

void vb_requester_hear_late(struct vb_timer *timer)
{
    struct vb_qp *qp = vb_container_of(timer, struct vb_qp, requester.late_timer);

    vb_lock(&vb_owner_of(qp)->lock);
    vb_requester_catch_up(qp);
    vb_requester_advance(qp, true);
    vb_unlock(&vb_owner_of(qp)->lock);
}

/* Returns whether the checker has kept the reply back. Any other shows what the last one did. */
static VB_NOINLINE bool keep_back(struct vb_qp *qp, const struct vb_frame *reply)
{
    struct vb_requester *requester = &qp->requester;
    uint32_t lag = reply->kind == VB_FRAME_ACK ? vb_check_lag() : 0;

    if (!lag) {
        vb_requester_catch_up(qp);
        return false;
    }
    if (!requester->has_late_ack)
        vb_timer_start(&requester->late_timer, lag * VB_MICROSECOND);
    requester->has_late_ack = true;
    requester->late_psn = reply->psn;
    return true;
}

static bool awaits_reply(const struct vb_qp *qp, uint32_t psn)
{
    return (qp->sq.completed != qp->sq.sent || qp->requester.sent_offset) && oldest(qp)->psn == psn;
}

static void take_response(struct vb_qp *qp, const struct vb_arrival *response)
{
    struct vb_requester *requester = &qp->requester;
    const struct vb_request *request = oldest(qp);
    struct vb_piece piece = {(uint32_t)request->length, requester->fetched_offset,
                             response->length};
    char why[VB_SENTENCE_MAX];

    if (!(vb_operations[request->wr.opcode].traits & VB_FETCHES) ||
        response->frame->offset != piece.offset || piece.length > requester->fetching ||
        !vb_arrival_fits(response, piece.total - piece.offset)) {
        vb_requester_fail(qp, IBV_WC_BAD_RESP_ERR, "the peer sent bytes that were not asked for");
        return;
    }
    if ((vb_unlikely(vb_is_checked) && !vb_check_response(qp, piece, why)) ||
        !vb_arrival_store(response, vb_sges_of(&request->wr), qp->domain, &piece, why)) {
        vb_requester_fail(qp, IBV_WC_LOC_PROT_ERR, why);
        return;
    }
    requester->fetching -= piece.length;
    requester->path->fetching -= piece.length;
    requester->fetched_offset += piece.length;
    if (requester->fetched_offset == piece.total) {
        vb_flow_add_message(&vb_traffic(vb_port())->received, piece.total, qp->attr.path_mtu);
        requester->fetched_offset = 0;
        complete_oldest(qp);
    }
}

static void copy_clause(char *to, const struct vb_arrival *refusal)
{
    uint32_t length = VB_MIN(refusal->length, VB_SENTENCE_MAX - 1);

    memcpy(to, refusal->payload, length);
    to[length] = '\0';
    vb_make_printable(to);
}

static void take_refusal(struct vb_qp *qp, const struct vb_arrival *refusal)
{
    static const enum ibv_wc_status statuses[VB_REFUSAL_COUNT] = {
        [VB_ACCEPTED] = IBV_WC_BAD_RESP_ERR,
        [VB_INVALID_REQUEST] = IBV_WC_REM_INV_REQ_ERR,
        [VB_ACCESS_VIOLATION] = IBV_WC_REM_ACCESS_ERR,
        [VB_RECEIVE_TOO_SMALL] = IBV_WC_REM_INV_REQ_ERR,
        [VB_RECEIVE_UNUSABLE] = IBV_WC_REM_OP_ERR,
        [VB_NOT_DURABLE] = IBV_WC_REM_OP_ERR,
    };
    uint32_t code = refusal->frame->code < VB_REFUSAL_COUNT ? refusal->frame->code : VB_ACCEPTED;

    copy_clause(qp->requester.obstacle, refusal);
    vb_requester_rewind(qp);
    if (code == VB_NOT_READY)
        vb_requester_time_out(qp);
    else if (code == VB_NO_RECEIVE)
        wait_for_receive(qp, refusal->frame->immediate);
    else
        vb_requester_fail(qp, statuses[code], qp->requester.obstacle);
}

static void hear(struct vb_qp *qp, const struct vb_arrival *reply)
{
    struct vb_requester *requester = &qp->requester;
    const struct vb_frame *frame = reply->frame;

    if (!requester->path || requester->path->link != reply->link ||
        frame->source != qp->attr.dest_qp_num || !vb_is_reliable(qp->transport))
        return;
    if (frame->kind == VB_FRAME_RESUME && requester->pause == VB_PAUSED_FOR_RECEIVE) {
        vb_timer_cancel(&requester->timer);
        requester->pause = VB_NOT_PAUSED;
    } else if (frame->kind != VB_FRAME_RESUME && frame->attempt == requester->attempt) {
        if (vb_unlikely(vb_is_checked) && keep_back(qp, frame))
            return;
        complete_before(qp, frame->psn);
        if (frame->kind == VB_FRAME_RESPONSE && awaits_reply(qp, frame->psn))
            take_response(qp, reply);
        else if (frame->kind == VB_FRAME_REFUSAL && awaits_reply(qp, frame->psn))
            take_refusal(qp, reply);
    }
    vb_requester_advance(qp, true);
}

void vb_requester_hear(const struct vb_arrival *reply)
{
    struct vb_qp *qp = vb_qp_find(reply->frame->target);
    struct vb_qp *sender =
        qp && qp->transport == VB_DCI ? vb_dci_channel(qp, reply->frame->srq) : qp;

    if (!sender)
        return;
    vb_lock(&qp->lock);
    hear(sender, reply);
    vb_unlock(&qp->lock);
}
