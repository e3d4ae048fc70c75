/* Connections that cannot be made, and peers that give up or die. */
#include "cm/fixture.h"

#define OTHER_USER 64001

static unsigned listener_port(const struct side *client)
{
    return ntohs(rdma_get_dst_port(client->id));
}

/* A port that reaches this process, and has no listener at LOOPBACK but at another address. */
static unsigned deaf_port(void)
{
    return port_of(listen_on(NULL, RDMA_PS_TCP, "127.0.0.77"));
}

/* Returns once the process with that port has dealt with all that this one sent it. */
static void flush_requests(struct rdma_event_channel *channel, unsigned deaf)
{
    struct rdma_cm_id *id = request_from(channel, server_ip(LOOPBACK), deaf);

    check(expect_failure(channel, REJECTED, REJECT_BY_CONSUMER).id == id);
    dispose(id);
}

static void nobody_listens(void)
{
    struct rdma_event_channel *channel = create_event_channel();
    /* A port that is ours, so that no other program's listener is on it. */
    unsigned port = port_of(route_to(NULL, RDMA_PS_TCP, LOOPBACK, 7));

    request_from(channel, LOOPBACK, port);
    check_equal(expect_failure(channel, REJECTED, REJECT_NO_SERVICE).conn.private_data_len, 148);
    expect_explanation("rdma_connect", LOOPBACK, decimal(port), "nobody listens");
    check_fails(rdma_connect(route_to(NULL, RDMA_PS_TCP, LOOPBACK, port), bare_terms()),
                ECONNREFUSED);
}

static void listen_late(struct rdma_cm_id *id)
{
    check_ok(rdma_listen(id, 1));
    check_ok(rdma_reject(expect_request(id->channel).id, NULL, 0));
}

static void go_elsewhere(struct rdma_cm_id *id)
{
    check_ok(rdma_resolve_addr(id, NULL, at(LOOPBACK, 7), 1000));
}

static void go_away(struct rdma_cm_id *id)
{
    dispose(id);
}

static void stay_bound(struct rdma_cm_id *id)
{
    expect_no_event(id->channel);
}

static const struct sequel {
    const char *name;
    void (*act)(struct rdma_cm_id *bound);
    int status;
    const char *explanation;
} sequels[] = {
    {"listens", listen_late, REJECT_BY_CONSUMER, NULL},
    {"resolves", go_elsewhere, REJECT_NO_SERVICE, "nobody listens"},
    {"is_destroyed", go_away, REJECT_NO_SERVICE, "nobody listens"},
    {"stays", stay_bound, REJECT_NO_SERVICE, "has not called rdma_listen"},
};

/* qperf gives out its port before it listens. */
static void a_request_waits_a_moment_for_an_id_that_is_only_bound(void)
{
    const struct sequel *row = case_row();
    struct peer peer;

    require_verbatim("Linux rejects at once, and is slower to get there");

    bool is_server = fork_peer(&peer);
    struct rdma_event_channel *channel = create_event_channel();

    if (is_server) {
        struct rdma_cm_id *id = create_id(channel, RDMA_PS_TCP);

        check_ok(rdma_bind_addr(id, at("0.0.0.0", 0)));
        tell_number(peer, port_of(id));
        tell_number(peer, deaf_port());
        meet(peer);
        row->act(id);
    } else {
        unsigned port = hear_number(peer);
        unsigned deaf = hear_number(peer);

        request_from(channel, server_ip(LOOPBACK), port);
        flush_requests(create_event_channel(), deaf);
        meet(peer);
        expect_failure(channel, REJECTED, row->status);
        if (row->explanation)
            expect_relayed_explanation(decimal(port), row->explanation);
    }
    meet(peer);
}

static const struct reopening {
    const char *name;
    bool happens;
} reopenings[] = {{"it comes", true}, {"it never does", false}};

