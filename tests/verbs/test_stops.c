/* A peer that is stopped, as under a debugger, delays only its own queue pairs. */
#include "support/support.h"

#define ACK_1_MS 8

static const struct history {
    const char *name;
    bool used_before;
} histories[] = {{"after other traffic", true}, {"as the first traffic", false}};

static void one_sided_operations_need_no_running_target(void)
{
    const size_t size = target->size;

    if (is_verbatim() && (!is_route_auto() || is_between_hosts()))
        skip_case("only the mapped route carries all three without the target");
    connect_pair();
    if (((const struct history *)case_row())->used_before)
        check_transfer(IBV_WR_SEND, 8);
    on (target)
        fill_pattern(target->buffer, size, 1);
    on (initiator) {
        stop_child(target_process());
        perform(initiator, IBV_WR_RDMA_READ, size);
        check_pattern(initiator->buffer, size, 1);
        fill_pattern(initiator->buffer, size, 2);
        *(uint64_t *)initiator->buffer = 40;
        perform(initiator, IBV_WR_RDMA_WRITE, size);
        *(uint64_t *)initiator->buffer = 0;
        prepare(initiator, IBV_WR_ATOMIC_FETCH_AND_ADD, 8)->wr.atomic.compare_add = 2;
        complete(initiator, IBV_WC_SUCCESS);
        check_equal(*(uint64_t *)initiator->buffer, 40);
        resume_child(target_process());
    }
    on (target) {
        check_equal(*(uint64_t *)target->buffer, 42);
        check_pattern_from(target->buffer + 8, size - 8, 2, 8);
    }
}

/* An adapter would go on answering for it. */
static void stopped_target_does_not_time_out(void)
{
    enum ibv_wr_opcode opcode = ((const struct operation *)case_row())->opcode;

    require_frames("a process that is stopped answers nothing");
    initiator->attr.timeout = ACK_1_MS;
    initiator->attr.retry_cnt = 1;
    connect_pair();
    on (target)
        post_receive(target, 0, 8);
    on (initiator) {
        stop_child(target_process());
        post_send(initiator, opcode, 8);
        expect_no_async_event(initiator->context);
        resume_child(target_process());
        expect_completion(initiator->cq, IBV_WC_SUCCESS);
    }
}

static void own_objects_can_go_while_a_request_waits(void)
{
    initiator->size = target->size = 4 * MIB;
    connect_pair();
    check_transfer(IBV_WR_SEND, 8);
    on (initiator) {
        stop_child(target_process());
        post_send(initiator, IBV_WR_RDMA_WRITE, 4 * MIB);
        post_send(initiator, IBV_WR_RDMA_READ, 4 * MIB);
        dispose(initiator->qp);
        dispose(initiator->mr);
        dispose(initiator->cq);
        fill_pattern(initiator->buffer, 4 * MIB, 1);
        resume_child(target_process());
        expect_no_async_event(initiator->context);
    }
    on (target)
        check_zeros(target->buffer, 4 * MIB);
    on (initiator)
        check_pattern(initiator->buffer, 4 * MIB, 1);
}

static void random_stops_delay_nobody_else(void)
{
    uint64_t rounds = number_from_environment("TEST_ROUNDS", is_sanitized() ? 100 : 1000);
    uint64_t random = number_from_environment("TEST_SEED", 1);
    struct peer victim = spawn(traffic_partner);
    struct peer feeder = spawn(traffic_partner);
    struct traffic steady = new_traffic(default_end());

    end_connect(&steady.end, feeder);

    struct traffic fitful = new_traffic(end_beside(&steady.end));
    struct traffic *steady_first[] = {&steady, &fitful};
    struct traffic *fitful_first[] = {&fitful, &steady};
    void *spare = allocate_pages(4 * page_size());

    end_connect(&fitful.end, victim);
    traffic_start(&steady);
    traffic_start(&fitful);
    for (uint64_t round = 0; round < rounds; round++) {
        case_set_deadline(60);
        traffic_advance(fitful_first, 2, 1 + random_below(&random, 4));
        stop_child(victim);
        traffic_advance(steady_first, 2, 6);
        if (round % 16 == 0)
            dispose(register_memory(steady.end.pd, spare, 4 * page_size(), FULL_ACCESS));
        resume_child(victim);
    }
    traffic_check_guard(&steady);
    traffic_check_guard(&fitful);
    meet(victim);
    meet(feeder);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(one_sided_operations_need_no_running_target, histories),
        CASE_FOR_EACH(stopped_target_does_not_time_out, rc_operations),
        CASE(own_objects_can_go_while_a_request_waits),
        CASE(random_stops_delay_nobody_else),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
