/* Every call in every state of an id, and the turns that a handshake can take. In one process. */
#include "cm/fixture.h"

struct attempt {
    struct rdma_event_channel *active_events;
    struct rdma_event_channel *passive_events;
    struct rdma_cm_id *listener;
    struct rdma_cm_id *active;
    struct rdma_cm_id *passive;
};

enum stage {
    ROUTED,
    REQUESTED,
    ACCEPTED,
    ESTABLISHED,
    DISCONNECTING,
};

static struct attempt reach(enum stage stage, struct rdma_conn_param terms)
{
    struct attempt attempt = {create_event_channel(), create_event_channel()};

    attempt.listener = listen_on(attempt.passive_events, RDMA_PS_TCP, LOOPBACK);
    attempt.active =
        route_to(attempt.active_events, RDMA_PS_TCP, LOOPBACK, port_of(attempt.listener));
    if (stage >= REQUESTED) {
        check_ok(rdma_connect(attempt.active, &terms));
        attempt.passive = expect_request(attempt.passive_events).id;
    }
    if (stage >= ACCEPTED) {
        check_ok(rdma_accept(attempt.passive, bare_terms()));
        expect_event(attempt.active_events, CONNECT_RESPONSE);
    }
    if (stage >= ESTABLISHED) {
        check_ok(rdma_establish(attempt.active));
        expect_event(attempt.passive_events, ESTABLISHED);
    }
    if (stage >= DISCONNECTING) {
        check_ok(rdma_disconnect(attempt.active));
        expect_event(attempt.passive_events, DISCONNECTED);
    }
    return attempt;
}

static struct rdma_cm_id *new_id(enum stage unused)
{
    return create_id(create_event_channel(), RDMA_PS_TCP);
}

static struct rdma_cm_id *bound(enum stage unused)
{
    struct rdma_cm_id *id = new_id(unused);

    check_ok(rdma_bind_addr(id, at(LOOPBACK, 0)));
    return id;
}

static struct rdma_cm_id *listening(enum stage unused)
{
    return listen_on(create_event_channel(), RDMA_PS_TCP, LOOPBACK);
}

static struct rdma_cm_id *listening_everywhere(enum stage unused)
{
    return listen_on(create_event_channel(), RDMA_PS_TCP, "0.0.0.0");
}

static struct rdma_cm_id *resolved(enum stage unused)
{
    struct rdma_cm_id *id = new_id(unused);

    check_ok(rdma_resolve_addr(id, NULL, at(LOOPBACK, 7), 1000));
    expect_event(id->channel, ADDR_RESOLVED);
    return id;
}

static struct rdma_cm_id *active(enum stage stage)
{
    return reach(stage, *bare_terms()).active;
}

static struct rdma_cm_id *passive(enum stage stage)
{
    return reach(stage, *bare_terms()).passive;
}

static struct rdma_cm_id *rejected(enum stage stage)
{
    struct attempt attempt = reach(stage, *bare_terms());

    check_ok(rdma_reject(attempt.passive, NULL, 0));
    expect_failure(attempt.active_events, REJECTED, REJECT_BY_CONSUMER);
    return attempt.active;
}

enum call {
    BIND,
    LISTEN,
    RESOLVE_ADDR,
    RESOLVE_ROUTE,
    CONNECT,
    ACCEPT,
    REJECT,
    ESTABLISH,
    NOTIFY,
    NOTIFY_MIGRATION,
    DISCONNECT,
    ATTRIBUTES_FOR_INIT,
    ATTRIBUTES_FOR_RTR,
    ATTRIBUTES_FOR_ERR,
    REUSE,
    STOP_REUSING,
    KEEP_TO_FAMILY,
    CALL_COUNT,
};

static int ask_attributes(struct rdma_cm_id *id, enum ibv_qp_state state)
{
    int mask;

    return rdma_init_qp_attr(id, &(struct ibv_qp_attr){.qp_state = state}, &mask);
}

static int try_flag(struct rdma_cm_id *id, int option, int value)
{
    return rdma_set_option(id, RDMA_OPTION_ID, option, &value, sizeof(value));
}

