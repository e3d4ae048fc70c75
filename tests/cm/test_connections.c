/* Connecting, refusing and disconnecting, between two processes. */
#include "cm/fixture.h"

#define REQUEST_DATA 56
#define REPLY_DATA 196
#define REJECT_DATA 148
#define REJECT_OVER_ECE 35

static const struct network {
    const char *name;
    enum rdma_port_space space;
    const char *ip;
} networks[] = {
    {"ipv4", RDMA_PS_TCP, LOOPBACK},
    {"address_without_a_gid", RDMA_PS_TCP, "127.4.5.6"},
    {"ipv6", RDMA_PS_TCP, "::1"},
    {"ib_port_space", RDMA_PS_IB, LOOPBACK},
};

static void a_connection_carries_every_kind_of_operation(void)
{
    const struct network *row = case_row();
    struct side side = start_sides(row->space, row->ip);
    struct end *end = &side.end;

    connect_sides(&side);
    exchange_messages(&side);
    if (!side.is_server) {
        fill_pattern(end->buffer, end->size, 5);
        perform(end, IBV_WR_RDMA_WRITE, end->size);
        memset(end->buffer, 0, end->size);
        perform(end, IBV_WR_RDMA_READ, end->size);
        check_pattern(end->buffer, end->size, 5);
        memset(end->buffer, 0, 8);
        perform(end, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
        check_pattern(end->buffer, 8, 5);
    }
    meet(side.peer);
    expect_silence();
}

static void a_request_shows_both_addresses_and_the_listener_s_context(void)
{
    struct side side = start_sides(RDMA_PS_TCP, "127.0.0.5");

    if (side.is_server) {
        side.listener->context = &side;

        struct rdma_cm_id *id = expect_request(side.channel).id;

        check(id->context == &side && id->channel == side.channel);
        check(id->verbs == side.listener->verbs && id->pd);
        check_equal(id->ps, RDMA_PS_TCP);
        check_equal(id->route.num_paths, 1);
        check_address(rdma_get_local_addr(id), "127.0.0.5", port_of(side.listener));
        check_address(rdma_get_peer_addr(id), LOOPBACK, hear_number(side.peer));
    } else {
        check_ok(rdma_connect(side.id, bare_terms()));
        tell_number(side.peer, port_of(side.id));
    }
    meet(side.peer);
}

static void check_terms(const struct rdma_conn_param *terms, struct rdma_conn_param expected)
{
    check_equal(terms->responder_resources, expected.responder_resources);
    check_equal(terms->initiator_depth, expected.initiator_depth);
    check_equal(terms->flow_control, expected.flow_control);
    check_equal(terms->retry_count, expected.retry_count);
    check_equal(terms->rnr_retry_count, expected.rnr_retry_count);
    check_equal(terms->srq, expected.srq);
    check_equal(terms->qp_num, expected.qp_num);
}

/* The fields are responder_resources, initiator_depth, flow_control and the two retry counts. */
static const struct bargain {
    const char *name;
    struct rdma_conn_param connect;
    struct rdma_conn_param request_shows;
    struct rdma_conn_param accept;
    struct rdma_conn_param reply_shows;
} bargains[] = {
    {"swapped",
     {NULL, 0, 3, 5, 1, 6, 2},
     {NULL, 0, 5, 3, 1, 6, 2},
     {NULL, 0, 4, 1, 0, 1, 3},
     {NULL, 0, 1, 4, 0, 0, 3}},
    {"clamped",
     {NULL, 0, 16, 16, 9, 10, 200},
     {NULL, 0, 16, 16, 1, 7, 7},
     {NULL, 0, 16, 2, 2, 0, 8},
     {NULL, 0, 2, 16, 0, 0, 7}},
    {"as_requested",
     {NULL, 0, 0, 8, 0, 0, 0},
     {NULL, 0, 8, 0, 0, 0, 0},
     {NULL, 0, 255, 255, 0, 0, 0},
     {NULL, 0, 0, 8, 0, 0, 0}},
};

static uint8_t usual_timeout(const struct rdma_cm_id *id)
{
    return is_on_roce(id) ? id->route.path_rec->packet_life_time + 1 : 14;
}

static void check_connected_qp(struct side *side, const struct bargain *row, uint32_t remote_qp)
{
    const struct rdma_conn_param *reply = &row->reply_shows;
    const struct rdma_conn_param *shown = side->is_server ? &row->request_shows : reply;
    struct ibv_qp_attr attr = query_qp(side->id->qp);

    check_equal(attr.qp_state, IBV_QPS_RTS);
    check_equal(attr.dest_qp_num, remote_qp);
    check_equal(attr.max_rd_atomic,
                side->is_server ? reply->responder_resources : reply->initiator_depth);
    check_equal(attr.max_dest_rd_atomic,
                side->is_server ? reply->initiator_depth : reply->responder_resources);
    check_equal(attr.retry_cnt, row->request_shows.retry_count);
    check_equal(attr.rnr_retry, shown->rnr_retry_count);
    check_equal(attr.timeout, usual_timeout(side->id));
    check_equal(attr.min_rnr_timer, 0);
    check_equal(attr.qp_access_flags & REMOTE_ACCESS,
                shown->responder_resources ? REMOTE_ACCESS : IBV_ACCESS_REMOTE_WRITE);
}

static void each_side_sees_and_gets_the_other_s_terms(void)
{
    const struct bargain *row = case_row();
    struct side side = start_sides(RDMA_PS_TCP, LOOPBACK);
    struct rdma_conn_param own = side.is_server ? row->accept : row->connect;
    struct rdma_conn_param expected = side.is_server ? row->request_shows : row->reply_shows;
    struct event event;

    if (side.is_server) {
        event = take_request(&side);
        check_ok(rdma_accept(side.id, &own));
        check_equal(expect_event(side.channel, ESTABLISHED).conn.private_data_len, 0);
    } else {
        give_qp(side.id, &side.end);
        check_equal(qp_state(side.id->qp), IBV_QPS_INIT);
        check_ok(rdma_connect(side.id, &own));
        event = expect_event(side.channel, ESTABLISHED);
    }
    tell_number(side.peer, side.id->qp->qp_num);
    expected.qp_num = hear_number(side.peer);
    check_terms(&event.conn, expected);
    check_connected_qp(&side, row, expected.qp_num);
    meet(side.peer);
}

static void bad_terms_are_refused_and_change_nothing(void)
{
    struct side side = start_sides(RDMA_PS_TCP, LOOPBACK);
    int (*call)(struct rdma_cm_id *, struct rdma_conn_param *) =
        side.is_server ? rdma_accept : rdma_connect;
    const char *name = side.is_server ? "rdma_accept" : "rdma_connect";
    uint8_t data[256] = {0};

    if (side.is_server) {
        side.id = expect_request(side.channel).id;
        check_fails(rdma_reject(side.id, data, REJECT_DATA + 1), EINVAL);
    } else {
        check_fails(rdma_connect(side.id, &(struct rdma_conn_param){data, REQUEST_DATA + 1}),
                    EINVAL);
        expect_explanation(name, "private data", "too long", "57", "56");
    }
    /* Upstream's rdma_accept crashes. */
    if (!side.is_server || is_verbatim())
        check_fails(call(side.id, NULL), EINVAL);
    expect_explanation(name, "no queue pair");
    give_qp(side.id, &side.end);

    uint8_t most = query_device(side.id->verbs).max_qp_rd_atom;

    check_fails(call(side.id, &(struct rdma_conn_param){.responder_resources = most + 1}), EINVAL);
    check_fails(call(side.id, &(struct rdma_conn_param){.initiator_depth = most + 1}), EINVAL);
    expect_explanation(name, "initiator_depth", "17", "16");

    check_equal(qp_state(side.id->qp), IBV_QPS_INIT);
    check_ok(call(side.id, NULL));
    expect_event(side.channel, ESTABLISHED);
    check_equal(query_qp(side.id->qp).max_rd_atomic, most);
    exchange_messages(&side);
}

static const struct amount {
    const char *name;
    uint8_t request;
    uint8_t reply;
    uint8_t reject;
} amounts[] = {
    {"none", 0, 0, 0}, {"some", 1, 7, 20}, {"most", REQUEST_DATA, REPLY_DATA, REJECT_DATA}};

static void check_data(const struct event *event, size_t sent, size_t padded)
{
    check_equal(event->conn.private_data_len, padded);
    check_pattern(event->data, sent, 1);
    check_zeros(event->data + sent, padded - sent);
}

static void private_data_arrives_padded_with_zeros(void)
{
    const struct amount *row = case_row();
    struct side side = start_sides(RDMA_PS_TCP, LOOPBACK);
    uint8_t data[256];
    struct rdma_conn_param terms = {data, side.is_server ? row->reply : row->request,
                                    .qp_num = bare_terms()->qp_num};
    struct event event;

    fill_pattern(data, sizeof(data), 1);
    if (side.is_server) {
        event = expect_request(side.channel);
        check_data(&event, row->request, REQUEST_DATA);
        check_ok(rdma_accept(event.id, &terms));
        check_ok(rdma_reject(expect_request(side.channel).id, data, row->reject));
    } else {
        check_ok(rdma_connect(side.id, &terms));
        event = expect_event(side.channel, CONNECT_RESPONSE);
        check_data(&event, row->reply, REPLY_DATA);
        request_from(side.channel, server_ip(LOOPBACK), ntohs(rdma_get_dst_port(side.id)));
        event = expect_failure(side.channel, REJECTED, REJECT_BY_CONSUMER);
        check_data(&event, row->reject, REJECT_DATA);
    }
    meet(side.peer);
}

static void a_rejection_flushes_the_queue_pair_and_is_no_fault(void)
{
    struct side side = start_sides(RDMA_PS_TCP, LOOPBACK);

    if (side.is_server) {
        side.id = expect_request(side.channel).id;
        check_ok(rdma_reject(side.id, NULL, 0));
        expect_no_event(side.channel);
    } else {
        give_qp(side.id, &side.end);

        uint64_t receive = post_receive(&side.end, 0, 8);

        check_ok(rdma_connect(side.id, NULL));
        expect_failure(side.channel, REJECTED, REJECT_BY_CONSUMER);
        check_equal(count_explanations("rdma_connect"), 0);
        expect_id(side.end.cq, IBV_WC_WR_FLUSH_ERR, receive);
        expect_explanation("flushed", "rejected");
        check_fails(rdma_connect(side.id, NULL), EINVAL);
        expect_explanation("rdma_connect", "this one was rejected");
    }
    meet(side.peer);
}

static const struct role {
    const char *name;
    bool server_starts;
} roles[] = {{"client_first", false}, {"server_first", true}};

static void disconnecting_takes_both_sides_and_ends_with_timewait(void)
{
    const struct role *row = case_row();
    struct side side = start_sides(RDMA_PS_TCP, LOOPBACK);

    connect_sides(&side);

    uint64_t receive = post_receive(&side.end, 0, 8);

    if (side.is_server == row->server_starts) {
        check_ok(rdma_disconnect(side.id));
        meet(side.peer);
        expect_no_event(side.channel);
        meet(side.peer);
        expect_event(side.channel, DISCONNECTED);
    } else {
        check(expect_event(side.channel, DISCONNECTED).id == side.id);
        check_equal(qp_state(side.id->qp), IBV_QPS_RTS);
        meet(side.peer);
        meet(side.peer);
        check_ok(rdma_disconnect(side.id));
    }
    expect_id(side.end.cq, IBV_WC_WR_FLUSH_ERR, receive);
    expect_silence();
    check_ok(rdma_disconnect(side.id));
    expect_event(side.channel, TIMEWAIT_EXIT);
    expect_no_event(side.channel);
}

static void disconnects_that_cross_give_one_event_each(void)
{
    struct side side = start_sides(RDMA_PS_TCP, LOOPBACK);

    connect_sides(&side);
    check_ok(rdma_disconnect(side.id));
    expect_event(side.channel, DISCONNECTED);
    /* If they did cross, each side still owes the other its reply. */
    check_ok(rdma_disconnect(side.id));
    expect_event(side.channel, TIMEWAIT_EXIT);
    meet(side.peer);
}

static void a_disconnect_ahead_of_establishment_is_not_lost(void)
{
    require_verbatim("Linux ignores it, but there data seldom outruns the handshake");

    struct side side = start_sides(RDMA_PS_TCP, LOOPBACK);

    if (side.is_server) {
        side.id = expect_request(side.channel).id;
        check_ok(rdma_accept(side.id, bare_terms()));
        check_ok(rdma_disconnect(side.id));
        meet(side.peer);
        expect_event(side.channel, ESTABLISHED);
    } else {
        check_ok(rdma_connect(side.id, bare_terms()));
        expect_event(side.channel, CONNECT_RESPONSE);
        meet(side.peer);
        check_ok(rdma_establish(side.id));
    }
    expect_event(side.channel, DISCONNECTED);
    check_ok(rdma_disconnect(side.id));
}

/* In Valkey's order: the queue pair goes behind the id's back, and id->qp is left dangling. */
static void destroying_an_id_disconnects_it(void)
{
    struct side side = start_sides(RDMA_PS_TCP, LOOPBACK);

    connect_sides(&side);
    if (side.is_server) {
        forget(&side.id->qp);
        check_equal(ibv_destroy_qp(side.id->qp), 0);
        dispose(side.id);
    } else {
        expect_event(side.channel, DISCONNECTED);
        check_ok(rdma_disconnect(side.id));
    }
    meet(side.peer);
}

static void a_connection_outlives_its_listener(void)
{
    struct side side = start_sides(RDMA_PS_TCP, LOOPBACK);

    connect_sides(&side);
    if (side.is_server)
        dispose(side.listener);
    exchange_messages(&side);
    expect_no_event(side.channel);
    meet(side.peer);
}

static void raise_external_qp(struct side *side)
{
    for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
        struct ibv_qp_attr attr = {.qp_state = state};
        int mask;

        check_ok(rdma_init_qp_attr(side->id, &attr, &mask));
        check_equal(mask, required_mask(IBV_QPT_RC, state));
        check_equal(ibv_modify_qp(side->end.qp, &attr, mask), 0);
    }
}

