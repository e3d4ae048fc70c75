/* Faults of work requests, and what follows from them at both ends. */
#include <endian.h>
#include <signal.h>
#include <unistd.h>

#include "faults/fixture.h"
#include "support/support.h"
#include "support/xrc.h"

#define NO_EVENT (-1)

static const struct failure {
    const char *name;
    enum ibv_wc_status status;
    int target_event;
} failures[] = {
#define ROW(status, event)                                                                         \
    {                                                                                              \
#status, IBV_WC_##status, event                                                            \
    }
    ROW(REM_ACCESS_ERR, IBV_EVENT_QP_ACCESS_ERR),
    ROW(REM_INV_REQ_ERR, IBV_EVENT_QP_REQ_ERR),
    ROW(REM_OP_ERR, IBV_EVENT_QP_FATAL),
    ROW(LOC_LEN_ERR, NO_EVENT),
    ROW(LOC_QP_OP_ERR, NO_EVENT),
    ROW(LOC_EEC_OP_ERR, NO_EVENT),
    ROW(LOC_PROT_ERR, NO_EVENT),
    ROW(WR_FLUSH_ERR, NO_EVENT),
    ROW(MW_BIND_ERR, NO_EVENT),
    ROW(BAD_RESP_ERR, NO_EVENT),
    ROW(LOC_ACCESS_ERR, NO_EVENT),
    ROW(RETRY_EXC_ERR, NO_EVENT),
    ROW(RNR_RETRY_EXC_ERR, NO_EVENT),
    ROW(LOC_RDD_VIOL_ERR, NO_EVENT),
    ROW(REM_INV_RD_REQ_ERR, NO_EVENT),
    ROW(REM_ABORT_ERR, NO_EVENT),
    ROW(INV_EECN_ERR, NO_EVENT),
    ROW(INV_EEC_STATE_ERR, NO_EVENT),
    ROW(FATAL_ERR, NO_EVENT),
    ROW(RESP_TIMEOUT_ERR, NO_EVENT),
    ROW(GENERAL_ERR, NO_EVENT),
};

static uint64_t write_word(struct end *end, size_t index)
{
    prepare(end, IBV_WR_RDMA_WRITE, 8)->wr.rdma.remote_addr += 8 * index;
    return post(end);
}

/* The fault comes after the short cuts have opened, so it must close them. */
static void a_status_has_its_real_consequences(void)
{
    const struct failure *row = case_row();

    connect_pair();
    on (target)
        post_receive(target, KIB, 8);
    on (initiator) {
        for (int i = 0; i < 3; i++)
            perform(initiator, IBV_WR_RDMA_WRITE, 8);

        struct verbatim_fault *fault = add_fault("write:nth=2:%s", row->name);
        uint64_t receive = post_receive(initiator, KIB, 8);

        fill_pattern(initiator->buffer, 8, 1);
        expect_id(initiator->cq, IBV_WC_SUCCESS, write_word(initiator, 0));
        expect_id(initiator->cq, row->status, write_word(initiator, 1));
        expect_id(initiator->cq, IBV_WC_WR_FLUSH_ERR, receive);
        expect_id(initiator->cq, IBV_WC_WR_FLUSH_ERR, write_word(initiator, 2));
        expect_state(initiator->qp, IBV_QPS_ERR);
        check_equal(verbatim_fault_fired(fault), 1);
        check_equal(hw_counter("req_cqe_error"), 2);
        check_equal(hw_counter("req_remote_access_errors"), row->status == IBV_WC_REM_ACCESS_ERR);
        check_equal(hw_counter("req_cqe_flush_error"), 1 + (row->status == IBV_WC_WR_FLUSH_ERR));
        expect_explanation("strikes", row->name, hex(initiator->card.qp_num));
    }
    on (target) {
        check_pattern(target->buffer, 8, 1);
        check_zeros(target->buffer + 8, 16);
        if (row->target_event != NO_EVENT) {
            expect_async_event(target->context, row->target_event);
            expect_completion(target->cq, IBV_WC_WR_FLUSH_ERR);
        }
        expect_state(target->qp, row->target_event == NO_EVENT ? IBV_QPS_RTS : IBV_QPS_ERR);
        check_equal(hw_counter("resp_remote_access_errors"), row->status == IBV_WC_REM_ACCESS_ERR);
    }
    reconnect_pair();
    on (initiator)
        perform(initiator, IBV_WR_RDMA_WRITE, 8);
}

