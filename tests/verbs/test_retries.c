/* Requests that find no receive, or no peer that will answer. */
#include "support/support.h"

/* Codes for ibv_qp_attr.timeout and min_rnr_timer. */
#define ACK_1_MS 8
#define ACK_16_MS 12
#define ACK_268_MS 16
#define ACK_NEVER 0
#define RNR_10_MS 20
#define RNR_491_MS 31

static const struct operation messages[] = {
    {"SEND", IBV_WR_SEND},
    {"WRITE with immediate", IBV_WR_RDMA_WRITE_WITH_IMM},
};

static void no_receive_and_no_retries(void)
{
    initiator->attr.rnr_retry = 0;
    connect_pair();
    on (initiator) {
        prepare(initiator, ((const struct operation *)case_row())->opcode, 8);
        complete(initiator, IBV_WC_RNR_RETRY_EXC_ERR);
        check_equal(qp_state(initiator->qp), IBV_QPS_ERR);
        expect_explanation(hex(target->card.qp_num), "receive");
    }
    on (target) {
        post_receive(target, 0, 8);
        expect_no_completion(target->cq);
        expect_no_async_event(target->context);
        check_equal(qp_state(target->qp), IBV_QPS_RTS);
    }
}

/* It is the responder's timer that counts. */
static void rnr_budget_is_spent_before_failing(void)
{
    initiator->attr.rnr_retry = 3;
    initiator->attr.min_rnr_timer = 1;
    target->attr.min_rnr_timer = RNR_10_MS;
    connect_pair();
    on (initiator) {
        uint64_t start = now_ms();

        prepare(initiator, IBV_WR_SEND, 8);
        complete(initiator, IBV_WC_RNR_RETRY_EXC_ERR);
        check(now_ms() - start >= 30);
    }
}

static void late_receive_is_in_time_despite_a_short_ack_timeout(void)
{
    enum ibv_wr_opcode opcode = ((const struct operation *)case_row())->opcode;

    initiator->attr.timeout = ACK_1_MS;
    initiator->attr.retry_cnt = 1;
    initiator->attr.rnr_retry = 6;
    target->attr.min_rnr_timer = RNR_491_MS;
    connect_pair();
    on (initiator) {
        fill_pattern(initiator->buffer, 5000, 1);
        post_send(initiator, opcode, 5000);
        expect_no_completion(initiator->cq);
        expect_no_completion(initiator->cq);
    }
    on (target) {
        post_receive(target, 0, 5000);
        expect_completion(target->cq, IBV_WC_SUCCESS);
        check_pattern(target->buffer, 5000, 1);
    }
    on (initiator)
        expect_completion(initiator->cq, IBV_WC_SUCCESS);
    expect_silence();
}

static void each_request_has_its_own_rnr_budget(void)
{
    initiator->attr.rnr_retry = 2;
    target->attr.min_rnr_timer = RNR_491_MS;
    connect_pair();
    for (int i = 0; i < 4; i++) {
        on (initiator) {
            post_send(initiator, IBV_WR_SEND, 8);
            expect_no_completion(initiator->cq);
        }
        on (target)
            post_receive(target, 0, 8);
        on (initiator)
            expect_completion(initiator->cq, IBV_WC_SUCCESS);
    }
}

static void endless_wait_for_a_receive_is_explained(void)
{
    target->attr.min_rnr_timer = 1;
    connect_pair();
    on (initiator) {
        post_send(initiator, IBV_WR_SEND, 8);
        expect_explanation(hex(target->card.qp_num), "receive");
        expect_no_completion(initiator->cq);
    }
    on (target)
        post_receive(target, 0, 8);
    on (initiator)
        expect_completion(initiator->cq, IBV_WC_SUCCESS);
}

