/* Faults of links, as queue pairs and the connection manager meet them. */
#include "cm/fixture.h"
#include "faults/fixture.h"

/* The initiator is on the first device, and the target on the second. */
#define TO_TARGET "from=vbt0,to=vbt1"
#define TO_INITIATOR "from=vbt1,to=vbt0"
#define DELAY_MS 40

static struct ibv_context *open_device_at(int index)
{
    struct ibv_device **list = ibv_get_device_list(NULL);
    struct ibv_context *context = ibv_open_device(list[index]);

    ibv_free_device_list(list);
    check(context);
    return keep(context, (int (*)(void *))ibv_close_device);
}

static void connect_devices(uint8_t timeout)
{
    initiator->attr.timeout = target->attr.timeout = timeout;
    start_pair();
    on (target)
        target->context = open_device_at(1);
    connect_pair();
}

/* Gives this process's, for dispose(). */
static struct verbatim_fault *add_to_both(const char *spec)
{
    struct verbatim_fault *fault = NULL;

    on (initiator)
        fault = add_fault("%s", spec);
    on (target)
        fault = fault ?: add_fault("%s", spec);
    return fault;
}

static void fail_write(struct end *end)
{
    fill_pattern(end->buffer, 8, 1);
    prepare(end, IBV_WR_RDMA_WRITE, 8);
    complete(end, IBV_WC_RETRY_EXC_ERR);
}

static const struct holder {
    const char *name;
    bool is_initiator;
} holders[] = {{"the requester", true}, {"the responder", false}};

static void one_end_alone_cuts_the_link(void)
{
    const struct holder *row = case_row();
    struct end *holder = row->is_initiator ? initiator : target;
    struct verbatim_fault *fault = NULL;

    connect_devices(8);
    on (initiator)
        perform(initiator, IBV_WR_RDMA_WRITE, 8);
    on (holder)
        fault = add_fault("link:now,between=vbt0+vbt1:down");
    on (initiator) {
        fail_write(initiator);
        expect_explanation("link", "is down", "injected");
    }
    on (holder) {
        check_equal(query_port(holder->context).state, IBV_PORT_ACTIVE);
        expect_no_async_event(holder->context);
        dispose(fault);
    }
    reconnect_pair();
    on (target)
        check_zeros(target->buffer, 8);
    on (initiator)
        perform(initiator, IBV_WR_RDMA_WRITE, 8);
}

static void one_way_loses_requests_there_and_replies_back(void)
{
    connect_devices(8);
    add_to_both("link:now," TO_INITIATOR ":down");
    on (initiator) {
        fail_write(initiator);
        expect_explanation("link from its peer is down");
    }
    on (target) {
        wait_until(memcmp(target->buffer, (uint8_t[8]){0}, 8) != 0);
        check_pattern(target->buffer, 8, 1);
        fail_write(target);
        expect_explanation("link to its peer is down");
    }
}

static const struct way {
    const char *name;
    const char *conditions;
} ways[] = {{"there", TO_TARGET}, {"back", TO_INITIATOR}, {"both", "between=vbt0+*"}};

static void an_outage_within_the_retries_repeats_nothing(void)
{
    const struct way *row = case_row();

    connect_devices(15);
    on (initiator) {
        uint64_t start = now_ms();

        add_fault("link:for=%dms,%s:down", DELAY_MS, row->conditions);
        for (int i = 0; i < 3; i++) {
            prepare(initiator, IBV_WR_ATOMIC_FETCH_AND_ADD, 8)->wr.atomic.compare_add = 1;
            post(initiator);
        }
        for (int i = 0; i < 3; i++)
            expect_completion(initiator->cq, IBV_WC_SUCCESS);
        check(now_ms() - start >= DELAY_MS);
    }
    on (target)
        check_equal(*(uint64_t *)target->buffer, 3);
}

static void a_request_to_a_stopped_peer_times_out_with_the_link(void)
{
    connect_devices(8);
    on (initiator) {
        struct verbatim_fault *delay = add_fault("link:now:delay=1us");

        perform(initiator, IBV_WR_RDMA_WRITE, 8);
        stop_child(target_process());
        post_send(initiator, IBV_WR_RDMA_WRITE, 8);
        expect_no_completion(initiator->cq);
        add_fault("link:now:down");
        dispose(delay);
        expect_completion(initiator->cq, IBV_WC_RETRY_EXC_ERR);
        resume_child(target_process());
    }
}