static int make_call(struct rdma_cm_id *id, enum call call)
{
    /* clang-format off */
    switch (call) {
    case BIND: return rdma_bind_addr(id, at(LOOPBACK, 0));
    case LISTEN: return rdma_listen(id, 1);
    case RESOLVE_ADDR: return rdma_resolve_addr(id, NULL, at(LOOPBACK, 7), 1000);
    case RESOLVE_ROUTE: return rdma_resolve_route(id, 1000);
    case CONNECT: return rdma_connect(id, bare_terms());
    case ACCEPT: return rdma_accept(id, bare_terms());
    case REJECT: return rdma_reject(id, NULL, 0);
    case ESTABLISH: return rdma_establish(id);
    case NOTIFY: return rdma_notify(id, IBV_EVENT_COMM_EST);
    case NOTIFY_MIGRATION: return rdma_notify(id, IBV_EVENT_PATH_MIG);
    case DISCONNECT: return rdma_disconnect(id);
    case ATTRIBUTES_FOR_INIT: return ask_attributes(id, IBV_QPS_INIT);
    case ATTRIBUTES_FOR_RTR: return ask_attributes(id, IBV_QPS_RTR);
    case ATTRIBUTES_FOR_ERR: return ask_attributes(id, IBV_QPS_ERR);
    case REUSE: return try_flag(id, RDMA_OPTION_ID_REUSEADDR, 1);
    case STOP_REUSING: return try_flag(id, RDMA_OPTION_ID_REUSEADDR, 0);
    default: return try_flag(id, RDMA_OPTION_ID_AFONLY, 1);
    }
    /* clang-format on */
}

/*
 * An outcome for each call, in the order of their enum: + succeeds, - is EINVAL and c is EISCONN.
 * x is EINVAL and y succeeds, and only Verbatim is asked: upstream's library crashes, or Linux
 * loses the id's path, or takes a minute to destroy an id that has rejected what it had sent
 * itself.
 */
static const struct state {
    const char *name;
    char outcomes[CALL_COUNT + 1];
    struct rdma_cm_id *(*make)(enum stage stage);
    enum stage stage;
} states[] = {
    /* clang-format off */
    {"new",                  "+++xxx--------+++", new_id},
    {"bound",                "-++--------++++-+", bound},
    {"listening",            "----------+------", listening},
    {"listening everywhere", "---xxx-----------", listening_everywhere},
    {"address resolved",     "---+-------++++--", resolved},
    {"route resolved",       "----+------++++--", active, ROUTED},
    {"request sent",         "-----xyx--++--+--", active, REQUESTED},
    {"request received",     "-----++---+++-+--", passive, REQUESTED},
    {"reply sent",           "-----xyx+-+++-+--", passive, ACCEPTED},
    {"reply received",       "------++--+++-+--", active, ACCEPTED},
    {"established, active",  "--------cy+++-+--", active, ESTABLISHED},
    {"established, passive", "--------cy+++-+--", passive, ESTABLISHED},
    {"disconnect sent",      "----------+---+--", active, DISCONNECTING},
    {"disconnect received",  "----------+---+--", passive, DISCONNECTING},
    {"rejected",             "----------+---+--", rejected, REQUESTED},
    /* clang-format on */
};

static void each_state_allows_what_linux_does(void)
{
    const struct state *row = case_row();
    bool is_ours = is_verbatim();

    /* It keeps the device running between the calls. */
    bound(0);
    for (enum call call = 0; call < CALL_COUNT; call++) {
        char outcome = row->outcomes[call];
        size_t mark = kept_so_far();

        if (!is_ours && strchr("xy", outcome))
            continue;
        note("call %d", call);

        struct rdma_cm_id *id = row->make(row->stage);

        if (strchr("+y", outcome))
            check_ok(make_call(id, call));
        else
            check_fails(make_call(id, call), outcome == 'c' ? EISCONN : EINVAL);
        dispose_since(mark);
    }
}

static const struct misstep {
    const char *name;
    enum stage stage;
    bool is_by_active;
    enum call call;
} missteps[] = {
    {"a second accept", ACCEPTED, false, ACCEPT},
    {"accepting a response", ACCEPTED, true, ACCEPT},
    {"establishing a request", REQUESTED, false, ESTABLISH},
};

static void a_refused_answer_rejects_the_peer(void)
{
    const struct misstep *row = case_row();
    struct attempt attempt = reach(row->stage, *bare_terms());

    check_fails(make_call(row->is_by_active ? attempt.active : attempt.passive, row->call), EINVAL);
    expect_failure(row->is_by_active ? attempt.passive_events : attempt.active_events, REJECTED,
                   REJECT_BY_CONSUMER);
    expect_explanation("was rejected", "rdma_accept or rdma_establish was refused");
}

static void too_much_private_data_in_an_accept_rejects_the_request(void)
{
    static const uint8_t data[197];
    struct attempt attempt = reach(REQUESTED, *bare_terms());
    struct end end = default_end();

    give_qp(attempt.passive, &end);
    check_fails(rdma_accept(attempt.passive, &(struct rdma_conn_param){data, sizeof(data)}),
                EINVAL);
    expect_explanation("rdma_accept", "too long", "197", "196");
    check_equal(qp_state(end.qp), IBV_QPS_ERR);
    expect_failure(attempt.active_events, REJECTED, REJECT_BY_CONSUMER);
    check_fails(rdma_accept(attempt.passive, NULL), EINVAL);
}

