/* Faults of the port, the device, its queues and the connection manager. */
#include "cm/fixture.h"
#include "faults/fixture.h"

static void an_outage_within_the_retries_loses_nothing(void)
{
    initiator->attr.timeout = 14; /* 67 ms, seven times */
    connect_pair();
    on (initiator) {
        uint64_t start = now_ms();

        add_fault("port:nth=2,for=40ms:down");
        perform(initiator, IBV_WR_RDMA_WRITE, 8);
        expect_no_async_event(initiator->context);
        fill_pattern(initiator->buffer, 8, 1);
        perform(initiator, IBV_WR_RDMA_WRITE, 8);
        check(now_ms() - start >= 40);
        check_equal(expect_async_event(initiator->context, IBV_EVENT_PORT_ERR).element.port_num,
                    PORT);
        expect_async_event(initiator->context, IBV_EVENT_PORT_ACTIVE);
    }
    on (target)
        check_pattern(target->buffer, 8, 1);
}

static void a_port_that_is_down_passes_nothing_either_way(void)
{
    struct verbatim_fault *fault = NULL;

    initiator->attr.timeout = target->attr.timeout = 8;
    connect_pair();
    on (initiator)
        perform(initiator, IBV_WR_RDMA_WRITE, 8);
    on (target) {
        fault = add_fault("port:after=5ms:down");
        expect_async_event(target->context, IBV_EVENT_PORT_ERR);
        check_equal(query_port(target->context).state, IBV_PORT_DOWN);
        check(strcmp(port_file("state"), "1: DOWN\n") == 0);
    }
    on (initiator) {
        fill_pattern(initiator->buffer, 8, 1);
        prepare(initiator, IBV_WR_RDMA_WRITE, 8);
        complete(initiator, IBV_WC_RETRY_EXC_ERR);
        expect_explanation("port", hex(target->card.qp_num), "is down");
    }
    on (target) {
        check_zeros(target->buffer, 8);
        prepare(target, IBV_WR_RDMA_READ, 8);
        complete(target, IBV_WC_RETRY_EXC_ERR);
        dispose(fault);
        expect_async_event(target->context, IBV_EVENT_PORT_ACTIVE);
        check_equal(query_port(target->context).state, IBV_PORT_ACTIVE);
    }
    reconnect_pair();
    on (initiator)
        perform(initiator, IBV_WR_RDMA_WRITE, 8);
}

static const struct port_event {
    const char *name;
    enum ibv_event_type type;
} port_events[] = {
    {"LID_CHANGE", IBV_EVENT_LID_CHANGE},
    {"GID_CHANGE", IBV_EVENT_GID_CHANGE},
    {"PKEY_CHANGE", IBV_EVENT_PKEY_CHANGE},
    {"SM_CHANGE", IBV_EVENT_SM_CHANGE},
    {"CLIENT_REREGISTER", IBV_EVENT_CLIENT_REREGISTER},
};

static void every_context_hears_of_the_port(void)
{
    const struct port_event *row = case_row();
    struct ibv_context *one = open_device();
    struct ibv_context *other = open_device();

    check_equal(verbatim_fault_fired(add_fault("port:now:%s", row->name)), 1);
    expect_async_event(one, row->type);
    expect_async_event(other, row->type);
}

static void a_dead_device_flushes_and_can_only_be_given_back(void)
{
    connect_pair();
    on (initiator) {
        uint64_t receive = post_receive(initiator, 0, 8);

        add_fault("device:nth=2:fatal");
        perform(initiator, IBV_WR_RDMA_WRITE, 8);
        post_send(initiator, IBV_WR_RDMA_WRITE, 8);
        expect_id(initiator->cq, IBV_WC_WR_FLUSH_ERR, receive);
        expect_completion(initiator->cq, IBV_WC_WR_FLUSH_ERR);
        expect_async_event(initiator->context, IBV_EVENT_DEVICE_FATAL);
        check_refused(ibv_alloc_pd(initiator->context), EIO);
        move_qp(initiator->qp, IBV_QPS_RESET);
        initiator->attr.qp_state = IBV_QPS_INIT;
        check_equal(
            ibv_modify_qp(initiator->qp, &initiator->attr, required_mask(IBV_QPT_RC, IBV_QPS_INIT)),
            EIO);
    }
}