static void other_links_keep_their_direct_routes(void)
{
    if (!is_route_auto())
        skip_case("it needs the direct routes");
    connect_devices(8);
    on (initiator) {
        struct verbatim_fault *elsewhere = add_fault("link:now,between=vbt0+vbt0:down");
        struct verbatim_fault *fault = add_fault("link:now:delay=1us");

        perform(initiator, IBV_WR_RDMA_WRITE, 8);
        dispose(fault);
        stop_child(target_process());
        perform(initiator, IBV_WR_RDMA_WRITE, 8);
        resume_child(target_process());
        check_equal(verbatim_fault_fired(elsewhere), 0);
        dispose(elsewhere);
    }
}

static const struct request_kind {
    const char *name;
    enum ibv_wr_opcode opcode;
} request_kinds[] = {
    {"write", IBV_WR_RDMA_WRITE},
    {"read", IBV_WR_RDMA_READ},
    {"atomic", IBV_WR_ATOMIC_FETCH_AND_ADD},
};

/* Were each delayed behind the last, the 64 would take five seconds. */
static void a_delay_is_paid_once_each_way_by_a_whole_queue(void)
{
    const struct request_kind *row = case_row();

    connect_devices(8);
    add_to_both("link:now:delay=40ms");
    on (initiator) {
        uint64_t start = now_ms();

        for (int i = 0; i < 64; i++)
            post_send(initiator, row->opcode, 8);
        expect_completion(initiator->cq, IBV_WC_SUCCESS);
        check(now_ms() - start >= 2 * DELAY_MS);
        for (int i = 1; i < 64; i++)
            expect_completion(initiator->cq, IBV_WC_SUCCESS);
        check(now_ms() - start < 32 * DELAY_MS);
    }
}

static void a_send_completes_before_its_answer_arrives(void)
{
    connect_devices(14);
    add_to_both("link:now:delay=300us");
    for (int round = 0; round < 20; round++) {
        on (target)
            post_receive(target, 0, 8);
        on (initiator) {
            post_receive(initiator, 8, 8);
            post_send(initiator, IBV_WR_SEND, 8);
        }
        on (target) {
            expect_completion(target->cq, IBV_WC_SUCCESS);
            perform(target, IBV_WR_SEND, 8);
        }
        on (initiator) {
            check_equal(expect_completion(initiator->cq, IBV_WC_SUCCESS).opcode, IBV_WC_SEND);
            check_equal(expect_completion(initiator->cq, IBV_WC_SUCCESS).opcode, IBV_WC_RECV);
        }
    }
}

static void a_reply_outlives_the_process_that_sent_it(void)
{
    connect_devices(8);
    on (target)
        post_receive(target, 0, 8);
    on (initiator) {
        add_fault("link:now," TO_INITIATOR ":delay=1000s");
        post_send(initiator, IBV_WR_SEND, 8);
    }
    on (target) {
        expect_completion(target->cq, IBV_WC_SUCCESS);
        dispose(target->qp);
    }
    on (initiator) {
        expect_no_completion(initiator->cq);
        kill_target();
        expect_completion(initiator->cq, IBV_WC_SUCCESS);
    }
}

static const struct hindrance {
    const char *name;
    const char *spec;
    enum ibv_wr_opcode opcode;
} hindrances[] = {
    {"a delay there", "link:now," TO_TARGET ":delay=1000s", IBV_WR_RDMA_WRITE},
    {"a delay back", "link:now," TO_INITIATOR ":delay=1000s", IBV_WR_RDMA_WRITE},
    {"a rate there", "link:now," TO_TARGET ":rate=1kbit", IBV_WR_RDMA_WRITE},
    {"a rate back", "link:now," TO_INITIATOR ":rate=1kbit", IBV_WR_RDMA_READ},
};