static const struct subject {
    const char *name;
    enum ibv_wr_opcode struck;
} subjects[] = {
    {"send:nth=1", IBV_WR_SEND},       {"write:nth=2", IBV_WR_RDMA_WRITE_WITH_IMM},
    {"read:always", IBV_WR_RDMA_READ}, {"atomic:every=2", IBV_WR_ATOMIC_CMP_AND_SWP},
    {"rc:nth=3+", IBV_WR_RDMA_READ},   {"request:nth=4-9", IBV_WR_ATOMIC_FETCH_AND_ADD},
};

/* Those before the one that is struck are still under way when it is posted. */
static void the_right_request_is_struck_in_its_turn(void)
{
    static const enum ibv_wr_opcode opcodes[] = {
        IBV_WR_RDMA_WRITE,           IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_RDMA_READ,
        IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_ATOMIC_CMP_AND_SWP,  IBV_WR_SEND,
        IBV_WR_RDMA_WRITE,
    };
    const struct subject *row = case_row();
    enum ibv_wc_status expected = IBV_WC_SUCCESS;

    connect_pair();
    on (target) {
        post_receive(target, 0, 8);
        post_receive(target, 0, 8);
    }
    on (initiator) {
        add_fault("uc:always:drop");
        add_fault("%s:GENERAL_ERR", row->name);
        for (size_t i = 0; i < COUNT_OF(opcodes); i++)
            post_send(initiator, opcodes[i], 8);
        for (size_t i = 0; i < COUNT_OF(opcodes); i++) {
            expected = expected                    ? IBV_WC_WR_FLUSH_ERR
                       : opcodes[i] == row->struck ? IBV_WC_GENERAL_ERR
                                                   : IBV_WC_SUCCESS;
            expect_completion(initiator->cq, expected);
        }
    }
}

static void builders_and_xrc_are_struck_too(void)
{
    initiator->send_ops = IBV_QP_EX_WITH_RDMA_WRITE;
    connect_xrc_pair(-1);
    on (initiator) {
        add_fault("ibv_wr_complete:nth=1:ENOMEM");
        add_fault("xrc:nth=2:REM_ACCESS_ERR");
        prepare(initiator, IBV_WR_RDMA_WRITE, 8);
        check_equal(try_post(initiator), ENOMEM);
        complete(initiator, IBV_WC_SUCCESS);
        complete(initiator, IBV_WC_REM_ACCESS_ERR);
    }
    on (target)
        expect_async_event(target->context, IBV_EVENT_QP_ACCESS_ERR);
}

static void a_local_request_can_fail(void)
{
    connect_pair();
    on (initiator) {
        struct ibv_mw *window = ibv_alloc_mw(initiator->pd, IBV_MW_TYPE_2);

        add_fault("request:always:drop");
        add_fault("bind:always:FATAL_ERR");
        prepare(initiator, IBV_WR_BIND_MW, 0)->bind_mw.mw = window;
        complete(initiator, IBV_WC_FATAL_ERR);
        check_equal(ibv_dealloc_mw(window), 0);
    }
}

static const struct bad_receive {
    const char *name;
    enum ibv_wc_status status;
    enum ibv_wc_status senders;
} bad_receives[] = {
    {"LOC_LEN_ERR", IBV_WC_LOC_LEN_ERR, IBV_WC_REM_INV_REQ_ERR},
    {"LOC_PROT_ERR", IBV_WC_LOC_PROT_ERR, IBV_WC_REM_OP_ERR},
};

static void a_receive_fails_at_both_ends(void)
{
    const struct bad_receive *row = case_row();

    connect_pair();
    on (target) {
        for (int i = 0; i < 5; i++)
            post_receive(target, 0, 8);
    }
    on (initiator) {
        perform(initiator, IBV_WR_SEND, 8);
        perform(initiator, IBV_WR_SEND, 8);
    }
    on (target)
        add_fault("recv:nth=2:%s", row->name);
    on (initiator) {
        perform(initiator, IBV_WR_SEND, 8);
        prepare(initiator, IBV_WR_SEND, 8);
        complete(initiator, row->senders);
    }
    on (target) {
        for (int i = 0; i < 3; i++)
            expect_completion(target->cq, IBV_WC_SUCCESS);
        expect_completion(target->cq, row->status);
        expect_completion(target->cq, IBV_WC_WR_FLUSH_ERR);
        check_equal(hw_counter("resp_cqe_error"), 2);
        check_equal(hw_counter("resp_cqe_flush_error"), 1);
    }
}