static void waiting_sends_arrive_once_each_and_in_order(void)
{
    const size_t count = 20;

    connect_pair();
    on (initiator) {
        for (size_t i = 0; i < count; i++) {
            fill_pattern(initiator->buffer + i * 3000, 3000, i);
            prepare(initiator, IBV_WR_SEND, i % 2 ? 3000 : 8)->sg_list[0].addr += i * 3000;
            post(initiator);
        }
    }
    on (target) {
        for (size_t i = 0; i < count; i++) {
            post_receive(target, 0, 3000);
            check_equal(expect_completion(target->cq, IBV_WC_SUCCESS).byte_len, i % 2 ? 3000 : 8);
            check_pattern(target->buffer, i % 2 ? 3000 : 8, i);
        }
        post_receive(target, 0, 3000);
        expect_no_completion(target->cq);
    }
}

/* Each of these connects the pair badly, and returns a fact that the explanation must give. */

static const char *target_in(enum ibv_qp_state state)
{
    on (target)
        end_raise(target, state);
    on (initiator)
        end_raise(initiator, IBV_QPS_RTS);
    return hex(target->card.qp_num);
}

static const char *target_in_reset(void)
{
    return target_in(IBV_QPS_RESET);
}

static const char *target_in_init(void)
{
    return target_in(IBV_QPS_INIT);
}

static const char *target_in_error(void)
{
    connect_pair();
    check_transfer(IBV_WR_RDMA_WRITE, 8);
    on (target)
        move_qp(target->qp, IBV_QPS_ERR);
    return hex(target->card.qp_num);
}

static const char *target_destroyed(void)
{
    connect_pair();
    on (target)
        dispose(target->qp);
    return hex(target->card.qp_num);
}

static const char *wrong_qp_number(void)
{
    initiator->attr.dest_qp_num = target->card.qp_num ^ 0x800000;
    connect_pair();
    return hex(initiator->attr.dest_qp_num);
}

static const char *target_connected_elsewhere(void)
{
    require_verbatim("a packet does not name its source QP, so adapters cannot tell");
    require_frames("a packet does not name its source QP");
    target->attr.dest_qp_num = target->card.qp_num;
    connect_pair();
    return hex(target->card.qp_num);
}

static const char *different_psns(void)
{
    initiator->attr.sq_psn = 5000;
    target->attr.rq_psn = 1000;
    connect_pair();
    return "1000|0x3e8|0x0003e8";
}

static const char *wrong_address(void)
{
    struct ibv_ah_attr *address = &initiator->attr.ah_attr;

    if (!is_verbatim() || target->card.lid == 0)
        skip_case("a wrong address could be another machine's");
    address->dlid = 0;
    connect_pair();
    return "0|0x0";
}

static const struct silence {
    const char *name;
    const char *(*arrange)(void);
    const char *cause;
} silences[] = {
    {"the target is in RESET", target_in_reset, "RESET"},
    {"the target is in INIT", target_in_init, "INIT"},
    {"the target is in error", target_in_error, "error state|in error|ERR"},
    {"the target was destroyed", target_destroyed, "no QP|no such|not exist|destroyed"},
    {"no such QP", wrong_qp_number, "no QP|no such|not exist|no process"},
    {"the target is connected elsewhere", target_connected_elsewhere, "connected"},
    {"the PSNs differ", different_psns, "PSN"},
    {"the address is wrong", wrong_address, "LID"},
};

static void unanswered_request_fails_and_says_why(void)
{
    const struct silence *silence = case_row();

    initiator->attr.timeout = ACK_1_MS;
    open_pair();

    const char *fact = silence->arrange();

    on (initiator) {
        fill_pattern(initiator->buffer, 8, 1);
        prepare(initiator, IBV_WR_RDMA_WRITE, 8);
        complete(initiator, IBV_WC_RETRY_EXC_ERR);
        check_equal(qp_state(initiator->qp), IBV_QPS_ERR);
        expect_explanation(hex(initiator->qp->qp_num), "retr", fact);
        expect_relayed_explanation(hex(initiator->qp->qp_num), "retr", silence->cause, fact);
    }
    on (target)
        check_zeros(target->buffer, 8);
}