static void what_waits_goes_on_when_the_fault_is_lifted(void)
{
    const struct hindrance *row = case_row();

    connect_devices(8);
    on (initiator) {
        struct verbatim_fault *fault = add_fault("%s", row->spec);

        post_send(initiator, row->opcode, 64 * KIB);
        post_send(initiator, row->opcode, 64 * KIB);
        expect_no_completion(initiator->cq);
        dispose(fault);
        expect_completion(initiator->cq, IBV_WC_SUCCESS);
        expect_completion(initiator->cq, IBV_WC_SUCCESS);
    }
}

/* 16 times 64 KiB at 100 Mbit/s take 83.9 ms. */
static void a_rate_limits_data_either_way(void)
{
    connect_devices(8);
    add_to_both("link:now:rate=100Mbit");
    on (initiator) {
        for (const struct request_kind *row = request_kinds; row < request_kinds + 2; row++) {
            uint64_t start = now_ms();

            for (int i = 0; i < 16; i++)
                post_send(initiator, row->opcode, 64 * KIB);
            for (int i = 0; i < 16; i++)
                expect_completion(initiator->cq, IBV_WC_SUCCESS);
            check(now_ms() - start >= 83 && now_ms() - start < 830);
        }
    }
}

static void a_reliable_connection_outlasts_losses(void)
{
    struct verbatim_fault *fault;

    verbatim_fault_seed(7);
    connect_devices(6);
    fault = add_to_both("link:now:loss=10%");
    on (initiator) {
        for (int i = 0; i < 200; i++) {
            prepare(initiator, IBV_WR_ATOMIC_FETCH_AND_ADD, 8)->wr.atomic.compare_add = 1;
            complete(initiator, IBV_WC_SUCCESS);
            check_equal(*(uint64_t *)initiator->buffer, i);
        }
        check(verbatim_fault_fired(fault) >= 20 && verbatim_fault_fired(fault) <= 80);
        check_equal(hw_counter("local_ack_timeout_err"), verbatim_fault_fired(fault));
        add_fault("link:now:loss=100%%");
        fail_write(initiator);
    }
}

static struct traffic hasty_traffic(void)
{
    struct traffic traffic = new_traffic(default_end());

    traffic.end.attr.timeout = 12;
    return traffic;
}

static void keep_up_traffic(struct peer parent)
{
    struct traffic traffic = hasty_traffic();

    end_connect(&traffic.end, parent);
    traffic_start(&traffic);
    traffic_run_until_told(&traffic, parent);
    meet(parent);
}

/* Each comes and goes at any point of the requests of both ends, whose every byte is checked. */
static void verified_traffic_outlasts_faults_that_come_and_go(void)
{
    static const char *const results[] = {"down", "delay=200us", "rate=500Mbit", "loss=5%"};
    struct peer partner = spawn(keep_up_traffic);
    struct traffic traffic = hasty_traffic();
    struct traffic *flows[] = {&traffic};

    end_connect(&traffic.end, partner);
    traffic_start(&traffic);
    for (unsigned round = 0; round < 12; round++) {
        struct verbatim_fault *fault =
            add_fault("link:after=%uus,for=2ms:%s", 50 * round, results[round % 4]);

        traffic_advance(flows, 1, 16);
        dispose(fault);
    }
    traffic_check_guard(&traffic);
    meet(partner);
}

static void datagrams_are_lost_and_their_sends_complete(void)
{
    struct verbatim_fault *fault;
    uint64_t lost = 0;

    initiator->init.qp_type = target->init.qp_type = IBV_QPT_UD;
    verbatim_fault_seed(7);
    connect_devices(8);
    fault = add_to_both("link:p=0.5:drop");
    on (target) {
        for (int i = 0; i < 60; i++)
            post_receive(target, 0, GRH_SIZE + 8);
    }
    on (initiator) {
        for (int i = 0; i < 60; i++)
            perform(initiator, IBV_WR_SEND, 8);
        lost = verbatim_fault_fired(fault);
        check(lost >= 15 && lost <= 45);
    }
    share(initiator, &lost, sizeof(lost));
    on (target) {
        for (uint64_t i = lost; i < 60; i++)
            expect_completion(target->cq, IBV_WC_SUCCESS);
        expect_no_completion(target->cq);
        add_fault("link:now," TO_TARGET ":down");
    }
    on (initiator) {
        dispose(fault);
        perform(initiator, IBV_WR_SEND, 8);
    }
    on (target) {
        expect_explanation("datagram", "lost on its link");
        expect_no_completion(target->cq);
    }
}