/* perftest's server does that. */
static void a_request_waits_a_moment_for_a_known_listener_to_come_back(void)
{
    bool reopens = ((const struct reopening *)case_row())->happens;

    require_verbatim("Linux rejects at once, and is slower to get there");

    struct side side = start_sides(RDMA_PS_TCP, LOOPBACK);

    connect_sides(&side);
    if (side.is_server) {
        unsigned port = port_of(side.listener);
        struct rdma_cm_id *listener = create_id(side.channel, RDMA_PS_TCP);

        dispose(side.listener);
        tell_number(side.peer, deaf_port());
        meet(side.peer);
        if (reopens) {
            check_ok(rdma_bind_addr(listener, at("0.0.0.0", port)));
            listen_late(listener);
        }
    } else {
        unsigned deaf = hear_number(side.peer);

        /* Between hosts it may have left already, and a listener would get it as on hardware. */
        if (!reopens || !is_between_hosts())
            dispose(request_from(side.channel, server_ip(LOOPBACK), listener_port(&side)));
        request_from(side.channel, server_ip(LOOPBACK), listener_port(&side));
        flush_requests(create_event_channel(), deaf);
        meet(side.peer);
        expect_failure(side.channel, REJECTED, reopens ? REJECT_BY_CONSUMER : REJECT_NO_SERVICE);
    }
    meet(side.peer);
}

static const struct mismatch {
    const char *name;
    const char *listens_on;
    const char *dialled;
} mismatches[] = {
    {"other_ip", "127.0.0.2", LOOPBACK},
    {"ipv4_wildcard", "0.0.0.0", "::1"},
    {"ipv6_only", "::", LOOPBACK},
};

static void the_listener_has_another_address(void)
{
    const struct mismatch *row = case_row();
    struct rdma_event_channel *channel = create_event_channel();
    struct rdma_cm_id *listener = create_id(channel, RDMA_PS_TCP);

    set_flag(listener, RDMA_OPTION_ID_AFONLY, 1);
    check_ok(rdma_bind_addr(listener, at(row->listens_on, 0)));
    check_ok(rdma_listen(listener, 1));
    request_from(channel, row->dialled, port_of(listener));
    expect_failure(channel, REJECTED, REJECT_BY_CONSUMER);
    expect_explanation(row->dialled, "is bound to", row->listens_on);
}

static void an_ipv4_wildcard_can_listen_for_both_families(void)
{
    struct rdma_event_channel *channel = create_event_channel();
    struct rdma_cm_id *listener = create_id(channel, RDMA_PS_TCP);

    set_flag(listener, RDMA_OPTION_ID_AFONLY, 0);
    check_ok(rdma_listen(listener, 1));
    request_from(channel, "::1", port_of(listener));
    check_address(rdma_get_local_addr(expect_request(channel).id), "::1", port_of(listener));
}

static void another_user_cannot_connect(void)
{
    require_verbatim("an adapter serves every user");
    require_one_host("the key decides, and not the user");

    struct peer peer;

    if (fork_peer(&peer)) {
        become_user(OTHER_USER);

        struct rdma_event_channel *channel = create_event_channel();

        request_from(channel, LOOPBACK, hear_number(peer));
        expect_failure(channel, REJECTED, REJECT_NO_SERVICE);
        expect_explanation("rdma_connect", "user 0", "user 64001");
        return;
    }

    struct rdma_event_channel *channel = create_event_channel();

    tell_number(peer, port_of(listen_on(channel, RDMA_PS_TCP, LOOPBACK)));
    join_child(peer);
    expect_no_event(channel);
}

static void destroying_a_request_rejects_it(void)
{
    struct side side = start_sides(RDMA_PS_TCP, LOOPBACK);

    if (side.is_server) {
        dispose(expect_request(side.channel).id);
    } else {
        check_ok(rdma_connect(side.id, bare_terms()));
        expect_failure(side.channel, REJECTED, REJECT_BY_CONSUMER);
        expect_relayed_explanation("rdma_connect", "destroyed its id");
    }
    meet(side.peer);
}

static void a_withdrawn_request_cannot_be_accepted(void)
{
    struct side side = start_sides(RDMA_PS_TCP, LOOPBACK);

    if (side.is_server) {
        take_request(&side);
        tell_number(side.peer, deaf_port());
        meet(side.peer);
        expect_no_event(side.channel);
        check_fails(rdma_accept(side.id, NULL), EINVAL);
        expect_explanation("rdma_accept", "given up");
        check_equal(qp_state(side.id->qp), IBV_QPS_INIT);
    } else {
        check_ok(rdma_connect(side.id, bare_terms()));

        unsigned port = hear_number(side.peer);

        dispose(side.id);
        flush_requests(side.channel, port);
        meet(side.peer);
    }
}