static void open_external_qp(struct side *side)
{
    give_memory(side->id, &side->end);
    side->end.qp = create_qp(side->end.pd, &side->end.init);
}

static void external_queue_pairs_are_moved_by_the_program(void)
{
    struct side side = start_sides(RDMA_PS_TCP, LOOPBACK);
    struct rdma_conn_param terms = {.retry_count = 7, .rnr_retry_count = 7, .srq = 1};

    if (side.is_server) {
        struct event request = expect_request(side.channel);

        check_equal(request.conn.srq, 1);
        side.id = request.id;
        open_external_qp(&side);
        raise_external_qp(&side);
        terms.qp_num = side.end.qp->qp_num;
        check_ok(rdma_accept(side.id, &terms));
        meet(side.peer);
        expect_no_event(side.channel);
        meet(side.peer);
        expect_event(side.channel, ESTABLISHED);
    } else {
        open_external_qp(&side);
        terms.qp_num = side.end.qp->qp_num;
        check_ok(rdma_connect(side.id, &terms));
        expect_event(side.channel, CONNECT_RESPONSE);
        raise_external_qp(&side);
        meet(side.peer);
        meet(side.peer);
        check_ok(rdma_establish(side.id));
        expect_no_event(side.channel);
    }
    exchange_messages(&side);
}

