/* Completion queues that are iterated over, keep time, or change their size. */
#include <endian.h>
#include <time.h>

#include "support/support.h"

static struct ibv_poll_cq_attr no_attributes;

static struct ibv_cq_ex *give_cq(struct end *end, uint64_t fields, uint32_t flags)
{
    struct ibv_cq_init_attr_ex init = {
        .cqe = (uint32_t)end->cq_size,
        .wc_flags = fields,
        .comp_mask = flags ? IBV_CQ_INIT_ATTR_MASK_FLAGS : 0,
        .flags = flags,
    };

    end->context = open_device();

    struct ibv_cq_ex *cq = ibv_create_cq_ex(end->context, &init);

    require_feature(cq, "such an extended CQ");
    end->cq = keep_cq(ibv_cq_ex_to_cq(cq));
    return cq;
}

static struct ibv_cq_ex *connect_with_cq(struct end *end, uint64_t fields, uint32_t flags)
{
    struct ibv_cq_ex *cq = NULL;

    start_pair();
    on (end)
        cq = give_cq(end, fields, flags);
    connect_pair();
    return cq;
}

static void start_polling(struct ibv_cq_ex *cq)
{
    int error;

    wait_until((error = ibv_start_poll(cq, &no_attributes)) != ENOENT);
    check_equal(error, 0);
}

static void fields_are_those_of_a_plain_completion(void)
{
    struct ibv_cq_ex *cq;

    initiator->init.qp_type = target->init.qp_type = IBV_QPT_UD;
    cq = connect_with_cq(target, IBV_WC_STANDARD_FLAGS, 0);
    on (target)
        post_receive(target, 0, KIB);
    on (initiator) {
        fill_pattern(initiator->buffer, 10, 1);
        perform(initiator, IBV_WR_SEND_WITH_IMM, 10);
    }
    on (target) {
        start_polling(cq);
        check_equal(cq->status, IBV_WC_SUCCESS);
        check_equal(cq->wr_id, target->last_id);
        check_equal(ibv_wc_read_opcode(cq), IBV_WC_RECV);
        check_equal(ibv_wc_read_byte_len(cq), GRH_SIZE + 10);
        check(ibv_wc_read_wc_flags(cq) & IBV_WC_WITH_IMM);
        check_equal(be32toh(ibv_wc_read_imm_data(cq)), IMMEDIATE);
        check_equal(ibv_wc_read_qp_num(cq), target->qp->qp_num);
        check_equal(ibv_wc_read_src_qp(cq), initiator->card.qp_num);
        check_equal(ibv_wc_read_slid(cq), initiator->card.lid);
        /* RoCE has the packet's type there. */
        if (initiator->card.lid)
            check_equal(ibv_wc_read_sl(cq), 0);
        check_equal(ibv_wc_read_dlid_path_bits(cq), 0);
        check_pattern(target->buffer + GRH_SIZE, 10, 1);
        ibv_end_poll(cq);
    }
}

static void send_three(void)
{
    on (target) {
        for (int i = 0; i < 3; i++)
            post_receive(target, 0, 8);
    }
    on (initiator) {
        for (int i = 0; i < 3; i++)
            perform(initiator, IBV_WR_SEND, 8);
    }
}

static const struct locking {
    const char *name;
    uint32_t flags;
} lockings[] = {{"locked", 0}, {"single-threaded", IBV_CREATE_CQ_ATTR_SINGLE_THREADED}};

static void running_dry_leaves_no_phantom(void)
{
    struct ibv_cq_ex *cq = connect_with_cq(target, 0, ((const struct locking *)case_row())->flags);

    for (int round = 0; round < 100; round++) {
        send_three();
        on (target) {
            check_equal(ibv_start_poll(cq, &no_attributes), 0);
            for (uint64_t id = target->last_id - 2; id <= target->last_id; id++) {
                check_equal(cq->wr_id, id);
                check_equal(ibv_next_poll(cq), id < target->last_id ? 0 : ENOENT);
            }
            ibv_end_poll(cq);
            check_equal(ibv_start_poll(cq, &no_attributes), ENOENT);
        }
    }
}

static void batch_that_ends_early_loses_nothing(void)
{
    struct ibv_cq_ex *cq = connect_with_cq(target, 0, 0);

    send_three();
    on (target) {
        start_polling(cq);
        ibv_end_poll(cq);
        expect_id(target->cq, IBV_WC_SUCCESS, target->last_id - 1);
        start_polling(cq);
        check_equal(cq->wr_id, target->last_id);
        ibv_end_poll(cq);
    }
}

/* Middleware reposts from inside its polling loop, to queues that feed the same CQ. */
static void posting_inside_a_batch_works(void)
{
    struct ibv_cq_ex *cq = connect_with_cq(initiator, 0, 0);

    on (initiator) {
        uint64_t id = post_send(initiator, IBV_WR_RDMA_WRITE, 8);

        for (int i = 0; i < 200; i++) {
            start_polling(cq);
            check_equal(cq->wr_id, id);
            check_equal(cq->status, i <= 100 ? IBV_WC_SUCCESS : IBV_WC_WR_FLUSH_ERR);
            if (i == 100)
                move_qp(initiator->qp, IBV_QPS_ERR);
            id = post_send(initiator, IBV_WR_RDMA_WRITE, 8);
            ibv_end_poll(cq);
        }
    }
}

