/* What a requester does while it gets no answer: time-outs, retries and their limits. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "adapter/counters.h"
#include "wire/frame/requester.h"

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

static uint64_t ack_timeout(const struct ibv_qp_attr *attr)
{
    return VB_MAX(UINT64_C(4096) << attr->timeout, SHORTEST_TIMEOUT);
}

/* For a request that will wait for ever. */
static void explain_stall(struct vb_requester *requester, const char *setting)
{
    struct vb_frame_requester *frames = vb_frames_of(requester);
    const struct vb_wqe *oldest = vb_sq_oldest(&requester->sq);
    uint64_t now = vb_now();

    if (!frames->stuck_since)
        frames->stuck_since = now;
    if (now - frames->stuck_since < VB_SECOND || frames->explained_stall == frames->stuck_since)
        return;
    frames->explained_stall = frames->stuck_since;
    vb_qpc_explain(requester->qpc,
                   "%s (wr_id %" PRIu64 ") has waited for a second, and with %s it waits for "
                   "ever: %s",
                   vb_opcode_name(oldest->opcode), oldest->wr_id, setting, requester->obstacle);
}

void vb_frames_time_out(struct vb_requester *requester)
{
    const struct vb_qpc *qpc = requester->qpc;

    if (qpc->attr.timeout) {
        vb_frames_of(requester)->timeouts++;
        vb_count_error(qpc->port, VB_COUNT_TIMEOUTS);
        vb_requester_pause(requester, VB_PAUSED_FOR_RETRY, ack_timeout(&qpc->attr));
    } else if (requester->loss[0]) {
        vb_requester_fail(requester, IBV_WC_RETRY_EXC_ERR, requester->obstacle);
    } else {
        explain_stall(requester, "timeout 0");
        vb_requester_pause(requester, VB_PAUSED_FOR_RETRY, UNHURRIED);
    }
}

uint64_t vb_frames_patience(const struct vb_requester *requester)
{
    return requester->qpc->attr.timeout ? ack_timeout(&requester->qpc->attr) : UNHURRIED;
}

bool vb_frames_count_time_out(struct vb_requester *requester)
{
    const struct vb_qpc *qpc = requester->qpc;

    if (!qpc->attr.timeout) {
        explain_stall(requester, "timeout 0");
        return true;
    }
    vb_count_error(qpc->port, VB_COUNT_TIMEOUTS);
    if (++vb_frames_of(requester)->timeouts <= qpc->attr.retry_cnt)
        return true;
    vb_requester_fail(requester, IBV_WC_RETRY_EXC_ERR, requester->obstacle);
    return false;
}

VB_COLD enum vb_step vb_frames_lose_try(struct vb_requester *requester, struct vb_wqe *wqe)
{
    struct vb_qpc *qpc = requester->qpc;

    if (requester->ops->is_reliable) {
        vb_frames_time_out(requester);
        return VB_WAIT;
    }
    vb_qpc_explain(qpc, "%s (wr_id %" PRIu64 ") was dropped: %s", vb_opcode_name(wqe->opcode),
                   wqe->wr_id, requester->obstacle);
    requester->psn = vb_psn_add(
        requester->psn,
        requester->ops->is_datagram ? 1 : vb_packets((uint32_t)wqe->length, qpc->attr.path_mtu));
    return vb_requester_succeed(requester);
}

/* The responder says when it has a receive, so the timer only has to bound the failure. */
static void pause_for_receive(struct vb_requester *requester, uint32_t timer_code, uint64_t longest)
{
    if (vb_ask_observers(keeps_rnr_timer))
        vb_requester_pause(requester, VB_PAUSED_ON_PURPOSE, rnr_delay(timer_code));
    else
        vb_requester_pause(requester, VB_PAUSED_FOR_RECEIVE, longest);
}

void vb_frames_await_receive(struct vb_requester *requester, uint32_t timer_code)
{
    struct vb_frame_requester *frames = vb_frames_of(requester);
    uint32_t rnr_retry = requester->qpc->attr.rnr_retry;
    uint64_t now = vb_now();

    frames->timeouts = 0;
    if (rnr_retry == RETRY_FOR_EVER) {
        explain_stall(requester, "rnr_retry 7");
        pause_for_receive(requester, timer_code, UNHURRIED);
        return;
    }
    if (!frames->stuck_since)
        frames->stuck_since = now;

    uint64_t deadline = frames->stuck_since + rnr_retry * rnr_delay(timer_code);

    if (now < deadline) {
        pause_for_receive(requester, timer_code, deadline - now);
        return;
    }
    vb_append(requester->obstacle, sizeof(requester->obstacle),
              " (rnr_retry is %u, and its min_rnr_timer %u)", rnr_retry, timer_code % 32);
    vb_requester_fail(requester, IBV_WC_RNR_RETRY_EXC_ERR, requester->obstacle);
}

static void end_pause(struct vb_timer *timer)
{
    struct vb_requester *requester = vb_container_of(timer, struct vb_requester, timer);
    struct vb_qpc *qpc = requester->qpc;

    vb_lock(&qpc->lock);
    if (requester->pause == VB_PAUSED_FOR_RETRY &&
        vb_frames_of(requester)->timeouts > qpc->attr.retry_cnt)
        vb_requester_fail(requester, IBV_WC_RETRY_EXC_ERR, requester->obstacle);
    if (requester->pause != VB_HALTED)
        requester->pause = VB_NOT_PAUSED;
    vb_requester_advance(requester, true);
    vb_unlock(&qpc->lock);
}

