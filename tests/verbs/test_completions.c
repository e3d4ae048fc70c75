/* Completion queues, their channels, and overruns. */
#include "support/support.h"

static void poll_takes_no_more_than_asked(void)
{
    connect_pair();
    on (initiator) {
        struct ibv_wc wcs[4] = {[3].wr_id = 777};
        uint64_t done = 0;

        check_equal(ibv_poll_cq(initiator->cq, 3, wcs), 0);
        for (int i = 0; i < 10; i++)
            post_send(initiator, IBV_WR_RDMA_WRITE, 8);
        check_equal(ibv_poll_cq(initiator->cq, 0, wcs), 0);
        for (uint64_t start = now_ms(); done < 10; keep_waiting(start, "ten completions")) {
            int count = ibv_poll_cq(initiator->cq, 3, wcs);

            check(count >= 0 && count <= 3);
            for (int i = 0; i < count; i++)
                check_equal(wcs[i].wr_id, ++done);
        }
        check_equal(wcs[3].wr_id, 777);
    }
}

static void each_queue_has_its_own_cq(void)
{
    start_pair();
    on (target) {
        target->context = open_device();
        target->init.recv_cq = create_cq(target->context, 16, NULL);
    }
    connect_pair();
    on (target)
        post_receive(target, 0, 8);
    on (initiator)
        perform(initiator, IBV_WR_SEND, 8);
    on (target) {
        perform(target, IBV_WR_RDMA_WRITE, 8);
        expect_no_completion(target->init.send_cq);
        check_equal(expect_completion(target->init.recv_cq, IBV_WC_SUCCESS).opcode, IBV_WC_RECV);
    }
}

static void connect_with_channels(void)
{
    initiator->with_channel = target->with_channel = true;
    connect_pair();
    on (target) {
        for (int i = 0; i < 8; i++)
            post_receive(target, 0, 64);
    }
}

static void arm(struct end *end, bool solicited_only)
{
    check_equal(ibv_req_notify_cq(end->cq, solicited_only), 0);
}

static bool has_event(const struct end *end)
{
    return is_readable(end->channel->fd, WATCH_MS);
}

static void send_with(enum ibv_wr_opcode opcode, unsigned flags)
{
    on (initiator) {
        prepare(initiator, opcode, 8)->send_flags |= flags;
        complete(initiator, IBV_WC_SUCCESS);
    }
}

static void arming_gives_one_event(void)
{
    connect_with_channels();
    send_with(IBV_WR_SEND, 0);
    on (target) {
        check(!has_event(target));
        expect_completion(target->cq, IBV_WC_SUCCESS);
        arm(target, false);
        arm(target, false);
        check(!has_event(target));
    }
    send_with(IBV_WR_SEND, 0);
    on (target)
        expect_cq_event(target);
    send_with(IBV_WR_SEND, 0);
    on (target)
        check(!has_event(target));
}

static void send_completions_give_events(void)
{
    enum ibv_wr_opcode opcode = ((const struct operation *)case_row())->opcode;
    struct ibv_wc wc;

    connect_with_channels();
    on (initiator) {
        arm(initiator, false);
        post_send(initiator, opcode, 8);
        expect_cq_event(initiator);
        /* The completion is there by the time of its event. */
        check_equal(ibv_poll_cq(initiator->cq, 1, &wc), 1);
    }
}

static const struct operation messages[] = {
    {"SEND", IBV_WR_SEND},
    {"WRITE with immediate", IBV_WR_RDMA_WRITE_WITH_IMM},
};

static void solicited_only_waits_for_a_solicited_message(void)
{
    enum ibv_wr_opcode opcode = ((const struct operation *)case_row())->opcode;

    connect_with_channels();
    on (initiator)
        arm(initiator, true);
    on (target)
        arm(target, true);
    send_with(opcode, 0);
    on (target)
        check(!has_event(target));
    send_with(opcode, IBV_SEND_SOLICITED);
    on (target)
        expect_cq_event(target);
    on (initiator)
        check(!has_event(initiator));
}

static void errors_count_as_solicited(void)
{
    connect_with_channels();
    on (target)
        arm(target, true);
    on (initiator) {
        arm(initiator, true);
        post_send(initiator, IBV_WR_SEND, 65);
        expect_cq_event(initiator);
    }
    on (target)
        expect_cq_event(target);
}

static void arming_for_everything_outranks_solicited_only(void)
{
    connect_with_channels();
    for (int first = 0; first < 2; first++) {
        on (target) {
            arm(target, first);
            arm(target, !first);
        }
        send_with(IBV_WR_SEND, 0);
        on (target) {
            expect_cq_event(target);
            expect_completion(target->cq, IBV_WC_SUCCESS);
        }
    }
}

static void empty_channel_does_not_block_when_told_not_to(void)
{
    struct ibv_comp_channel *channel = create_channel(open_device());
    struct ibv_cq *cq;
    void *cq_context;

    set_nonblocking(channel->fd);
    check_equal(ibv_get_cq_event(channel, &cq, &cq_context), -1);
    check_equal(errno, EAGAIN);
}

