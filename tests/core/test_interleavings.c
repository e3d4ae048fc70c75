/* Orders of events that are rare by themselves, brought about on purpose. */
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "core/mock_peer.h"
#include "device/qp.h"
#include "support/support.h"

static struct end sender;
static struct end receiver;

static void open_ends(enum ibv_qp_type type, uint32_t receivers_lead)
{
    setenv("VERBATIM_ROUTE", "auto", 1);
    sender = receiver = default_end();
    sender.init.qp_type = receiver.init.qp_type = type;
    /* So that the receives do not share a page with the cursor. */
    receiver.init.cap.max_recv_wr = 1024;
    receiver.access |= IBV_ACCESS_MW_BIND;
    end_open(&sender);
    end_open(&receiver);
    end_aim(&sender, &receiver.card);
    end_aim(&receiver, &sender.card);
    receiver.attr.rq_psn += receivers_lead;
    end_raise(&sender, IBV_QPS_RTS);
    end_raise(&receiver, IBV_QPS_RTS);
}

static void expect_message(uint64_t id, uint32_t length)
{
    struct ibv_wc wc = expect_completion(receiver.cq, IBV_WC_SUCCESS);

    check_equal(wc.wr_id, id);
    check_equal(wc.byte_len, length);
}

/* UC needs no agreement on PSNs, so the second message has the expected one by chance. */
static void unreliable_send_does_not_overtake_a_frame(void)
{
    open_ends(IBV_QPT_UC, 1);
    post_receive(&receiver, 0, 100);
    post_receive(&receiver, 100, 100);
    vb_progress_lock();
    post_send(&sender, IBV_WR_SEND, 1);
    post_send(&sender, IBV_WR_SEND, 2);
    vb_progress_unlock();
    expect_message(1, 1);
    expect_message(2, 2);
}

static void protect_first_receive(int protection)
{
    uintptr_t entry = (uintptr_t)vb_qp_of(receiver.qp)->lane.receives.entries;

    check_equal(mprotect((void *)vb_round_down(entry, page_size()), page_size(), protection), 0);
}

static void let_the_responder_in(int signal)
{
    protect_first_receive(PROT_READ | PROT_WRITE);
    vb_progress_unlock();
    vb_progress_catch_up();
    vb_progress_lock();
}

/* A sender that looks at the receive is held there while its earlier frame lands in it. */
static void unreliable_send_does_not_reuse_the_receive_of_a_frame(void)
{
    open_ends(IBV_QPT_UC, 0);
    check_equal(sigaction(SIGSEGV, &(struct sigaction){.sa_handler = let_the_responder_in}, NULL),
                0);
    vb_progress_lock();
    post_send(&sender, IBV_WR_SEND, 1);
    post_receive(&receiver, 0, 100);
    post_receive(&receiver, 100, 100);
    protect_first_receive(PROT_NONE);
    post_send(&sender, IBV_WR_SEND, 2);
    protect_first_receive(PROT_READ | PROT_WRITE);
    vb_progress_unlock();
    expect_message(1, 1);
    expect_message(2, 2);
}

static void message_in_a_lane_survives_reregistration(void)
{
    open_ends(IBV_QPT_RC, 0);
    post_receive(&receiver, 0, 8);
    check_equal(ibv_rereg_mr(receiver.mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, FULL_ACCESS),
                0);
    fill_pattern(sender.buffer, 8, 1);
    perform(&sender, IBV_WR_SEND, 8);
    dispose(receiver.mr);
    check_pattern(receiver.buffer, 8, 1);
    expect_message(1, 8);
}

/* A peer holds a window's token for the moment that it takes to find that it is a window. */
static void invalidating_a_window_waits_for_no_peer(void)
{
    struct mock mock;

    open_ends(IBV_QPT_RC, 0);
    case_set_deadline((unsigned)PATIENCE_MS / 1000);

    struct ibv_mw *window = ibv_alloc_mw(receiver.pd, IBV_MW_TYPE_2);

    check(window);

    uint32_t key = ibv_inc_rkey(window->rkey);
    struct ibv_send_wr *wr = prepare(&receiver, IBV_WR_BIND_MW, 0);

    wr->bind_mw.mw = window;
    wr->bind_mw.rkey = key;
    wr->bind_mw.bind_info =
        (struct ibv_mw_bind_info){receiver.mr, receiver.card.address, 8, IBV_ACCESS_REMOTE_WRITE};
    complete(&receiver, IBV_WC_SUCCESS);
    mock_connect(&mock, receiver.qp->qp_num);
    mock_hold_key(&mock, key);
    prepare(&receiver, IBV_WR_LOCAL_INV, 0)->invalidate_rkey = key;
    complete(&receiver, IBV_WC_SUCCESS);
    check_equal(ibv_dealloc_mw(window), 0);
    mock_close(&mock);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(unreliable_send_does_not_overtake_a_frame),
        CASE(unreliable_send_does_not_reuse_the_receive_of_a_frame),
        CASE(message_in_a_lane_survives_reregistration),
        CASE(invalidating_a_window_waits_for_no_peer),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