static void exited_peer_is_named(void)
{
    enum ibv_wr_opcode opcode = ((const struct operation *)case_row())->opcode;
    enum ibv_wc_status status;

    initiator->attr.timeout = ACK_1_MS;
    connect_pair();
    check_transfer(opcode, 8);
    on (initiator) {
        pid_t pid = target_process().pid;

        kill_target();
        /* As on an adapter, requests may succeed while the process is still being torn down. */
        wait_until((post_send(initiator, opcode, 8),
                    status = next_completion(initiator->cq).status) != IBV_WC_SUCCESS);
        check_equal(status, IBV_WC_RETRY_EXC_ERR);
        expect_relayed_explanation(decimal((uint64_t)pid), "exited|died|gone");
    }
}

static void wait_for_a_receive_ends_with_the_peer(void)
{
    initiator->attr.timeout = ACK_1_MS;
    connect_pair();
    on (initiator) {
        post_send(initiator, IBV_WR_SEND, 8);
        expect_no_completion(initiator->cq);
        kill_target();
        expect_completion(initiator->cq, IBV_WC_RETRY_EXC_ERR);
    }
}

static void wait_for_a_receive_ends_when_the_target_fails(void)
{
    initiator->attr.timeout = ACK_1_MS;
    connect_pair();
    on (initiator) {
        post_send(initiator, IBV_WR_SEND, 8);
        expect_no_completion(initiator->cq);
    }
    on (target)
        move_qp(target->qp, IBV_QPS_ERR);
    on (initiator)
        expect_completion(initiator->cq, IBV_WC_RETRY_EXC_ERR);
}

static void retry_budget_is_spent_before_failing(void)
{
    initiator->attr.timeout = ACK_16_MS;
    initiator->attr.retry_cnt = 7; /* not for ever, unlike rnr_retry */
    open_pair();
    target_in_init();
    on (initiator) {
        uint64_t start = now_ms();

        prepare(initiator, IBV_WR_RDMA_WRITE, 8);
        complete(initiator, IBV_WC_RETRY_EXC_ERR);
        check(now_ms() - start >= 8 * UINT64_C(16));
    }
}

static void start_before_the_target(void)
{
    open_pair();
    target_in_init();
    on (initiator) {
        fill_pattern(initiator->buffer, 8, 1);
        post_send(initiator, IBV_WR_RDMA_WRITE, 8);
        expect_no_completion(initiator->cq);
    }
}

static void target_may_get_ready_within_the_budget(void)
{
    initiator->attr.timeout = ACK_268_MS;
    start_before_the_target();
    on (target) {
        check_zeros(target->buffer, 8);
        end_raise(target, IBV_QPS_RTR);
    }
    on (initiator)
        expect_completion(initiator->cq, IBV_WC_SUCCESS);
    on (target)
        check_pattern(target->buffer, 8, 1);
    expect_silence();
}

static void timeout_zero_waits_for_ever(void)
{
    initiator->attr.timeout = ACK_NEVER;
    initiator->attr.retry_cnt = 0;
    start_before_the_target();
    on (initiator) {
        move_qp(initiator->qp, IBV_QPS_ERR);
        expect_completion(initiator->cq, IBV_WC_WR_FLUSH_ERR);
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        PAIR_CASE_FOR_EACH(no_receive_and_no_retries, messages),
        PAIR_CASE(rnr_budget_is_spent_before_failing),
        PAIR_CASE_FOR_EACH(late_receive_is_in_time_despite_a_short_ack_timeout, messages),
        CASE(each_request_has_its_own_rnr_budget),
        CASE(endless_wait_for_a_receive_is_explained),
        PAIR_CASE(waiting_sends_arrive_once_each_and_in_order),
        PAIR_CASE_FOR_EACH(unanswered_request_fails_and_says_why, silences),
        CASE_FOR_EACH(exited_peer_is_named, rc_operations),
        CASE(wait_for_a_receive_ends_with_the_peer),
        PAIR_CASE(wait_for_a_receive_ends_when_the_target_fails),
        CASE(retry_budget_is_spent_before_failing),
        PAIR_CASE(target_may_get_ready_within_the_budget),
        CASE(timeout_zero_waits_for_ever),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
