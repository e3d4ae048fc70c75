#include "observe/check/check.h"

/* It has to see every request leave and land. */
static enum vb_closure close_all(const struct vb_port *port)
{
    return VB_ALL_CLOSED;
}

const struct vb_observer vb_checker = {
    .qp_creating = vb_check_create,
    .qp_leaving_reset = vb_check_leave_reset,
    .qp_destroyed = vb_check_destroy,
    .receives_going = vb_check_forget_receives,
    .key_going = vb_check_revocation,
    .closure_of = close_all,
    .qp_resetting = vb_check_reset,
    .slot_needed = vb_check_retire,
    .wqe_posted = vb_check_posted,
    .piece_loading = vb_check_load,
    .response_storing = vb_check_response,
    .ack_delay = vb_check_lag,
    .receive_filling = vb_check_receive,
    .memory_touching = vb_check_target,
    .frame_arriving = vb_check_arrival,
};
