/* SQD and SQE: the states in which a queue pair receives but does not send. */
#include "support/support.h"

static void drain(struct end *end)
{
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1};

    check_equal(ibv_modify_qp(end->qp, &attr, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY), 0);
}

static void expect_drained(struct end *end)
{
    check(expect_async_event(end->context, IBV_EVENT_SQ_DRAINED).element.qp == end->qp);
}

static bool is_draining(struct end *end)
{
    struct ibv_qp_init_attr init;
    struct ibv_qp_attr attr;

    check_equal(ibv_query_qp(end->qp, &attr, IBV_QP_STATE, &init), 0);
    check_equal(attr.qp_state, IBV_QPS_SQD);
    return attr.sq_draining;
}

static void requests_posted_in_sqd_wait_for_rts(void)
{
    connect_pair();
    on (initiator) {
        drain(initiator);
        expect_drained(initiator);
        check(!is_draining(initiator));
        fill_pattern(initiator->buffer, 100, 1);
        post_send(initiator, IBV_WR_RDMA_WRITE, 100);
        expect_no_completion(initiator->cq);
    }
    on (target)
        check_zeros(target->buffer, 100);
    on (initiator) {
        move_qp(initiator->qp, IBV_QPS_RTS);
        expect_id(initiator->cq, IBV_WC_SUCCESS, initiator->last_id);
    }
    on (target)
        check_pattern(target->buffer, 100, 1);
}

static void drained_comes_after_the_request_under_way(void)
{
    connect_pair();
    on (initiator) {
        post_send(initiator, IBV_WR_SEND, 8);
        expect_no_completion(initiator->cq);
        drain(initiator);
        post_send(initiator, IBV_WR_RDMA_WRITE, 8);
        expect_no_async_event(initiator->context);
        check(is_draining(initiator));
    }
    on (target)
        post_receive(target, 0, 8);
    on (initiator) {
        expect_drained(initiator);
        expect_id(initiator->cq, IBV_WC_SUCCESS, 1);
        expect_no_completion(initiator->cq);
        move_qp(initiator->qp, IBV_QPS_ERR);
        expect_id(initiator->cq, IBV_WC_WR_FLUSH_ERR, 2);
    }
}

static void sqd_responds_and_is_silent_unless_asked(void)
{
    connect_pair();
    on (target)
        move_qp(target->qp, IBV_QPS_SQD);
    for (size_t i = 0; i < COUNT_OF(rc_operations); i++)
        check_transfer(rc_operations[i].opcode, 8);
    on (target)
        expect_no_async_event(target->context);
}

static const struct service {
    const char *name;
    enum ibv_qp_type type;
} services[] = {{"UC", IBV_QPT_UC}, {"UD", IBV_QPT_UD}};

static void check_message(struct end *from, struct end *to)
{
    on (from)
        perform(from, IBV_WR_SEND, 8);
    on (to)
        check_equal(expect_completion(to->cq, IBV_WC_SUCCESS).opcode, IBV_WC_RECV);
}

static void failed_unreliable_send_stops_only_the_send_queue(void)
{
    initiator->init.qp_type = target->init.qp_type = ((const struct service *)case_row())->type;
    connect_pair();
    on (target)
        post_receive(target, 0, KIB);
    on (initiator) {
        post_receive(initiator, 0, KIB);
        prepare(initiator, IBV_WR_SEND, 8)->sg_list[0].addr--;
        complete(initiator, IBV_WC_LOC_PROT_ERR);
        check_equal(qp_state(initiator->qp), IBV_QPS_SQE);
        prepare(initiator, IBV_WR_SEND, 8);
        complete(initiator, IBV_WC_WR_FLUSH_ERR);
    }
    check_message(target, initiator);
    on (initiator)
        move_qp(initiator->qp, IBV_QPS_RTS);
    check_message(initiator, target);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        PAIR_CASE(requests_posted_in_sqd_wait_for_rts),
        PAIR_CASE(drained_comes_after_the_request_under_way),
        PAIR_CASE(sqd_responds_and_is_silent_unless_asked),
        PAIR_CASE_FOR_EACH(failed_unreliable_send_stops_only_the_send_queue, services),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
