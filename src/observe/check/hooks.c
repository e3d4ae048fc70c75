#include "observe/check/check.h"

/* It has to see each receive filled. A key whose memory has gone turns direct requests away. */
static enum vb_closure closure_of(const struct vb_qp *qp)
{
    return vb_check_goes_direct(qp) ? VB_RECEIVES_CLOSED : VB_ALL_CLOSED;
}

static bool wants_requests(const struct vb_qp *qp)
{
    return true;
}

/* The program may take the memory back once the call returns. */
static void land(struct vb_qp *qp)
{
    vb_progress_lock();
    vb_check_land();
    vb_progress_unlock();
}

static void note_destruction(struct vb_qp *qp)
{
    land(qp);
    vb_check_destroy(qp);
}

static bool keeps_rnr_timer(void)
{
    return vb_rule_is_on(VB_RULE_RNR_TIMER);
}

static bool note_arrival(const struct vb_arrival *arrival)
{
    vb_check_order(arrival->frame);
    vb_check_hear_frame(arrival->frame);
    return false;
}

/* Whatever leaves may acknowledge the writes that were kept back. */
static void note_packet(const struct vb_packet *packet, bool is_sent)
{
    if (is_sent) {
        vb_check_land();
        return;
    }
    vb_check_order_packet(packet);
    vb_check_hear_packet(packet);
}

/* Nothing tells when the program reads it, so it counts as polled at once. */
static void note_cqe(const struct ibv_wc *wc)
{
    vb_check_polled(wc, 1);
}

const struct vb_observer vb_checker = {
    .qp_creating = vb_check_create,
    .qp_leaving_reset = vb_check_leave_reset,
    .qp_modified = land,
    .qp_destroyed = note_destruction,
    .receives_going = vb_check_forget_receives,
    .key_going = vb_check_revocation,
    .cq_arming = vb_check_arming,
    .cq_going = vb_check_forget_cq,
    .closure_of = closure_of,
    .wants_requests = wants_requests,
    .receives_fetched = vb_check_fetched_receives,
    .cqe_written = note_cqe,
    .qp_resetting = vb_check_reset,
    .slot_needed = vb_check_retire,
    .wqe_posted = vb_check_posted,
    .requests_swapped = vb_check_swap,
    .wqe_starting = vb_check_start,
    .piece_loading = vb_check_load,
    .response_storing = vb_check_response,
    .ack_delay = vb_check_lag,
    .keeps_rnr_timer = keeps_rnr_timer,
    .receive_filling = vb_check_receive,
    .memory_touching = vb_check_target,
    .write_landing = vb_check_relax,
    .reply_sending = vb_check_reply,
    .ack_leaving = vb_check_keep_ack,
    .frame_arriving = note_arrival,
    .packet_passing = note_packet,
};
