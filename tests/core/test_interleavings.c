/* Orders of events that are rare by themselves, brought about on purpose. */
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/barrier.h"
#include "core/mock_peer.h"
#include "qp/qp.h"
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

#define DUEL_MS 500
/* Offsets in the target, on cache lines of their own. */
#define SENDERS_FLAG 0
#define TARGETS_FLAG 256

static _Atomic uint64_t round_begun;
static _Atomic uint64_t round_answered;
static uint64_t seen_by_target;

static _Atomic uint64_t *flag_at(size_t offset)
{
    return (_Atomic uint64_t *)(receiver.buffer + offset);
}

static void await_round(_Atomic uint64_t *counter, uint64_t round)
{
    for (int spins = 0; spins < 1000 && *counter < round; spins++)
        vb_cpu_relax();
    wait_until(*counter >= round);
}

/* Threads that take turns on one core see each other's stores in order. */
static void keep_apart_from(pthread_t thread)
{
    pthread_t threads[] = {pthread_self(), thread};
    cpu_set_t allowed;
    size_t placed = 0;

    check_equal(sched_getaffinity(0, sizeof(allowed), &allowed), 0);
    if (CPU_COUNT(&allowed) < 2)
        skip_case("it takes two cores");
    for (int cpu = 0; placed < COUNT_OF(threads); cpu++) {
        cpu_set_t one = {0};

        CPU_SET(cpu, &one);
        if (CPU_ISSET(cpu, &allowed))
            check_equal(pthread_setaffinity_np(threads[placed++], sizeof(one), &one), 0);
    }
}

static void *raise_flag_and_look(void *unused)
{
    for (uint64_t round = 1; await_round(&round_begun, round), round_begun != UINT64_MAX; round++) {
        atomic_store(flag_at(TARGETS_FLAG), round);
        seen_by_target = atomic_load(flag_at(SENDERS_FLAG));
        round_answered = round;
    }
    return NULL;
}

static uint64_t write_flag_and_read(uint64_t round)
{
    uint64_t *words = (uint64_t *)sender.buffer;

    words[0] = round;

    /* In one list, so that the write is still on its way when the read begins. */
    struct ibv_send_wr second = *prepare(&sender, IBV_WR_RDMA_READ, 8);
    struct ibv_sge answer = sge_at(&sender, 8, 8);

    second.sg_list = &answer;
    second.wr.rdma.remote_addr += TARGETS_FLAG;
    prepare(&sender, IBV_WR_RDMA_WRITE, 8)->send_flags = 0;
    sender.wr.next = &second;
    post(&sender);
    expect_completion(sender.cq, IBV_WC_SUCCESS);
    return words[1];
}

/* Each side raises its flag and looks at the other's, so at least one must see it raised. */
static void read_does_not_pass_the_write_before_it(void)
{
    open_ends(IBV_QPT_RC, 0);

    pthread_t thread = start_thread(raise_flag_and_look, NULL);
    uint64_t random = 1;

    keep_apart_from(thread);
    for (unsigned i = 0; i < VB_STREAK_TO_LEASE; i++)
        write_flag_and_read(0);
    for (uint64_t round = 1, start = now_ms(); now_ms() - start < DUEL_MS; round++) {
        round_begun = round;
        for (uint64_t pauses = random_below(&random, 16); pauses; pauses--)
            vb_cpu_relax();

        uint64_t seen_by_sender = write_flag_and_read(round);

        await_round(&round_answered, round);
        check(seen_by_sender == round || seen_by_target == round);
    }
    round_begun = UINT64_MAX;
    join_thread(thread);
}

static const struct lie {
    const char *name;
    enum ibv_wr_opcode opcode;
    uint32_t length;
} lies[] = {
    {"a SEND longer than its receive", IBV_WR_SEND, 101},
    {"a WRITE longer than any message", IBV_WR_RDMA_WRITE_WITH_IMM, VB_MAX_MESSAGE + 1},
};

static void length_in_a_lane_is_not_believed(void)
{
    const struct lie *lie = case_row();

    open_ends(IBV_QPT_RC, 0);
    post_receive(&receiver, 0, 100);
    perform(&sender, lie->opcode, 100);

    struct vb_lane_entry *entry = vb_qp_of(receiver.qp)->lane.entries;

    check_equal(entry->length, 100);
    entry->length = lie->length;
    check_equal(expect_completion(receiver.cq, IBV_WC_GENERAL_ERR).byte_len, 0);
    expect_explanation(hex(receiver.qp->qp_num), "malformed completion");
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(unreliable_send_does_not_overtake_a_frame),
        CASE(unreliable_send_does_not_reuse_the_receive_of_a_frame),
        CASE(message_in_a_lane_survives_reregistration),
        CASE(invalidating_a_window_waits_for_no_peer),
        CASE(read_does_not_pass_the_write_before_it),
        CASE_FOR_EACH(length_in_a_lane_is_not_believed, lies),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
