/* What a requester does while it gets no answer: time-outs, retries and their limits. */
#include <errno.h>
#include <stdio.h>

#include "wire/frame/requester.h"

/* The responder says when it has a receive, so the timer only has to bound the failure. */
static void pause_for_receive(struct vb_requester *requester, uint32_t timer_code, uint64_t longest)
{
    if (vb_ask_observers(keeps_rnr_timer))
        vb_requester_pause(requester, VB_PAUSED_ON_PURPOSE, vb_rnr_delay(timer_code));
    else
        vb_requester_pause(requester, VB_PAUSED_FOR_RECEIVE, longest);
}

void vb_frames_await_receive(struct vb_requester *requester, uint32_t timer_code)
{
    uint32_t rnr_retry = requester->qpc->attr.rnr_retry;
    uint64_t now = vb_now();

    requester->timeouts = 0;
    if (rnr_retry == VB_RETRY_FOR_EVER) {
        vb_retries_explain_stall(requester, "rnr_retry 7");
        pause_for_receive(requester, timer_code, VB_UNHURRIED);
        return;
    }
    if (!requester->stuck_since)
        requester->stuck_since = now;

    uint64_t deadline = requester->stuck_since + rnr_retry * vb_rnr_delay(timer_code);

    if (now < deadline) {
        pause_for_receive(requester, timer_code, deadline - now);
        return;
    }
    vb_retries_fail_without_receive(requester, timer_code);
}

void vb_frames_open(struct vb_requester *requester)
{
    struct vb_frame_requester *frames = vb_frames_of(requester);

    requester->timer.expire = vb_retries_end_pause;
    frames->late_timer.expire = vb_frames_take_late_ack;
    frames->late_psn = VB_NO_PSN;
    frames->idle_in = 0;
    vb_frames_renew(requester);
}

void vb_frames_renew(struct vb_requester *requester)
{
    struct vb_frame_requester *frames = vb_frames_of(requester);

    vb_retries_renew(requester);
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
    uint32_t tries = attr->retry_cnt + 1U - VB_MIN(requester->timeouts, attr->retry_cnt);
    uint64_t budget = attr->timeout ? tries * vb_ack_timeout(attr) : UINT64_MAX;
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
        requester->found_nobody = silence->is_refusal;
        vb_requester_fail(requester, IBV_WC_RETRY_EXC_ERR, requester->obstacle);
        vb_requester_advance(requester, true);
        return VB_INDIFFERENT;
    }
    if (attr->timeout)
        return VB_WAITING;
    vb_retries_explain_stall(requester, "timeout 0");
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
    requester->found_nobody = vb_link_dial_error(link) == ENOENT;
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
