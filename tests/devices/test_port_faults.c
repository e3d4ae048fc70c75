/* Faults with device= and port= strike there, and nowhere else. */
#include "devices/fixture.h"
#include "faults/fixture.h"

struct connection {
    struct end near;
    struct end far;
};

static void connect_between(struct connection *connection, struct place near, struct place far)
{
    *connection = (struct connection){default_end(), default_end()};
    connection->near.attr.timeout = connection->far.attr.timeout = 8;
    connect_at(&connection->near, near, &connection->far, far);
}

static void one_port_goes_down_and_only_its_device_hears(void)
{
    struct connection on_it;
    struct connection beside_it;

    connect_between(&on_it, (struct place){0, 1}, (struct place){1, 2});
    connect_between(&beside_it, (struct place){2, 2}, (struct place){1, 1});

    struct verbatim_fault *fault = add_fault("port:device=1,port=2:down");

    check_equal(expect_async_event(on_it.far.context, IBV_EVENT_PORT_ERR).element.port_num, 2);
    check_equal(expect_async_event(beside_it.far.context, IBV_EVENT_PORT_ERR).element.port_num, 2);
    expect_no_async_event(on_it.near.context);
    expect_no_async_event(beside_it.near.context);
    check_equal(query_port_at(on_it.far.context, 2).state, IBV_PORT_DOWN);
    check_equal(query_port_at(on_it.far.context, 1).state, IBV_PORT_ACTIVE);
    check_equal(port_number_in((struct place){1, 2}, "state"), IBV_PORT_DOWN);
    check_equal(port_number_in((struct place){2, 2}, "state"), IBV_PORT_ACTIVE);

    prepare(&on_it.near, IBV_WR_RDMA_WRITE, 8);
    complete(&on_it.near, IBV_WC_RETRY_EXC_ERR);
    perform(&beside_it.near, IBV_WR_RDMA_WRITE, 8);
    perform(&beside_it.far, IBV_WR_RDMA_WRITE, 8);
    dispose(fault);
    check_equal(expect_async_event(on_it.far.context, IBV_EVENT_PORT_ACTIVE).element.port_num, 2);
    expect_no_async_event(on_it.near.context);
}

static void a_fault_without_a_device_concerns_them_all(void)
{
    struct ibv_context *contexts[DEVICE_COUNT];

    for (int index = 0; index < DEVICE_COUNT; index++)
        contexts[index] = open_device_at(index);
    add_fault("port:port=2:GID_CHANGE");
    for (int index = 0; index < DEVICE_COUNT; index++) {
        check_equal(expect_async_event(contexts[index], IBV_EVENT_GID_CHANGE).element.port_num, 2);
        expect_no_async_event(contexts[index]);
    }
}

static void a_lost_device_fails_only_its_own_calls(void)
{
    struct connection lost;
    struct connection spared;

    connect_between(&lost, (struct place){1, 1}, (struct place){1, 2});
    connect_between(&spared, (struct place){0, 1}, (struct place){2, 1});
    add_fault("device:device=1:fatal");
    expect_async_event(lost.near.context, IBV_EVENT_DEVICE_FATAL);
    expect_state(lost.far.qp, IBV_QPS_ERR);
    check_refused(ibv_alloc_pd(lost.near.context), EIO);
    check_refused(ibv_reg_mr(lost.near.pd, lost.near.buffer, 8, 0), EIO);
    check_refused(ibv_create_cq(lost.near.context, 1, NULL, NULL, 0), EIO);
    check_refused(ibv_open_device(lost.near.context->device), EIO);

    expect_no_async_event(spared.near.context);
    perform(&spared.near, IBV_WR_RDMA_WRITE, 8);
    connect_between(&spared, (struct place){2, 2}, (struct place){0, 2});
    perform(&spared.near, IBV_WR_RDMA_WRITE, 8);
}

static void only_requests_on_the_device_are_counted(void)
{
    struct connection both;

    connect_between(&both, (struct place){0, 1}, (struct place){2, 1});
    add_fault("write:nth=2,device=2:LOC_PROT_ERR");
    for (int round = 0; round < 3; round++)
        perform(&both.near, IBV_WR_RDMA_WRITE, 8);
    perform(&both.far, IBV_WR_RDMA_WRITE, 8);
    prepare(&both.far, IBV_WR_RDMA_WRITE, 8);
    complete(&both.far, IBV_WC_LOC_PROT_ERR);
}

static void only_receives_on_the_port_fail(void)
{
    struct connection both;

    connect_between(&both, (struct place){1, 1}, (struct place){1, 2});
    add_fault("recv:port=2:LOC_LEN_ERR");
    post_receive(&both.near, 0, 8);
    perform(&both.far, IBV_WR_SEND, 8);
    expect_completion(both.near.cq, IBV_WC_SUCCESS);
    post_receive(&both.far, 0, 8);
    post_send(&both.near, IBV_WR_SEND, 8);
    expect_completion(both.far.cq, IBV_WC_LOC_LEN_ERR);
}

static void only_queue_pairs_on_the_device_break(void)
{
    struct connection both;

    connect_between(&both, (struct place){0, 1}, (struct place){2, 2});
    add_fault("qp:device=2:fatal");
    expect_async_event(both.far.context, IBV_EVENT_QP_FATAL);
    check_equal(qp_state(both.far.qp), IBV_QPS_ERR);
    check_equal(qp_state(both.near.qp), IBV_QPS_RTS);
}

static void only_calls_on_the_device_fail(void)
{
    add_fault("ibv_alloc_pd:device=1:ENOMEM");
    create_pd(open_device_at(0));
    check_refused(ibv_alloc_pd(open_device_at(1)), ENOMEM);
    create_pd(open_device_at(2));
}

static void a_device_that_is_not_there_is_refused(void)
{
    check_equal(verbatim_fault_add("port:device=3:down", NULL), EINVAL);
    expect_explanation("port:device=3:down", "3 devices", "count from 0");
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(one_port_goes_down_and_only_its_device_hears),
        CASE(a_fault_without_a_device_concerns_them_all),
        CASE(a_lost_device_fails_only_its_own_calls),
        CASE(only_requests_on_the_device_are_counted),
        CASE(only_receives_on_the_port_fail),
        CASE(only_queue_pairs_on_the_device_break),
        CASE(only_calls_on_the_device_fail),
        CASE(a_device_that_is_not_there_is_refused),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
