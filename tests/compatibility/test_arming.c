/* Arming a CQ that holds completions, for which mlx4 and mlx5 raise an event. UCX relies on it. */
#include <stdlib.h>

#include "cm/fixture.h"

static const struct arrival {
    const char *name;
    enum ibv_wr_opcode opcode;
    size_t length;
    const char *device;
    bool has_srq;
} arrivals[] = {
    {"a SEND inside its completion", IBV_WR_SEND, 8, "ib"},
    {"a long SEND", IBV_WR_SEND, 4 * KIB, "ib"},
    {"a WRITE with immediate", IBV_WR_RDMA_WRITE_WITH_IMM, 8, "ib"},
    {"a SEND to an SRQ", IBV_WR_SEND, 8, "ib", true},
    {"a SEND on mlx5", IBV_WR_SEND, 8, "mlx5"},
};

static void connect_for(const struct arrival *arrival)
{
    check_ok(setenv("VERBATIM_DEVICE", arrival->device, true));
    initiator->with_channel = target->with_channel = true;
    start_pair();
    on (target) {
        struct ibv_srq_init_attr init = {.attr = {.max_wr = 16, .max_sge = 1}};

        end_open_device(target);
        if (arrival->has_srq)
            target->init.srq = keep_srq(ibv_create_srq(target->pd, &init));
    }
    connect_pair();
    on (target) {
        for (int i = 0; i < 16; i++)
            post_receive(target, 0, arrival->length);
    }
}

static void deliver(const struct arrival *arrival, unsigned flags)
{
    on (initiator) {
        prepare(initiator, arrival->opcode, arrival->length)->send_flags |= flags;
        complete(initiator, IBV_WC_SUCCESS);
    }
}

/* Returns whether that raised an event. */
static bool arm(struct end *end, bool solicited_only)
{
    check_ok(ibv_req_notify_cq(end->cq, solicited_only));

    bool has_event = is_readable(end->channel->fd, WATCH_MS);

    if (has_event)
        expect_cq_event(end);
    return has_event;
}

/* Later rounds take the short cut, and find the lane among those that are polled directly. */
static void a_waiting_completion_raises_an_event(void)
{
    connect_for(case_row());
    for (int round = 0; round < 4; round++) {
        deliver(case_row(), 0);
        on (target) {
            check(arm(target, false));
            expect_completion(target->cq, IBV_WC_SUCCESS);
        }
    }
    on (target)
        check(!arm(target, false));
}

static void solicited_only_looks_for_a_solicited_one(void)
{
    connect_for(case_row());
    for (int round = 0; round < 3; round++) {
        deliver(case_row(), 0);
        deliver(case_row(), IBV_SEND_SOLICITED);
        deliver(case_row(), 0);
        on (target) {
            check(arm(target, true));
            for (int i = 0; i < 3; i++)
                expect_completion(target->cq, IBV_WC_SUCCESS);
        }
    }
    deliver(case_row(), 0);
    on (target) {
        check(!arm(target, true));
        check(arm(target, false));
    }
}

static void a_failure_counts_as_solicited(void)
{
    connect_for(arrivals);
    on (target) {
        move_qp(target->qp, IBV_QPS_ERR);
        check(arm(target, true));
    }
}

static void a_waiting_send_completion_raises_an_event(void)
{
    connect_for(arrivals);
    on (initiator) {
        post_send(initiator, IBV_WR_RDMA_WRITE, 8);
        post_send(initiator, IBV_WR_RDMA_WRITE, 8);
        post_send(initiator, IBV_WR_RDMA_WRITE, 8);
        expect_completion(initiator->cq, IBV_WC_SUCCESS);
        check(!arm(initiator, true));
        check_ok(ibv_req_notify_cq(initiator->cq, false));
        expect_cq_event(initiator);
    }
}

/* perftest's -e takes an event, arms, and polls once. An event too many makes it fail. */
static void a_completion_raises_one_event_at_most(void)
{
    connect_for(case_row());
    on (target)
        check(!arm(target, false));
    for (int round = 0; round < 4; round++) {
        deliver(case_row(), 0);
        on (target) {
            expect_cq_event(target);
            check(!arm(target, false));
            expect_completion(target->cq, IBV_WC_SUCCESS);
        }
    }
}

static void polling_once_for_each_event_misses_nothing(void)
{
    connect_for(arrivals);
    on (target)
        check(!arm(target, false));
    for (int i = 0; i < 5; i++)
        deliver(arrivals, 0);
    on (target) {
        for (int i = 0; i < 5; i++) {
            expect_cq_event(target);
            check_ok(ibv_req_notify_cq(target->cq, false));
            expect_completion(target->cq, IBV_WC_SUCCESS);
        }
        check(!is_readable(target->channel->fd, WATCH_MS));
    }
}

/* UCX's loop, which does not poll between arming and sleeping. */
static void sleeping_right_after_arming_loses_no_wakeup(void)
{
    struct ibv_wc wc;

    initiator->with_channel = target->with_channel = true;
    start_pair();

    struct end *end = is_here(initiator) ? initiator : target;

    end->context = open_device();
    end->init.send_cq = create_cq(end->context, 4, NULL);
    connect_pair();
    for (int turn = 0; turn < 4000; turn++) {
        if (turn % 2 == (end == initiator)) {
            perform(end, IBV_WR_SEND, 8);
            continue;
        }
        post_receive(end, 0, 8);
        while (ibv_poll_cq(end->cq, 1, &wc) == 0) {
            check_ok(ibv_req_notify_cq(end->cq, false));
            expect_cq_event(end);
        }
        check_equal(wc.status, IBV_WC_SUCCESS);
    }
}

static void the_checker_raises_events_for_later_completions_only(void)
{
    check_ok(setenv("VERBATIM_CHECK", "1", true));
    connect_for(arrivals);
    deliver(arrivals, 0);
    on (target)
        check(!arm(target, false));
    deliver(arrivals, 0);
    on (target)
        expect_cq_event(target);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        PAIR_CASE_FOR_EACH(a_waiting_completion_raises_an_event, arrivals),
        PAIR_CASE_FOR_EACH(solicited_only_looks_for_a_solicited_one, arrivals),
        CASE(a_failure_counts_as_solicited),
        CASE(a_waiting_send_completion_raises_an_event),
        PAIR_CASE_FOR_EACH(a_completion_raises_one_event_at_most, arrivals),
        PAIR_CASE(polling_once_for_each_event_misses_nothing),
        CASE(sleeping_right_after_arming_loses_no_wakeup),
        CASE(the_checker_raises_events_for_later_completions_only),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