static void notify_establishes_ahead_of_the_peer(void)
{
    struct side side = start_sides(RDMA_PS_TCP, LOOPBACK);

    if (side.is_server) {
        side.id = expect_request(side.channel).id;
        check_ok(rdma_accept(side.id, bare_terms()));
        check_fails(rdma_notify(side.id, IBV_EVENT_SQ_DRAINED), EINVAL);
        check_ok(rdma_notify(side.id, IBV_EVENT_COMM_EST));
        expect_event(side.channel, ESTABLISHED);
        check_fails(rdma_notify(side.id, IBV_EVENT_COMM_EST), EISCONN);
        meet(side.peer);
        expect_event(side.channel, DISCONNECTED);
    } else {
        check_ok(rdma_connect(side.id, bare_terms()));
        expect_event(side.channel, CONNECT_RESPONSE);
        meet(side.peer);
        check_ok(rdma_establish(side.id));
        check_ok(rdma_disconnect(side.id));
    }
}

static void check_remote_ece(struct rdma_cm_id *id, uint32_t options)
{
    struct ibv_ece ece;

    check_ok(rdma_get_remote_ece(id, &ece));
    check_equal(ece.vendor_id, 0x1234);
    check_equal(ece.options, options);
}

static void ece_options_travel_and_can_be_rejected(void)
{
    struct side side = start_sides(RDMA_PS_TCP, LOOPBACK);

    if (side.is_server) {
        side.id = expect_request(side.channel).id;
        check_remote_ece(side.id, 7);
        check_ok(rdma_set_local_ece(side.id, &(struct ibv_ece){0x1234, 5}));
        check_ok(rdma_accept(side.id, bare_terms()));
        expect_failure(side.channel, REJECTED, REJECT_OVER_ECE);
    } else {
        check_fails(rdma_set_local_ece(side.id, &(struct ibv_ece){0, 7}), EINVAL);
        check_ok(rdma_set_local_ece(side.id, &(struct ibv_ece){0x1234, 7}));
        check_ok(rdma_connect(side.id, bare_terms()));
        expect_event(side.channel, CONNECT_RESPONSE);
        check_remote_ece(side.id, 5);
        check_ok(rdma_reject_ece(side.id, NULL, 0));
    }
    meet(side.peer);
}