static void a_queue_pair_dies_alone(void)
{
    struct end others[2] = {default_end(), default_end()};

    connect_ends(initiator, target);
    connect_ends(&others[0], &others[1]);
    add_fault("qp:nth=1:fatal");
    prepare(initiator, IBV_WR_RDMA_WRITE, 8);
    complete(initiator, IBV_WC_WR_FLUSH_ERR);
    check(expect_async_event(initiator->context, IBV_EVENT_QP_FATAL).element.qp == initiator->qp);
    perform(&others[0], IBV_WR_RDMA_WRITE, 8);
    add_fault("qp:now:fatal");
    expect_async_event(others[1].context, IBV_EVENT_QP_FATAL);
    expect_no_async_event(initiator->context);
}

static void a_fault_comes_between_two_of_a_list(void)
{
    struct ibv_send_wr list[3];
    struct ibv_send_wr *bad;

    connect_ends(initiator, target);
    for (size_t i = 0; i < COUNT_OF(list); i++) {
        list[i] = *prepare(initiator, IBV_WR_LOCAL_INV, 0);
        list[i].next = i + 1 < COUNT_OF(list) ? &list[i + 1] : NULL;
    }
    add_fault("qp:nth=3:fatal");
    add_fault("invalidate:nth=1:GENERAL_ERR");
    check_equal(ibv_post_send(initiator->qp, list, &bad), 0);
    expect_completion(initiator->cq, IBV_WC_GENERAL_ERR);
}

static void await_outage(struct peer parent)
{
    struct end end = default_end();

    end.context = initiator->context;
    end_open(&end);
    expect_async_event(end.context, IBV_EVENT_PORT_ERR);
}

static void a_child_that_keeps_its_context_has_its_own_clock(void)
{
    initiator->context = open_device();
    add_fault("port:after=20ms:down");
    join_child(spawn(await_outage));
}

static void a_cq_takes_its_queue_pairs_with_it(void)
{
    struct ibv_wc wc;

    connect_ends(initiator, target);
    add_fault("cq:nth=1:fatal");
    post_send(initiator, IBV_WR_RDMA_WRITE, 8);
    check(expect_async_event(initiator->context, IBV_EVENT_CQ_ERR).element.cq == initiator->cq);
    expect_async_event(initiator->context, IBV_EVENT_QP_FATAL);
    check(ibv_poll_cq(initiator->cq, 1, &wc) < 0);
    expect_state(target->qp, IBV_QPS_RTS);
}

static void an_srq_takes_its_queue_pairs_with_it(void)
{
    end_open_device(target);
    target->init.srq =
        keep_srq(ibv_create_srq(target->pd, &(struct ibv_srq_init_attr){.attr = {4, 1}}));
    connect_ends(initiator, target);
    add_fault("srq:now:fatal");
    check(expect_async_event(target->context, IBV_EVENT_SRQ_ERR).element.srq == target->init.srq);
    expect_async_event(target->context, IBV_EVENT_QP_FATAL);
    expect_async_event(target->context, IBV_EVENT_QP_LAST_WQE_REACHED);
    expect_state(initiator->qp, IBV_QPS_RTS);
}

static void resolving_fails_and_can_be_tried_again(void)
{
    struct rdma_event_channel *channel = create_event_channel();
    struct rdma_cm_id *id = create_id(channel, RDMA_PS_TCP);
    struct verbatim_fault *outage = add_fault("port:now:down");

    check_ok(rdma_resolve_addr(id, NULL, at (LOOPBACK, 9), 1000));
    expect_failure(channel, ADDR_ERROR, -ENETDOWN);
    dispose(outage);
    add_fault("cm:nth=1:ADDR_ERROR");
    add_fault("cm:nth=1:ROUTE_ERROR");
    check_ok(rdma_resolve_addr(id, NULL, at (LOOPBACK, 9), 1000));
    expect_failure(channel, ADDR_ERROR, -ETIMEDOUT);
    check_ok(rdma_resolve_addr(id, NULL, at (LOOPBACK, 9), 1000));
    expect_event(channel, ADDR_RESOLVED);
    check_ok(rdma_resolve_route(id, 1000));
    expect_failure(channel, ROUTE_ERROR, -ETIMEDOUT);
    check_ok(rdma_resolve_route(id, 1000));
    expect_event(channel, ROUTE_RESOLVED);
}