static void a_delay_holds_up_what_follows(void)
{
    connect_pair();
    on (initiator) {
        uint64_t start = now_ms();

        add_fault("write:nth=1:delay=30ms");
        add_fault("rc:nth=1:delay=20ms");

        uint64_t first = write_word(initiator, 0);
        uint64_t second = write_word(initiator, 1);

        expect_id(initiator->cq, IBV_WC_SUCCESS, first);
        check(now_ms() - start >= 50);
        expect_id(initiator->cq, IBV_WC_SUCCESS, second);
    }
}

static void a_reliable_request_is_sent_again_until_its_retries_are_spent(void)
{
    initiator->attr.timeout = 12; /* 16.8 ms */
    initiator->attr.retry_cnt = 2;
    connect_pair();
    on (initiator) {
        uint64_t start = now_ms();

        add_fault("atomic:nth=1:drop");
        add_fault("write:always:drop");
        prepare(initiator, IBV_WR_ATOMIC_FETCH_AND_ADD, 8)->wr.atomic.compare_add = 5;
        complete(initiator, IBV_WC_SUCCESS);
        check(now_ms() - start >= 16);
        check_equal(hw_counter("local_ack_timeout_err"), 1);
        expect_id(initiator->cq, IBV_WC_RETRY_EXC_ERR, write_word(initiator, 0));
        check_equal(hw_counter("local_ack_timeout_err"), 1 + 3);
    }
    on (target)
        check_equal(*(uint64_t *)target->buffer, 5);
}

static const struct transport {
    const char *name;
    enum ibv_qp_type type;
} unreliable[] = {{"uc", IBV_QPT_UC}, {"ud", IBV_QPT_UD}};

static void connect_with_receives(enum ibv_qp_type type)
{
    initiator->init.qp_type = target->init.qp_type = type;
    connect_pair();
    on (target) {
        for (int i = 0; i < 64; i++)
            post_receive(target, 0, 64);
    }
}

/* The immediate is its number. All succeed, whatever becomes of them. */
static void send_numbers(uint32_t first, uint32_t last)
{
    for (uint32_t number = first; number <= last; number++) {
        prepare(initiator, IBV_WR_SEND_WITH_IMM, 8)->imm_data = htobe32(number);
        post(initiator);
    }
    for (uint32_t number = first; number <= last; number++)
        expect_completion(initiator->cq, IBV_WC_SUCCESS);
}

static uint32_t next_number(void)
{
    return be32toh(expect_completion(target->cq, IBV_WC_SUCCESS).imm_data);
}

static void an_unreliable_message_is_lost(void)
{
    const struct transport *row = case_row();

    connect_with_receives(row->type);
    on (initiator) {
        add_fault("%s:every=2,times=2:drop", row->name);
        send_numbers(1, 6);
    }
    on (target) {
        check_equal(next_number(), 1);
        check_equal(next_number(), 3);
        check_equal(next_number(), 5);
        check_equal(next_number(), 6);
        expect_no_completion(target->cq);
    }
}

static void an_unreliable_failure_stops_only_the_send_queue(void)
{
    const struct transport *row = case_row();

    connect_with_receives(row->type);
    on (initiator) {
        struct verbatim_fault *impossible = add_fault("send:always:REM_ACCESS_ERR");

        add_fault("send:nth=1:LOC_PROT_ERR");
        prepare(initiator, IBV_WR_SEND, 8);
        complete(initiator, IBV_WC_LOC_PROT_ERR);
        expect_state(initiator->qp, IBV_QPS_SQE);
        move_qp(initiator->qp, IBV_QPS_RTS);
        send_numbers(7, 7);
        check_equal(verbatim_fault_fired(impossible), 0);
    }
    on (target)
        check_equal(next_number(), 7);
}

static void a_datagram_is_overtaken_or_else_late(void)
{
    connect_with_receives(IBV_QPT_UD);
    on (initiator) {
        add_fault("ud:every=2:reorder");
        /* All four are sent together, however slowly they are posted. */
        add_fault("ud:nth=1:delay=50ms");
        send_numbers(1, 4);
    }
    on (target) {
        check_equal(next_number(), 1);
        check_equal(next_number(), 3);
        check_equal(next_number(), 2);
        check_equal(next_number(), 4);
    }
}