static void route_with_options(struct side *client)
{
    struct rdma_cm_id *id = create_id(client->channel, RDMA_PS_TCP);
    struct ibv_path_data path = {
        .flags = IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL,
        .path = {.mtu = 2 << 6 | IBV_MTU_1024,
                 .qosclass_sl = htons(3),
                 .tclass = 96,
                 .packetlifetime = 2 << 6 | 18},
    };
    uint8_t service = 32; /* which comes too late */
    uint8_t timeout = 21;

    check_ok(rdma_resolve_addr(id, NULL, rdma_get_peer_addr(client->id), 1000));
    expect_event(client->channel, ADDR_RESOLVED);
    path.path.sgid = id->route.addr.addr.ibaddr.sgid;
    path.path.dgid = id->route.addr.addr.ibaddr.dgid;
    path.path.pkey = 0xffff;
    path.path.flowlabel_hoplimit = htonl(64);
    check_ok(rdma_set_option(id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &path, sizeof(path)));
    expect_event(client->channel, ROUTE_RESOLVED);
    check_ok(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &service, 1));
    check_ok(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1));
    client->id = id;
}

static void options_reach_the_queue_pairs(void)
{
    struct side side = start_sides(RDMA_PS_TCP, LOOPBACK);

    if (!side.is_server)
        route_with_options(&side);
    connect_sides(&side);

    struct ibv_qp_attr attr = query_qp(side.id->qp);

    check_equal(attr.path_mtu, IBV_MTU_1024);
    check_equal(side.id->route.path_rec->sl, 3);
    /* Soft-RoCE keeps no service level. */
    check(is_on_roce(side.id) || attr.ah_attr.sl == 3);
    check_equal(attr.ah_attr.grh.traffic_class, 96);
    check_equal(attr.timeout, side.is_server ? 19 : 21);
    exchange_messages(&side);
}