/* The descriptor may be readable for an event that the library keeps to itself. */
static void expect_no_event_to_take(struct rdma_event_channel *channel)
{
    struct rdma_cm_event *event;

    set_nonblocking(channel->fd);
    check_fails(rdma_get_cm_event(channel, &event), EAGAIN);
}

static void a_response_that_a_rejection_has_overtaken_is_a_connect_error(void)
{
    struct side side = start_sides(RDMA_PS_TCP, LOOPBACK);

    if (side.is_server) {
        side.id = expect_request(side.channel).id;
        check_ok(rdma_accept(side.id, bare_terms()));
        dispose(side.id);
        tell_number(side.peer, deaf_port());
    } else {
        give_qp(side.id, &side.end);
        check_ok(rdma_connect(side.id, NULL));
        flush_requests(create_event_channel(), hear_number(side.peer));
        expect_failure(side.channel, CONNECT_ERROR, -1);
        check_equal(qp_state(side.id->qp), IBV_QPS_ERR);
        expect_no_event_to_take(side.channel);
    }
    meet(side.peer);
}

static void a_queue_pair_that_cannot_be_connected_is_a_connect_error(void)
{
    struct side side = start_sides(RDMA_PS_TCP, LOOPBACK);

    if (side.is_server) {
        take_request(&side);
        check_ok(rdma_accept(side.id, NULL));
        meet(side.peer);
        expect_no_event(side.channel);
        meet(side.peer);
        expect_failure(side.channel, REJECTED, REJECT_BY_CONSUMER);
    } else {
        give_qp(side.id, &side.end);
        move_qp(side.id->qp, IBV_QPS_ERR);
        check_ok(rdma_connect(side.id, NULL));
        expect_failure(side.channel, CONNECT_ERROR, -1);
        meet(side.peer);
        meet(side.peer);
        dispose(&side.id->qp);
        dispose(side.id);
    }
    meet(side.peer);
}

static void a_killed_peer_is_disconnected(void)
{
    struct side side = start_sides(RDMA_PS_TCP, LOOPBACK);

    connect_sides(&side);
    if (side.is_server)
        meet(side.peer);
    kill_child(side.peer);
    /* By RoCE nothing speaks for it, until its host turns a packet away. */
    if (!is_by_roce())
        expect_event(side.channel, DISCONNECTED);
    prepare(&side.end, IBV_WR_RDMA_WRITE, 8);
    complete(&side.end, IBV_WC_RETRY_EXC_ERR);
    if (is_by_roce())
        expect_event(side.channel, DISCONNECTED);
    check_ok(rdma_disconnect(side.id));
    expect_event(side.channel, TIMEWAIT_EXIT);
}

static void a_peer_killed_before_it_answers_a_disconnect(void)
{
    struct side side = start_sides(RDMA_PS_TCP, LOOPBACK);

    connect_sides(&side);
    if (side.is_server)
        meet(side.peer);
    stop_child(side.peer);
    check_ok(rdma_disconnect(side.id));
    expect_no_event(side.channel);
    kill_child(side.peer);
    /* Over TCP, no kernel on the other host answers for it. */
    expect_failure(side.channel, DISCONNECTED,
                   is_between_hosts() && !is_by_roce() ? -ETIMEDOUT : 0);
}

static void a_listener_killed_before_it_answers(void)
{
    struct side side = start_sides(RDMA_PS_TCP, LOOPBACK);

    if (side.is_server)
        meet(side.peer);
    stop_child(side.peer);
    check_ok(rdma_connect(side.id, bare_terms()));
    expect_no_event(side.channel);
    kill_child(side.peer);
    expect_failure(side.channel, REJECTED,
                   is_between_hosts() ? REJECT_NO_SERVICE : REJECT_BY_CONSUMER);
    if (is_between_hosts())
        expect_explanation("rdma_connect", server_ip(LOOPBACK),
                           is_by_roce() ? "nothing has its UDP port" : "no process runs there");
    else
        expect_explanation("rdma_connect", decimal(side.peer.pid), "exited");
}

static void send_two_requests(struct peer parent)
{
    struct rdma_event_channel *channel = create_event_channel();
    unsigned port = hear_number(parent);

    request_from(channel, parent_ip(), port);
    request_from(channel, parent_ip(), port);
    tell_number(parent, deaf_port());
    meet(parent);
}

