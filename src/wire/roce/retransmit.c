/*
 * When a requester goes back: after a NAK, and when its timer finds that nothing has been answered.
 *
 * A lost last packet shows no gap, and the ACK time-out is usually thousands of round trips. So, as
 * a ConnectX does, it also sends again sooner. That costs none of the retries.
 */
#include "adapter/counters.h"
#include "wire/retries.h"
#include "wire/roce/internal.h"
#include "wire/roce/requester.h"

/* Before an early resend. Each waking of the timer costs a poller time, so it is seldom quick. */
#define USUAL_QUIET (20 * VB_MILLISECOND)
#define QUIET_AFTER_LOSS (500 * VB_MICROSECOND)
#define LOSS_MEMORY VB_SECOND
#define MOST_DOUBLINGS 12
#define LONGEST_QUIET VB_SECOND
/* The peer may be software too, and off its core for longer than all the tries would take. */
#define LEAST_BUDGET (250 * VB_MILLISECOND)
#define LONGEST_READ_PART 32
/* Notices that come closer together tell of the same congestion. */
#define NOTICE_GAP (100 * VB_MICROSECOND)

static uint64_t early_resend_at(const struct vb_roce_requester *roce)
{
    bool is_lossy = roce->last_loss && roce->quiet_since < roce->last_loss + LOSS_MEMORY;
    uint64_t quiet = VB_MAX(4 * roce->round_trip, is_lossy ? QUIET_AFTER_LOSS : USUAL_QUIET);

    if (roce->common.qpc->attr.retry_cnt == 0)
        return UINT64_MAX;
    return roce->quiet_since + VB_MIN(quiet << roce->early_resends, LONGEST_QUIET);
}

static uint64_t time_out_at(const struct vb_roce_requester *roce)
{
    const struct vb_requester *requester = &roce->common;
    uint64_t patience = vb_retries_patience(requester);
    uint64_t spent = requester->timeouts * patience;

    if (requester->timeouts >= requester->qpc->attr.retry_cnt && spent + patience < LEAST_BUDGET)
        patience = LEAST_BUDGET - spent;
    return roce->try_since + patience;
}

/* It is not stopped by an ACK, but finds out when it expires. */
static void start_timer(struct vb_roce_requester *roce, uint64_t now)
{
    uint64_t due = VB_MIN(early_resend_at(roce), time_out_at(roce));

    roce->is_timed = true;
    vb_timer_start(&roce->timer, due - VB_MIN(due, now));
}

static void go_back(struct vb_roce_requester *roce, uint64_t now)
{
    roce->to_resend = roce->in_flight;
    roce->resend_index = roce->common.sq.completed;
    roce->unasked = 0;
    roce->sampled_at = 0; /* its ACK could be for either copy */
    roce->has_gone_back = true;
    roce->quiet_since = now;
}

void vb_roce_note_departure(struct vb_roce_requester *roce, uint32_t count)
{
    bool is_sampled = !roce->sampled_at && !roce->unasked;
    uint64_t now = is_sampled || !roce->in_flight ? vb_now() : 0;

    if (is_sampled) {
        roce->sampled_at = now;
        roce->sampled_psn = roce->common.psn;
    }
    if (!roce->in_flight)
        roce->try_since = roce->quiet_since = now;
    if (!roce->is_timed)
        start_timer(roce, vb_now());
    roce->in_flight += count;
}

void vb_roce_note_progress(struct vb_roce_requester *roce, uint32_t count)
{
    uint64_t now = vb_now();
    bool was_backing_off = roce->early_resends || roce->awaits_receive;

    /* A window that is not being used proves nothing. */
    if (2 * (roce->in_flight + roce->read_part) >= roce->window.size)
        vb_window_grow(&roce->window, count, roce->common.qpc->attr.path_mtu);
    roce->in_flight -= count;
    roce->to_resend = VB_MIN(roce->to_resend, roce->in_flight);
    if (roce->sampled_at && vb_psn_lead(vb_roce_oldest_psn(roce), roce->sampled_psn) > 0) {
        uint64_t sample = now - roce->sampled_at;

        roce->round_trip = roce->round_trip ? (7 * roce->round_trip + sample) / 8 : sample;
        roce->sampled_at = 0;
    }
    roce->has_gone_back = roce->awaits_receive = roce->has_stray_psn = false;
    roce->rnr_naks = roce->early_resends = 0;
    roce->try_since = roce->quiet_since = now;
    roce->common.sequence = VB_IN_SEQUENCE;
    vb_retries_renew(&roce->common);
    if (vb_unlikely(was_backing_off))
        start_timer(roce, now);
}

void vb_roce_note_loss(struct vb_roce_requester *roce)
{
    if (roce->has_gone_back)
        return;
    roce->last_loss = vb_now();
    vb_window_halve(&roce->window);
    go_back(roce, roce->last_loss);
    start_timer(roce, roce->last_loss);
}