static struct rdma_cm_id *ask_again(const struct attempt *first, struct rdma_conn_param *terms)
{
    struct rdma_cm_id *id =
        route_to(create_event_channel(), RDMA_PS_TCP, LOOPBACK, port_of(first->listener));

    check_ok(rdma_connect(id, terms));
    return id;
}

static const struct age {
    const char *name;
    enum stage stage;
} ages[] = {
    {"requested", REQUESTED},
    {"accepted", ACCEPTED},
    {"established", ESTABLISHED},
    {"disconnecting", DISCONNECTING},
};

static void a_qp_number_that_has_a_connection_is_stale(void)
{
    const struct age *row = case_row();
    struct rdma_conn_param terms = *bare_terms();
    struct attempt first = reach(row->stage, terms);

    expect_failure(ask_again(&first, &terms)->channel, REJECTED, REJECT_STALE);
    expect_explanation("stale", hex(terms.qp_num));
    if (row->stage == ESTABLISHED)
        expect_event(first.active_events, DISCONNECTED);
    expect_no_event(first.passive_events);

    dispose(first.passive);
    ask_again(&first, &terms);
    check_equal(expect_request(first.passive_events).conn.qp_num, terms.qp_num);
}

static void a_stale_reply_is_rejected_too(void)
{
    struct rdma_conn_param terms = *bare_terms();
    struct attempt first = reach(REQUESTED, *bare_terms());

    check_ok(rdma_accept(first.passive, &terms));
    expect_event(first.active_events, CONNECT_RESPONSE);

    struct rdma_cm_id *second = ask_again(&first, bare_terms());
    struct rdma_cm_id *answering = expect_request(first.passive_events).id;

    check_ok(rdma_accept(answering, &terms));
    check(expect_failure(first.passive_events, REJECTED, REJECT_STALE).id == answering);
    expect_no_event(second->channel);
}

static void a_disconnect_waits_for_the_active_side_to_establish(void)
{
    struct attempt attempt = reach(ACCEPTED, *bare_terms());

    check_ok(rdma_notify(attempt.passive, IBV_EVENT_COMM_EST));
    check_ok(rdma_disconnect(attempt.passive));
    expect_no_event(attempt.active_events);
    check_ok(ask_attributes(attempt.active, IBV_QPS_RTS));
    check_ok(rdma_establish(attempt.active));
    expect_event(attempt.active_events, DISCONNECTED);
}

static void a_rejection_ends_a_connection_that_only_one_side_has_established(void)
{
    struct attempt attempt = reach(ACCEPTED, *bare_terms());

    check_ok(rdma_notify(attempt.passive, IBV_EVENT_COMM_EST));
    expect_event(attempt.passive_events, ESTABLISHED);
    check_ok(rdma_reject(attempt.active, NULL, 0));
    expect_failure(attempt.passive_events, REJECTED, REJECT_BY_CONSUMER);
}

static struct ibv_qp_attr attributes_of(struct rdma_cm_id *id, enum ibv_qp_state state, int *mask)
{
    struct ibv_qp_attr attr = {.qp_state = state, .min_rnr_timer = 1};

    check_ok(rdma_init_qp_attr(id, &attr, mask));
    check_equal(attr.qp_state, state);
    check_equal(attr.min_rnr_timer, 0);
    return attr;
}

static void attributes_hold_only_what_their_state_needs(void)
{
    struct attempt attempt = reach(ACCEPTED, *bare_terms());
    int mask;
    struct ibv_qp_attr init = attributes_of(attempt.active, IBV_QPS_INIT, &mask);
    struct ibv_qp_attr rtr = attributes_of(attempt.active, IBV_QPS_RTR, &mask);
    struct ibv_qp_attr rts = attributes_of(attempt.passive, IBV_QPS_RTS, &mask);

    check(init.port_num && !init.path_mtu && !init.dest_qp_num && !init.timeout);
    check(rtr.dest_qp_num && rtr.ah_attr.port_num && !rtr.port_num && !rtr.timeout);
    check(rts.timeout && !rts.path_mtu && !rts.ah_attr.port_num);
    check_equal(rtr.rq_psn, rts.sq_psn);

    /* Without a peer, every state gets those of INIT. */
    check_equal(attributes_of(bound(0), IBV_QPS_RTS, &mask).qp_access_flags, 0);
    check_equal(mask, required_mask(IBV_QPT_RC, IBV_QPS_INIT));
    check_equal(attributes_of(bound_id(RDMA_PS_UDP, LOOPBACK, 0), IBV_QPS_RTR, &mask).qkey,
                RDMA_UDP_QKEY);
    check_equal(mask, required_mask(IBV_QPT_UD, IBV_QPS_INIT));
}