static void a_client_killed_in_the_handshake(void)
{
    struct peer client = spawn(send_two_requests);
    struct rdma_event_channel *channel = create_event_channel();

    tell_number(client, port_of(listen_on(channel, RDMA_PS_TCP, parent_ip())));

    struct rdma_cm_id *accepted = expect_request(channel).id;
    struct rdma_cm_id *unanswered = expect_request(channel).id;

    check_ok(rdma_accept(accepted, bare_terms()));
    /* The reply has reached the client by the time that it answers for another port. */
    flush_requests(create_event_channel(), hear_number(client));
    kill_child(client);
    check(expect_failure(channel, REJECTED, REJECT_BY_CONSUMER).id == accepted);
    check_fails(rdma_accept(unanswered, bare_terms()), EINVAL);
}

static void a_stopped_listener_answers_when_it_resumes(void)
{
    struct side side = start_sides(RDMA_PS_TCP, LOOPBACK);

    if (side.is_server) {
        check_ok(rdma_reject(expect_request(side.channel).id, NULL, 0));
        return;
    }
    stop_child(side.peer);
    check_ok(rdma_connect(side.id, bare_terms()));
    expect_no_event(side.channel);
    resume_child(side.peer);
    /* Even though it has exited by now. */
    join_child(side.peer);
    expect_failure(side.channel, REJECTED, REJECT_BY_CONSUMER);
}

/* Their QP numbers tell them apart. */
static void send_numbered_requests(struct side *client, struct rdma_cm_id **ids, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        ids[i] = route_to(client->channel, RDMA_PS_TCP, server_ip(LOOPBACK), listener_port(client));
        check_ok(rdma_connect(ids[i], &(struct rdma_conn_param){.qp_num = 100 + i}));
    }
}

static void requests_beyond_the_backlog_wait_their_turn(void)
{
    struct side side = start_sides(RDMA_PS_TCP, LOOPBACK);
    struct rdma_cm_id *ids[7];

    if (side.is_server) {
        struct rdma_cm_id *listener = create_id(side.channel, RDMA_PS_TCP);
        unsigned port = port_of(side.listener);

        dispose(side.listener);
        check_ok(rdma_bind_addr(listener, at(server_ip(LOOPBACK), port)));
        check_ok(rdma_listen(listener, 2));
        tell_number(side.peer, deaf_port());
        meet(side.peer);
        /* Number 102 was withdrawn while it was held, so it is never seen. */
        check_equal(expect_request(side.channel).conn.qp_num, 100);
        check_equal(expect_request(side.channel).conn.qp_num, 101);
        check_equal(expect_request(side.channel).conn.qp_num, 103);
        dispose(listener);
        expect_no_event(side.channel);
    } else {
        unsigned port = hear_number(side.peer);

        send_numbered_requests(&side, ids, COUNT_OF(ids));
        dispose(ids[2]);
        flush_requests(side.channel, port);
        meet(side.peer);
        /* Two had events, which went with the listener. The third finds no listener. */
        check(expect_failure(side.channel, REJECTED, REJECT_NO_SERVICE).id == ids[6]);
        check(expect_failure(side.channel, REJECTED, REJECT_BY_CONSUMER).id == ids[4]);
        check(expect_failure(side.channel, REJECTED, REJECT_BY_CONSUMER).id == ids[5]);
    }
    meet(side.peer);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(nobody_listens),
        CASE_FOR_EACH(a_request_waits_a_moment_for_an_id_that_is_only_bound, sequels),
        CASE_FOR_EACH(a_request_waits_a_moment_for_a_known_listener_to_come_back, reopenings),
        CASE_FOR_EACH(the_listener_has_another_address, mismatches),
        CASE(an_ipv4_wildcard_can_listen_for_both_families),
        CASE(another_user_cannot_connect),
        CASE(destroying_a_request_rejects_it),
        CASE(a_withdrawn_request_cannot_be_accepted),
        CASE(a_response_that_a_rejection_has_overtaken_is_a_connect_error),
        CASE(a_queue_pair_that_cannot_be_connected_is_a_connect_error),
        CASE(a_killed_peer_is_disconnected),
        CASE(a_peer_killed_before_it_answers_a_disconnect),
        CASE(a_listener_killed_before_it_answers),
        CASE(a_client_killed_in_the_handshake),
        CASE(a_stopped_listener_answers_when_it_resumes),
        CASE(requests_beyond_the_backlog_wait_their_turn),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