static void one_channel_serves_several_cqs(void)
{
    struct end ends[2] = {default_end(), default_end()};
    struct ibv_context *context = open_device();
    struct ibv_comp_channel *channel = create_channel(context);

    for (size_t i = 0; i < 2; i++) {
        ends[i].context = context;
        ends[i].channel = channel;
        ends[i].cq = keep_cq(ibv_create_cq(context, 16, &ends[i], channel, 0));
        check(ends[i].cq->cq_context == &ends[i] && ends[i].cq->channel == channel);
        arm(&ends[i], false);
    }
    connect_ends(&ends[0], &ends[1]);
    perform(&ends[1], IBV_WR_RDMA_WRITE, 8);
    check(is_readable(channel->fd, PATIENCE_MS));
    perform(&ends[0], IBV_WR_RDMA_WRITE, 8);
    expect_cq_event(&ends[1]);
    expect_cq_event(&ends[0]);
    check(!has_event(&ends[0]));
}

/* The usual loop: poll, arm, poll again, sleep. */
static void sleep_until_message(struct end *end)
{
    struct ibv_wc wc;

    for (bool armed = false; ibv_poll_cq(end->cq, 1, &wc) == 0; armed = !armed) {
        if (armed)
            expect_cq_event(end);
        else
            arm(end, false);
    }
    check_equal(wc.status, IBV_WC_SUCCESS);
    post_receive(end, 0, 64);
}

static void no_wakeup_is_lost(void)
{
    struct end *end;

    initiator->with_channel = target->with_channel = true;
    start_pair();
    end = is_here(initiator) ? initiator : target;
    end->context = open_device();
    end->init.send_cq = create_cq(end->context, 4, NULL);
    connect_pair();
    post_receive(end, 0, 64);
    for (int turn = 0; turn < 4000; turn++) {
        if (turn % 2 == (end == initiator))
            perform(end, IBV_WR_SEND, 8);
        else
            sleep_until_message(end);
    }
}

static void expect_overrun(struct end *end)
{
    check(expect_async_event(end->context, IBV_EVENT_CQ_ERR).element.cq == end->cq);
    expect_explanation("overr|overflow", decimal(end->cq->cqe), hex(end->qp->qp_num));
}

static void send_completions_overrun_a_cq(void)
{
    initiator->cq_size = 7;
    connect_pair();
    on (initiator) {
        for (int i = 0; i < initiator->cq->cqe; i++)
            post_send(initiator, IBV_WR_RDMA_WRITE, 8);
        expect_no_async_event(initiator->context);
        post_send(initiator, IBV_WR_RDMA_WRITE, 8);
        expect_overrun(initiator);
    }
}

static void receive_completions_overrun_a_cq(void)
{
    int size = 0;

    target->cq_size = 7;
    connect_pair();
    on (target) {
        size = target->cq->cqe;
        for (int i = 0; i <= size; i++)
            post_receive(target, 0, 8);
    }
    share(target, &size, sizeof(size));
    for (int i = 0; i < size; i++)
        send_with(IBV_WR_SEND, 0);
    on (target)
        expect_no_async_event(target->context);
    on (initiator)
        post_send(initiator, IBV_WR_SEND, 8);
    on (target)
        expect_overrun(target);
}

/* Neither QP could overrun it alone. */
static void overrun_by_several_qps_shows_by_the_next_poll(void)
{
    struct end senders[2] = {default_end(), default_end()};
    struct end receivers[2] = {default_end()};

    receivers[0].cq_size = 7;
    connect_ends(&senders[0], &receivers[0]);
    receivers[1] = end_beside(&receivers[0]);
    connect_ends(&senders[1], &receivers[1]);
    for (int i = 0; i <= receivers[0].cq->cqe; i++)
        post_receive(&receivers[i % 2], 0, 8);
    for (int i = 0; i <= receivers[0].cq->cqe; i++)
        post_send(&senders[i % 2], IBV_WR_SEND, 8);
    for (int i = 0; i <= receivers[0].cq->cqe; i++)
        next_completion(senders[i % 2].cq);
    ibv_poll_cq(receivers[0].cq, 1, &(struct ibv_wc){0});
    expect_overrun(&receivers[0]);
    expect_explanation(hex(receivers[0].qp->qp_num), hex(receivers[1].qp->qp_num));
}

static void event_outlives_its_sender(void)
{
    connect_with_channels();
    on (initiator) {
        post_receive(initiator, 0, 8);
        arm(initiator, false);
    }
    on (target)
        perform(target, IBV_WR_SEND, 8);
    on (initiator) {
        kill_target();
        expect_cq_event(initiator);
        expect_completion(initiator->cq, IBV_WC_SUCCESS);
    }
}

static void flushes_give_events(void)
{
    connect_with_channels();
    on (target) {
        arm(target, true);
        move_qp(target->qp, IBV_QPS_ERR);
        expect_cq_event(target);
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        PAIR_CASE(poll_takes_no_more_than_asked),
        PAIR_CASE(each_queue_has_its_own_cq),
        PAIR_CASE(arming_gives_one_event),
        CASE_FOR_EACH(send_completions_give_events, rc_operations),
        PAIR_CASE_FOR_EACH(solicited_only_waits_for_a_solicited_message, messages),
        PAIR_CASE(errors_count_as_solicited),
        PAIR_CASE(arming_for_everything_outranks_solicited_only),
        CASE(empty_channel_does_not_block_when_told_not_to),
        CASE(one_channel_serves_several_cqs),
        CASE(no_wakeup_is_lost),
        PAIR_CASE(send_completions_overrun_a_cq),
        PAIR_CASE(receive_completions_overrun_a_cq),
        CASE(overrun_by_several_qps_shows_by_the_next_poll),
        CASE(event_outlives_its_sender),
        CASE(flushes_give_events),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