static void a_process_can_connect_to_itself(void)
{
    struct rdma_event_channel *channel = create_event_channel();
    struct rdma_cm_id *listener = listen_on(channel, RDMA_PS_TCP, "::");
    struct rdma_cm_id *client = route_to(channel, RDMA_PS_TCP, LOOPBACK, port_of(listener));
    struct end ends[2] = {default_end(), default_end()};

    give_qp(client, &ends[0]);
    check_ok(rdma_connect(client, NULL));

    struct rdma_cm_id *server = expect_request(channel).id;

    /* An IPv6 wildcard listens for IPv4 too. */
    check_address(rdma_get_local_addr(server), LOOPBACK, port_of(listener));
    give_qp(server, &ends[1]);
    check_ok(rdma_accept(server, NULL));
    check(expect_event(channel, ESTABLISHED).id == client);
    check(expect_event(channel, ESTABLISHED).id == server);
    post_receive(&ends[1], 0, 8);
    perform(&ends[0], IBV_WR_SEND, 8);
    expect_completion(ends[1].cq, IBV_WC_SUCCESS);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(a_connection_carries_every_kind_of_operation, networks),
        CASE(a_request_shows_both_addresses_and_the_listener_s_context),
        CASE_FOR_EACH(each_side_sees_and_gets_the_other_s_terms, bargains),
        CASE(bad_terms_are_refused_and_change_nothing),
        CASE_FOR_EACH(private_data_arrives_padded_with_zeros, amounts),
        CASE(a_rejection_flushes_the_queue_pair_and_is_no_fault),
        CASE_FOR_EACH(disconnecting_takes_both_sides_and_ends_with_timewait, roles),
        CASE(disconnects_that_cross_give_one_event_each),
        CASE(a_disconnect_ahead_of_establishment_is_not_lost),
        CASE(destroying_an_id_disconnects_it),
        CASE(a_connection_outlives_its_listener),
        CASE(external_queue_pairs_are_moved_by_the_program),
        CASE(notify_establishes_ahead_of_the_peer),
        CASE(ece_options_travel_and_can_be_rejected),
        CASE(options_reach_the_queue_pairs),
        CASE(a_process_can_connect_to_itself),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