static const struct refusal {
    const char *name;
    enum rdma_cm_event_type type;
    int status;
} refusals[] = {
    {"REJECTED", RDMA_CM_EVENT_REJECTED, REJECT_BY_CONSUMER},
    {"UNREACHABLE", RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT},
    {"CONNECT_ERROR", RDMA_CM_EVENT_CONNECT_ERROR, -ETIMEDOUT},
};

static void a_connection_is_refused(void)
{
    const struct refusal *row = case_row();
    struct rdma_event_channel *listening = create_event_channel();
    struct rdma_event_channel *channel = create_event_channel();
    unsigned port = port_of(listen_on(listening, RDMA_PS_TCP, LOOPBACK));

    add_fault("cm:nth=1:%s", row->name);

    struct rdma_cm_id *id = request_from(channel, LOOPBACK, port);

    check(await_event(channel, row->type, row->status).id == id);
    expect_no_event(listening);
    check_fails(rdma_connect(id, bare_terms()), EINVAL);
    request_from(channel, LOOPBACK, port);
    expect_request(listening);
}

static void a_join_fails(void)
{
    struct rdma_cm_id *id = create_id(create_event_channel(), RDMA_PS_UDP);

    add_fault("cm:always:MULTICAST_ERROR");
    check_ok(rdma_bind_addr(id, at (LOOPBACK, 0)));
    check_ok(rdma_join_multicast(id, at ("::", 0), id));
    check(expect_failure(id->channel, MULTICAST_ERROR, -ETIMEDOUT).ud.private_data == id);
}

static void both_ends_see_a_disconnect(void)
{
    struct side side = start_sides(RDMA_PS_TCP, LOOPBACK);

    connect_sides(&side);
    exchange_messages(&side);
    meet(side.peer);
    if (!side.is_server) {
        add_fault("cm:now:ADDR_CHANGE");
        add_fault("cm:now:DISCONNECTED");
        expect_event(side.channel, ADDR_CHANGE);
    }
    check(expect_event(side.channel, DISCONNECTED).id == side.id);
    check_ok(rdma_disconnect(side.id));
    expect_state(side.id->qp, IBV_QPS_ERR);
    meet(side.peer);
}

static void removing_the_device_ends_its_connections(void)
{
    struct side side = start_sides(RDMA_PS_TCP, LOOPBACK);

    connect_sides(&side);
    meet(side.peer);
    if (side.is_server) {
        expect_event(side.channel, DISCONNECTED);
    } else {
        add_fault("cm:after=1ms:DEVICE_REMOVAL");
        check(expect_event(side.channel, DEVICE_REMOVAL).id == side.id);
        expect_async_event(side.id->verbs, IBV_EVENT_DEVICE_FATAL);
        expect_state(side.id->qp, IBV_QPS_ERR);
        check_fails(rdma_notify(side.id, IBV_EVENT_COMM_EST), ENXIO);
    }
    meet(side.peer);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(an_outage_within_the_retries_loses_nothing),
        CASE(a_port_that_is_down_passes_nothing_either_way),
        CASE_FOR_EACH(every_context_hears_of_the_port, port_events),
        CASE(a_dead_device_flushes_and_can_only_be_given_back),
        CASE(a_queue_pair_dies_alone),
        CASE(a_fault_comes_between_two_of_a_list),
        CASE(a_child_that_keeps_its_context_has_its_own_clock),
        CASE(a_cq_takes_its_queue_pairs_with_it),
        CASE(an_srq_takes_its_queue_pairs_with_it),
        CASE(resolving_fails_and_can_be_tried_again),
        CASE_FOR_EACH(a_connection_is_refused, refusals),
        CASE(a_join_fails),
        CASE(both_ends_see_a_disconnect),
        CASE(removing_the_device_ends_its_connections),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