/* The device's clock, and the wall's in nanoseconds. */
struct moment {
    uint64_t device;
    uint64_t wall;
};

static uint64_t nanoseconds(struct timespec time)
{
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

static struct moment read_clocks(struct ibv_context *context)
{
    struct ibv_values_ex values = {.comp_mask = IBV_VALUES_MASK_RAW_CLOCK};
    struct timespec wall;

    check_equal(ibv_query_rt_values_ex(context, &values), 0);
    clock_gettime(CLOCK_REALTIME, &wall);
    return (struct moment){nanoseconds(values.raw_clock), nanoseconds(wall)};
}

static const struct side {
    const char *name;
    bool is_target;
} sides[] = {{"send", false}, {"receive", true}};

static void timestamp_is_of_the_completion_not_the_poll(void)
{
    const uint64_t wall_slack = 5000000;
    struct end *end = ((const struct side *)case_row())->is_target ? target : initiator;
    struct ibv_cq_ex *cq = connect_with_cq(
        end, IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK,
        0);
    struct ibv_device_attr_ex attr;
    struct moment before = {0};

    on (end) {
        check_equal(ibv_query_device_ex(end->context, NULL, &attr), 0);
        check(attr.hca_core_clock != 0 && attr.completion_timestamp_mask != 0);
        before = read_clocks(end->context);
    }
    on (target)
        post_receive(target, 0, 8);
    on (initiator) {
        post_send(initiator, IBV_WR_SEND, 8);
        if (end == target)
            expect_completion(initiator->cq, IBV_WC_SUCCESS);
    }
    on (end) {
        struct moment after = read_clocks(end->context);

        start_polling(cq);
        /* Only a receive is known to have completed before the poll. */
        if (end == initiator)
            after = read_clocks(end->context);
        check(ibv_wc_read_completion_ts(cq) >= before.device);
        check(ibv_wc_read_completion_ts(cq) <= after.device);
        check(ibv_wc_read_completion_wallclock_ns(cq) >= before.wall - wall_slack);
        check(ibv_wc_read_completion_wallclock_ns(cq) <= after.wall + wall_slack);
        ibv_end_poll(cq);
    }
}

static void unknown_fields_are_refused(void)
{
    struct ibv_cq_init_attr_ex init = {.cqe = 1, .wc_flags = UINT64_C(1) << 40};

    check(!ibv_create_cq_ex(open_device(), &init));
}

static void overrun_can_be_ignored(void)
{
    initiator->cq_size = 3;
    connect_with_cq(initiator, 0, IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN);
    on (initiator) {
        for (int i = 0; i < 20; i++)
            post_send(initiator, IBV_WR_RDMA_WRITE, 8);
        expect_no_async_event(initiator->context);
        check_equal(qp_state(initiator->qp), IBV_QPS_RTS);
    }
}

static void resizing_keeps_what_is_queued(void)
{
    uint64_t first = target->last_id + 1;

    target->cq_size = 3;
    connect_pair();
    send_three();
    on (target) {
        check_equal(ibv_resize_cq(target->cq, 1), EINVAL);
        check_equal(ibv_resize_cq(target->cq, 0), EINVAL);
        check_equal(ibv_resize_cq(target->cq, query_device(target->context).max_cqe + 1), EINVAL);
        check_equal(ibv_resize_cq(target->cq, 100), 0);
        check(target->cq->cqe >= 100);
    }
    for (int i = 1; i < 20; i++)
        send_three();
    on (target) {
        for (uint64_t id = first; id <= target->last_id; id++)
            expect_id(target->cq, IBV_WC_SUCCESS, id);
        check_equal(ibv_resize_cq(target->cq, 3), 0);
        expect_no_async_event(target->context);
    }
    check_transfer(IBV_WR_SEND, 8);
}

static void resizing_under_traffic_loses_nothing(void)
{
    struct peer peer = spawn(traffic_partner);
    struct traffic flow = new_traffic(default_end());
    struct traffic *flows[] = {&flow};

    end_connect(&flow.end, peer);
    traffic_start(&flow);
    for (int i = 0; i < 200; i++) {
        check_equal(ibv_resize_cq(flow.end.cq, i % 2 ? 8 : 1000), 0);
        traffic_advance(flows, 1, 3);
    }
    meet(peer);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        PAIR_CASE(fields_are_those_of_a_plain_completion),
        PAIR_CASE_FOR_EACH(running_dry_leaves_no_phantom, lockings),
        PAIR_CASE(batch_that_ends_early_loses_nothing),
        PAIR_CASE(posting_inside_a_batch_works),
        PAIR_CASE_FOR_EACH(timestamp_is_of_the_completion_not_the_poll, sides),
        CASE(unknown_fields_are_refused),
        CASE(overrun_can_be_ignored),
        PAIR_CASE(resizing_keeps_what_is_queued),
        CASE(resizing_under_traffic_loses_nothing),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