void vb_roce_await_receive(struct vb_roce_requester *roce, uint32_t timer_code)
{
    struct vb_requester *requester = &roce->common;
    uint8_t rnr_retry = requester->qpc->attr.rnr_retry;

    if (roce->awaits_receive)
        return;
    vb_because(requester->obstacle, "QP %#x at %s has no receive posted", requester->peer.qp_number,
               vb_host_text(&requester->peer.route.host->ends.remote));
    if (rnr_retry == VB_RETRY_FOR_EVER) {
        vb_retries_explain_stall(requester, "rnr_retry 7");
    } else if (roce->rnr_naks++ == rnr_retry) {
        vb_retries_fail_without_receive(requester, timer_code);
        return;
    }
    requester->timeouts = 0;
    go_back(roce, vb_now());
    roce->window.size = VB_WINDOW_LEAST;
    roce->awaits_receive = roce->is_timed = true;
    vb_timer_start(&roce->timer, vb_rnr_delay(timer_code));
}

void vb_roce_take_notice(struct vb_roce_requester *roce, struct vb_window *burst)
{
    uint64_t now = vb_now();

    vb_count_error(roce->common.qpc->port, VB_COUNT_CNPS_TAKEN);
    if (now - roce->last_notice < VB_MAX(roce->round_trip, NOTICE_GAP))
        return;
    roce->last_notice = now;
    vb_window_halve(&roce->window);
    vb_window_halve(burst);
}

static void describe_silence(struct vb_roce_requester *roce)
{
    struct vb_requester *requester = &roce->common;
    const struct vb_host *host = &requester->peer.route.host->ends.remote;
    uint64_t tries = requester->timeouts * vb_retries_patience(requester) + LEAST_BUDGET;

    if (vb_qpc_is_offline(requester->qpc)) {
        vb_requester_describe_outage(requester);
    } else if (roce->has_stray_psn) {
        vb_because(requester->obstacle,
                   "the PSNs differ: QP %#x at %s expects %#x (rq_psn), and was sent %#x (sq_psn)",
                   requester->peer.qp_number, vb_host_text(host), roce->stray_psn,
                   vb_roce_oldest_psn(roce));
    } else if (!vb_ask_observers(explains_silence, requester)) {
        vb_because(requester->obstacle, "QP %#x at %s has not answered by RoCE",
                   requester->peer.qp_number, vb_host_text(host));
        vb_outlets_describe_trouble(host, roce->try_since - VB_MIN(roce->try_since, tries),
                                    requester->obstacle);
    }
}

static void act_on_silence(struct vb_roce_requester *roce, uint64_t now)
{
    if (roce->awaits_receive) {
        roce->awaits_receive = false;
        roce->try_since = roce->quiet_since = now;
        return;
    }
    if (now >= time_out_at(roce)) {
        describe_silence(roce);
        if (!vb_retries_count(&roce->common))
            return;
        roce->try_since = now;
        /* Without a time-out it has only been time to say so. */
        if (!roce->common.qpc->attr.timeout && now < early_resend_at(roce))
            return;
    } else if (now >= early_resend_at(roce)) {
        vb_count_error(roce->common.qpc->port, VB_COUNT_EARLY_RESENDS);
    } else {
        return;
    }
    roce->early_resends = (uint8_t)VB_MIN(roce->early_resends + 1, MOST_DOUBLINGS);
    roce->last_loss = now;
    vb_window_restart(&roce->window);
    go_back(roce, now);
}

static void expire(struct vb_timer *timer)
{
    struct vb_roce_requester *roce = vb_container_of(timer, struct vb_roce_requester, timer);
    struct vb_qpc *qpc = roce->common.qpc;

    /* It may be this process that has been off its core, and the answer may be waiting. */
    vb_roce_catch_up();
    vb_lock(&qpc->lock);
    if (!timer->node.linked) {
        uint64_t now = vb_now();

        roce->is_timed = false;
        if (roce->in_flight)
            act_on_silence(roce, now);
        if (roce->in_flight)
            start_timer(roce, now);
        vb_roce_go_on(roce);
    }
    vb_unlock(&qpc->lock);
}

void vb_roce_open(struct vb_requester *requester)
{
    struct vb_roce_requester *roce = vb_roce_of(requester);

    requester->timer.expire = vb_retries_end_pause;
    roce->timer.expire = expire;
    roce->offered = roce->departed = requester->sq.completed;
    roce->window = VB_NEW_WINDOW;
    roce->read_part = LONGEST_READ_PART;
    while (roce->read_part > 1 &&
           4 * roce->read_part * vb_buffer_cost(requester->qpc->attr.path_mtu) >
               vb_roce_buffer.capacity)
        roce->read_part /= 2;
    vb_retries_renew(requester);
    vb_stats_say(requester->qpc->stats->peer, "%s",
                 vb_host_text(&requester->peer.route.host->ends.remote));
}

void vb_roce_forget_flight(struct vb_requester *requester)
{
    struct vb_roce_requester *roce = vb_roce_of(requester);

    vb_timer_cancel(&roce->timer);
    roce->is_timed = roce->awaits_receive = false;
    vb_roce_buffer.reserved -= roce->reserved;
    roce->in_flight = roce->to_resend = roce->unasked = roce->reserved = 0;
    roce->offered = roce->departed = requester->sq.sent = requester->sq.completed;
    requester->sent_offset = requester->fetching = requester->fetches = 0;
}