static void only_the_tcp_port_space_checks_the_terms(void)
{
    struct rdma_event_channel *channel = create_event_channel();
    struct rdma_cm_id *listener = listen_on(channel, RDMA_PS_IB, LOOPBACK);
    struct rdma_conn_param terms = *bare_terms();

    terms.initiator_depth = 200;
    check_ok(rdma_connect(route_to(channel, RDMA_PS_IB, LOOPBACK, port_of(listener)), &terms));

    struct event request = expect_request(channel);

    check_equal(request.conn.responder_resources, 200);
    terms = *bare_terms();
    terms.responder_resources = RDMA_MAX_RESP_RES;
    check_ok(rdma_accept(request.id, &terms));
    check_equal(expect_event(channel, CONNECT_RESPONSE).conn.initiator_depth,
                query_device(listener->verbs).max_qp_rd_atom);

    check_ok(rdma_connect(route_to(channel, RDMA_PS_IB, LOOPBACK, port_of(listener)), NULL));
    check_equal(expect_request(channel).conn.qp_num, 0);
}

/* Gives an asynchronous id that is bound, or has a route to `port`. */
static struct rdma_cm_id *typed_id(enum rdma_port_space space, enum ibv_qp_type type, unsigned port)
{
    struct sockaddr *address = at(LOOPBACK, port);
    struct rdma_addrinfo info = {.ai_port_space = space, .ai_qp_type = type};
    struct rdma_event_channel *channel = create_event_channel();
    struct rdma_cm_id *id;

    info.ai_flags = port ? 0 : RAI_PASSIVE;
    *(port ? &info.ai_dst_addr : &info.ai_src_addr) = address;
    *(port ? &info.ai_dst_len : &info.ai_src_len) = sizeof(struct sockaddr_in);
    check_ok(rdma_create_ep(&id, &info, NULL, NULL));
    check_ok(rdma_migrate_id(keep_id(id), channel));
    if (!port)
        check_ok(rdma_listen(id, 1));
    return id;
}

static void the_tcp_port_space_is_always_rc(void)
{
    struct rdma_cm_id *listener = listening(0);

    check_ok(rdma_connect(typed_id(RDMA_PS_TCP, IBV_QPT_UC, port_of(listener)), bare_terms()));
    expect_request(listener->channel);
}

static void xrc_carries_only_the_terms_of_one_direction(void)
{
    struct rdma_cm_id *listener = typed_id(RDMA_PS_IB, IBV_QPT_XRC_RECV, 0);
    struct rdma_cm_id *sender = typed_id(RDMA_PS_IB, IBV_QPT_XRC_SEND, port_of(listener));
    struct rdma_conn_param terms = {NULL, 0, 3, 5, 1, 6, 2, 1, bare_terms()->qp_num};

    check_fails(rdma_connect(typed_id(RDMA_PS_IB, IBV_QPT_XRC_RECV, port_of(listener)), &terms),
                EINVAL);
    expect_explanation("rdma_connect", "XRC_RECV");
    check_ok(rdma_connect(sender, &terms));

    struct event request = expect_request(listener->channel);
    struct rdma_conn_param shown = request.conn;

    check(shown.responder_resources == 5 && shown.flow_control);
    check(!shown.initiator_depth && !shown.retry_count && !shown.rnr_retry_count && !shown.srq);
    terms.srq = 0;
    terms.qp_num = bare_terms()->qp_num;
    check_ok(rdma_accept(request.id, &terms));
    shown = expect_event(sender->channel, CONNECT_RESPONSE).conn;
    check(shown.initiator_depth == 3 && shown.srq && shown.qp_num == terms.qp_num);
    check(!shown.responder_resources && !shown.flow_control);

    /* The target's queue pair may live on, so its id goes without a word. */
    check_ok(rdma_establish(sender));
    expect_event(listener->channel, ESTABLISHED);
    dispose(request.id);
    expect_no_event(sender->channel);
    check_ok(rdma_disconnect(sender));
    expect_event(sender->channel, DISCONNECTED);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(each_state_allows_what_linux_does, states),
        CASE_FOR_EACH(a_refused_answer_rejects_the_peer, missteps),
        CASE(too_much_private_data_in_an_accept_rejects_the_request),
        CASE_FOR_EACH(a_qp_number_that_has_a_connection_is_stale, ages),
        CASE(a_stale_reply_is_rejected_too),
        CASE(a_disconnect_waits_for_the_active_side_to_establish),
        CASE(a_rejection_ends_a_connection_that_only_one_side_has_established),
        CASE(attributes_hold_only_what_their_state_needs),
        CASE(only_the_tcp_port_space_checks_the_terms),
        CASE(the_tcp_port_space_is_always_rc),
        CASE(xrc_carries_only_the_terms_of_one_direction),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