void vb_frames_open(struct vb_requester *requester)
{
    struct vb_frame_requester *frames = vb_frames_of(requester);

    requester->timer.expire = end_pause;
    frames->late_timer.expire = vb_frames_take_late_ack;
    frames->late_psn = VB_NO_PSN;
    frames->idle_in = 0;
    vb_frames_renew(requester);
}

void vb_frames_renew(struct vb_requester *requester)
{
    struct vb_frame_requester *frames = vb_frames_of(requester);

    frames->timeouts = 0;
    frames->stuck_since = 0;
    /* A silence from before now must not count against it. */
    if (!requester->path || requester->path->is_far)
        frames->idle_until = vb_now();
}

/* One that has only ever responded has no path, and its peer's budget is likely its own. */
static bool may_use(const struct vb_requester *requester, const struct vb_link *link)
{
    const struct vb_remote_host *host = requester->peer.route.host;

    if (requester->path)
        return requester->path->link == link;
    return host && vb_link_is_distant(link) && vb_link_comes_from(link, &host->ends.remote);
}

static bool is_running(const struct vb_requester *requester)
{
    enum ibv_qp_state state = requester->qpc->state;

    return (state == IBV_QPS_RTS || state == IBV_QPS_SQD) && requester->pause != VB_HALTED;
}

/* The link sends again by itself, so all that is left of retrying is to count the time. */
enum vb_interest vb_frames_count_silence(struct vb_requester *requester, const struct vb_link *link,
                                         const struct vb_silence *silence)
{
    struct vb_frame_requester *frames = vb_frames_of(requester);
    const struct ibv_qp_attr *attr = &requester->qpc->attr;
    uint32_t tries = attr->retry_cnt + 1U - VB_MIN(frames->timeouts, attr->retry_cnt);
    uint64_t budget = attr->timeout ? tries * ack_timeout(attr) : UINT64_MAX;
    uint64_t now = vb_now();

    if (frames->late_psn != VB_NO_PSN)
        return VB_PATIENT;
    if (!requester->ops->is_reliable || !is_running(requester) || !may_use(requester, link))
        return VB_INDIFFERENT;
    if (!requester->path || !vb_requester_has_requests(requester)) {
        frames->idle_in = silence->since;
        return silence->length < budget ? VB_PATIENT : VB_INDIFFERENT;
    }
    if (!silence->length)
        return VB_WAITING;
    if (frames->idle_in == silence->since)
        frames->idle_until = now;
    frames->idle_in = 0;
    /* A peer is not to blame for its silence while this end can hear nothing. */
    if (vb_qpc_is_offline(requester->qpc))
        vb_requester_describe_outage(requester);
    else
        vb_because(requester->obstacle, "%s %s", vb_link_peer(link), silence->clause);
    if (now - VB_MAX(silence->since, frames->idle_until) >= budget) {
        vb_requester_fail(requester, IBV_WC_RETRY_EXC_ERR, requester->obstacle);
        vb_requester_advance(requester, true);
        return VB_INDIFFERENT;
    }
    if (attr->timeout)
        return VB_WAITING;
    explain_stall(requester, "timeout 0");
    return silence->is_refusal ? VB_PATIENT : VB_WAITING;
}

void vb_frames_describe_failed_dial(struct vb_requester *requester, const struct vb_link *link,
                                    uint32_t qp_number)
{
    if (vb_link_dial_error(link) == ENOENT && vb_link_is_distant(link))
        vb_because(requester->obstacle, "there is no QP %#x on %s", qp_number, vb_link_peer(link));
    else
        vb_because(requester->obstacle, "QP %#x cannot be reached: %s", qp_number,
                   vb_link_loss(link));
}

/*
 * The oldest request loses a try with the link: the peer can be there to dial again, and lose each
 * link in the same way. An unreliable one does so only if it has not left.
 */
static enum vb_course course_after_loss(const struct vb_requester *requester, bool dial_failed)
{
    bool is_due = vb_requester_has_requests(requester) && requester->pause != VB_PAUSED_FOR_RETRY;

    if (requester->course == VB_IN_DOUBT)
        return VB_IN_DOUBT;
    if (!requester->ops->is_reliable)
        return is_due && dial_failed ? VB_UNREACHED : VB_ON_COURSE;
    if (vb_requester_is_repeating(requester))
        return is_due ? VB_CUT_OFF : VB_GOING_BACK;
    return is_due ? VB_UNREACHED : VB_ON_COURSE;
}

void vb_frames_lose_path(struct vb_requester *requester)
{
    const struct vb_link *link = requester->path->link;

    vb_frames_settle(requester);
    /* A far peer may outlive its link, and a responder that is told its PSNs spots no duplicate. */
    if (requester->path->is_far && requester->ops->announces_psns &&
        vb_sq_has_in_flight(&requester->sq))
        requester->course = VB_IN_DOUBT;
    vb_frames_go_back(requester);
    vb_requester_set_path(requester, NULL);
    if (requester->pause == VB_PAUSED_FOR_RECEIVE || requester->pause == VB_PAUSED_ON_PURPOSE)
        vb_requester_end_pause(requester);
    requester->course = course_after_loss(requester, vb_link_dial_error(link));
    if (vb_link_dial_error(link))
        vb_frames_describe_failed_dial(requester, link, requester->peer.qp_number);
    else
        snprintf(requester->loss, sizeof(requester->loss), "%s", vb_link_loss(link));
    if (requester->loss[0] &&
        (requester->pause == VB_PAUSED_FOR_RETRY || vb_requester_will_lose_try(requester)))
        vb_because(requester->obstacle, "QP %#x is gone: %s", requester->peer.qp_number,
                   requester->loss);
    vb_requester_advance(requester, true);
}