/* A bit for each of 60 datagrams that came. */
static uint64_t survivors(uint64_t seed)
{
    uint64_t bits = 0;

    verbatim_fault_seed(seed);

    struct verbatim_fault *fault = add_fault("ud:p=0.3:drop");

    send_numbers(0, 59);
    for (uint64_t left = 60 - verbatim_fault_fired(fault); left; left--) {
        bits |= UINT64_C(1) << next_number();
        post_receive(target, 0, 64);
    }
    dispose(fault);
    return bits;
}

static void the_same_seed_gives_the_same_faults(void)
{
    initiator->init.qp_type = target->init.qp_type = IBV_QPT_UD;
    connect_ends(initiator, target);
    for (int i = 0; i < 64; i++)
        post_receive(target, 0, 64);

    uint64_t first = survivors(1);

    check(survivors(2) != first);
    check_equal(survivors(1), first);
    /* 42 are expected, with a standard deviation of 3.5. */
    check(__builtin_popcountll(first) > 30 && __builtin_popcountll(first) < 54);
}

static void a_fault_keeps_to_its_time(void)
{
    struct verbatim_fault *early = add_fault("ibv_fork_init:for=1us:EPERM");
    struct verbatim_fault *late = add_fault("ibv_fork_init:after=3000s:EPERM");
    uint64_t start = now_ms();

    add_fault("ibv_fork_init:after=20ms:EDOM");
    wait_until(now_ms() > start + 1 && ibv_fork_init() == EDOM);
    check(now_ms() - start >= 20);
    check_equal(verbatim_fault_fired(early) + verbatim_fault_fired(late), 0);
}

static void count_from_the_start(struct peer parent)
{
    check_equal(ibv_fork_init(), EPERM);
    check_equal(ibv_fork_init(), 0);
}

static void a_child_keeps_the_faults_and_counts_anew(void)
{
    add_fault("ibv_fork_init:nth=1:EPERM");
    check_equal(ibv_fork_init(), EPERM);
    join_child(spawn(count_from_the_start));
}

static void leave(int number)
{
    exit(EXIT_SUCCESS); /* NOLINT(bugprone-signal-handler): programs do */
}

static void poll_until_told_to_leave(struct peer parent)
{
    struct ibv_wc wc;

    end_open(initiator);
    add_fault("ibv_poll_cq:after=1000s:EIO");
    signal(SIGALRM, leave);
    ualarm(1000, 0);
    while (ibv_poll_cq(initiator->cq, 1, &wc) == 0)
        ;
}

static void a_signal_handler_can_exit(void)
{
    for (int i = 0; i < 10; i++)
        join_child(spawn(poll_until_told_to_leave));
}

static void bad_additions_are_refused(void)
{
    struct verbatim_fault *fault = add_fault("qp:nth=1:fatal");

    check_equal(verbatim_fault_add("qp:nth=x:fatal", &fault), EINVAL);
    check(!fault);
    check_equal(count_explanations("verbatim_fault_add", "\"x\""), 1);
    check_equal(verbatim_fault_add(NULL, NULL), EINVAL);
    for (int i = 1; i < 64; i++)
        fault = add_fault("qp:nth=1:fatal");
    check_equal(verbatim_fault_add("qp:nth=1:fatal", NULL), ENOSPC);
    dispose(fault);
    add_fault("qp:nth=1:fatal");
    verbatim_fault_remove(NULL);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(a_status_has_its_real_consequences, failures),
        CASE_FOR_EACH(the_right_request_is_struck_in_its_turn, subjects),
        CASE(builders_and_xrc_are_struck_too),
        CASE(a_local_request_can_fail),
        PAIR_CASE_FOR_EACH(a_receive_fails_at_both_ends, bad_receives),
        CASE(a_delay_holds_up_what_follows),
        CASE(a_reliable_request_is_sent_again_until_its_retries_are_spent),
        PAIR_CASE_FOR_EACH(an_unreliable_message_is_lost, unreliable),
        CASE_FOR_EACH(an_unreliable_failure_stops_only_the_send_queue, unreliable),
        CASE(a_datagram_is_overtaken_or_else_late),
        CASE(the_same_seed_gives_the_same_faults),
        CASE(a_fault_keeps_to_its_time),
        CASE(a_child_keeps_the_faults_and_counts_anew),
        CASE(a_signal_handler_can_exit),
        CASE(bad_additions_are_refused),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