static void a_request_waits_for_the_link_and_then_gives_up(void)
{
    struct rdma_event_channel *server = create_event_channel();
    struct rdma_event_channel *client = create_event_channel();
    unsigned port = port_of(listen_on(server, RDMA_PS_TCP, LOOPBACK));
    struct verbatim_fault *fault = add_fault("link:now:down");

    request_from(client, LOOPBACK, port);
    expect_failure(client, UNREACHABLE, -ETIMEDOUT);
    expect_explanation("rdma_connect", "link is down");
    request_from(client, LOOPBACK, port);
    expect_no_event(server);
    dispose(fault);
    expect_request(server);
    expect_no_event(server);
}

static void a_listener_hears_nothing_until_its_link_is_back(void)
{
    struct side side = start_sides(RDMA_PS_TCP, LOOPBACK);
    uint64_t start = now_ms();

    if (side.is_server)
        add_fault("link:for=%dms:down", 5 * DELAY_MS);
    meet(side.peer);
    connect_sides(&side);
    check(!side.is_server || now_ms() - start >= 5 * DELAY_MS);
    exchange_messages(&side);
    meet(side.peer);
}

static void each_message_of_a_handshake_is_delayed(void)
{
    struct side side = start_sides(RDMA_PS_TCP, LOOPBACK);

    add_fault("link:now:delay=%dms", DELAY_MS);
    meet(side.peer);

    uint64_t start = now_ms();

    connect_sides(&side);
    check(now_ms() - start >= 2 * DELAY_MS);
    meet(side.peer);
}

static void a_peer_dies_unheard_while_the_link_is_down(void)
{
    struct side side = start_sides(RDMA_PS_TCP, LOOPBACK);

    connect_sides(&side);
    meet(side.peer);
    if (side.is_server)
        meet(side.peer); /* it is killed here */

    struct verbatim_fault *fault = add_fault("link:now:down");

    kill_child(side.peer);
    expect_no_event(side.channel);
    dispose(fault);
    expect_event(side.channel, DISCONNECTED);
}

static void a_disconnect_arrives_when_the_link_is_back(void)
{
    struct side side = start_sides(RDMA_PS_TCP, LOOPBACK);
    struct verbatim_fault *fault = NULL;

    connect_sides(&side);
    meet(side.peer);
    if (!side.is_server) {
        fault = add_fault("link:now:down");
        check_ok(rdma_disconnect(side.id));
        expect_failure(side.channel, DISCONNECTED, -ETIMEDOUT);
    }
    meet(side.peer);
    if (side.is_server)
        expect_no_event(side.channel);
    meet(side.peer);
    if (side.is_server)
        expect_event(side.channel, DISCONNECTED);
    else
        dispose(fault);
    meet(side.peer);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(one_end_alone_cuts_the_link, holders),
        PAIR_CASE(one_way_loses_requests_there_and_replies_back),
        CASE_FOR_EACH(an_outage_within_the_retries_repeats_nothing, ways),
        CASE(a_request_to_a_stopped_peer_times_out_with_the_link),
        CASE(other_links_keep_their_direct_routes),
        CASE_FOR_EACH(a_delay_is_paid_once_each_way_by_a_whole_queue, request_kinds),
        CASE(a_send_completes_before_its_answer_arrives),
        CASE(a_reply_outlives_the_process_that_sent_it),
        CASE_FOR_EACH(what_waits_goes_on_when_the_fault_is_lifted, hindrances),
        CASE(a_rate_limits_data_either_way),
        CASE(a_reliable_connection_outlasts_losses),
        CASE(verified_traffic_outlasts_faults_that_come_and_go),
        CASE(datagrams_are_lost_and_their_sends_complete),
        CASE(a_request_waits_for_the_link_and_then_gives_up),
        CASE(a_listener_hears_nothing_until_its_link_is_back),
        CASE(each_message_of_a_handshake_is_delayed),
        CASE(a_peer_dies_unheard_while_the_link_is_down),
        CASE(a_disconnect_arrives_when_the_link_is_back),
    };

    setenv("VERBATIM_DEVICES", "2", true);
    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
