/* Who can have a port together, in one process and in several. */
#include <sched.h>

#include "cm/fixture.h"

#define RIVAL_COUNT 4
#define ROUND_COUNT 25

enum option {
    PLAIN,
    REUSABLE,
    ONE_FAMILY,
    BOTH_FAMILIES,
};

struct claim {
    const char *ip;
    enum option option;
};

static struct rdma_cm_id *id_for(struct claim claim)
{
    struct rdma_cm_id *id = create_id(create_event_channel(), RDMA_PS_TCP);

    if (claim.option == REUSABLE)
        set_flag(id, RDMA_OPTION_ID_REUSEADDR, 1);
    else if (claim.option != PLAIN)
        set_flag(id, RDMA_OPTION_ID_AFONLY, claim.option == ONE_FAMILY);
    return id;
}

static struct rdma_cm_id *bind_as(struct claim claim, unsigned port)
{
    struct rdma_cm_id *id = id_for(claim);

    check_ok(rdma_bind_addr(id, at(claim.ip, port)));
    return id;
}

/* The errors are those of the second id, while the first is bound. */
static const struct sharing {
    const char *name;
    struct claim first;
    struct claim second;
    int bind_error;
    int listen_error;
} sharings[] = {
    {"same", {LOOPBACK}, {LOOPBACK}, EADDRINUSE},
    {"different", {LOOPBACK}, {"127.0.0.2"}},
    {"different families", {LOOPBACK}, {"::1"}},
    {"wildcard first", {"0.0.0.0"}, {LOOPBACK}, EADDRNOTAVAIL},
    {"wildcard second", {LOOPBACK}, {"0.0.0.0"}, EADDRNOTAVAIL},
    {"two wildcards", {"0.0.0.0"}, {"0.0.0.0"}, EADDRNOTAVAIL},
    {"both wildcards", {"::"}, {"0.0.0.0"}, EADDRNOTAVAIL},
    {"IPv6 only", {"::", ONE_FAMILY}, {"0.0.0.0"}},
    {"IPv4 for both", {"::", ONE_FAMILY}, {"0.0.0.0", BOTH_FAMILIES}, EADDRNOTAVAIL},
    {"IPv6 address and IPv4 wildcard", {"::1"}, {"0.0.0.0"}, EADDRNOTAVAIL},
    {"first reusable", {LOOPBACK, REUSABLE}, {LOOPBACK}, EADDRINUSE},
    {"second reusable", {LOOPBACK}, {LOOPBACK, REUSABLE}, EADDRINUSE},
    {"both reusable", {LOOPBACK, REUSABLE}, {LOOPBACK, REUSABLE}, 0, EADDRINUSE},
    {"reusable wildcard", {"0.0.0.0", REUSABLE}, {LOOPBACK, REUSABLE}, 0, EADDRNOTAVAIL},
};

static int error_of(int result)
{
    return result == 0 ? 0 : errno;
}

static struct rdma_cm_id *come_second(const struct sharing *row, unsigned port)
{
    struct rdma_cm_id *id = id_for(row->second);

    check_equal(error_of(rdma_bind_addr(id, at(row->second.ip, port))), row->bind_error);
    if (!row->bind_error)
        check_equal(error_of(rdma_listen(id, 1)), row->listen_error);
    if (row->bind_error || row->listen_error)
        expect_explanation(decimal(port), "another id|another process");
    return id;
}

/* The first id is gone. Nothing is reusable once it listens. */
static void stay_alone(const struct sharing *row, struct rdma_cm_id *id, unsigned port)
{
    if (row->bind_error)
        check_ok(rdma_bind_addr(id, at(row->second.ip, port)));
    if (row->bind_error || row->listen_error)
        check_ok(rdma_listen(id, 1));
    check_fails(rdma_bind_addr(id_for((struct claim){.option = REUSABLE}), rdma_get_local_addr(id)),
                id->verbs ? EADDRINUSE : EADDRNOTAVAIL);
}

static void ids_of_one_process_share_a_port(void)
{
    const struct sharing *row = case_row();
    struct rdma_cm_id *first = bind_as(row->first, 0);
    unsigned port = port_of(first);
    struct rdma_cm_id *second = come_second(row, port);

    dispose(first);
    stay_alone(row, second, port);
}

/* No help is needed from the first, which is stopped. */
static void processes_share_a_port_alike(void)
{
    const struct sharing *row = case_row();
    struct peer peer;

    require_one_host("each has its own ports");
    if (fork_peer(&peer)) {
        tell_number(peer, port_of(bind_as(row->first, 0)));
        meet(peer);
    }

    unsigned port = hear_number(peer);

    stop_child(peer);

    struct rdma_cm_id *second = come_second(row, port);

    kill_child(peer);
    stay_alone(row, second, port);
}

static void the_host_can_keep_ipv6_to_itself(void)
{
    enter_namespaces(CLONE_NEWNET);
    write_setting("/proc/sys/net/ipv6/bindv6only", "1");
    bound_id(RDMA_PS_TCP, "0.0.0.0", port_of(bound_id(RDMA_PS_TCP, "::", 0)));
}

static const struct neighbourhood {
    const char *name;
    struct claim claims[2];
    const char *dialled[2];
} neighbourhoods[] = {
    {"addresses", {{LOOPBACK}, {"127.0.0.2"}}, {LOOPBACK, "127.0.0.2"}},
    {"families", {{"0.0.0.0"}, {"::", ONE_FAMILY}}, {LOOPBACK, "::1"}},
};

/* Rejects each request, with the number that it was told as private data. */
static void reject_as_told(struct peer parent)
{
    uint8_t number = hear_number(parent);
    const struct neighbourhood *row = case_row();
    struct rdma_cm_id *listener = bind_as(row->claims[number], hear_number(parent));

    check_ok(rdma_listen(listener, 1));
    tell_number(parent, port_of(listener));
    while (hear_number(parent))
        check_ok(rdma_reject(expect_request(listener->channel).id, &number, 1));
}

static void check_answered_by(struct peer server, uint8_t number, const char *ip, unsigned port)
{
    struct rdma_event_channel *channel = create_event_channel();

    request_from(channel, ip, port);
    tell_number(server, true);
    check_equal(expect_failure(channel, REJECTED, REJECT_BY_CONSUMER).data[0], number);
}

static void each_process_on_a_port_gets_the_requests_for_its_address(void)
{
    const struct neighbourhood *row = case_row();
    const char *dialled[] = {server_ip(row->dialled[0]), server_ip(row->dialled[1])};
    struct peer servers[] = {spawn(reject_as_told), spawn(reject_as_told)};
    struct rdma_event_channel *channel = create_event_channel();
    unsigned port = 0;

    for (size_t number = 0; number < COUNT_OF(servers); number++) {
        tell_number(servers[number], number);
        tell_number(servers[number], port);
        port = hear_number(servers[number]);
    }
    check_answered_by(servers[1], 1, dialled[1], port);
    check_answered_by(servers[0], 0, dialled[0], port);

    tell_number(servers[0], false);
    join_child(servers[0]);
    check_answered_by(servers[1], 1, dialled[1], port);
    request_from(channel, dialled[0], port);
    check_ok(rdma_ack_cm_event(take_event(channel, REJECTED)));
    tell_number(servers[1], false);
}

static void race_for_ports(struct peer parent)
{
    for (unsigned round = 0; round < ROUND_COUNT; round++) {
        struct rdma_cm_id *id = create_id(NULL, RDMA_PS_TCP);

        tell_number(parent, error_of(rdma_bind_addr(id, at("0.0.0.0", hear_number(parent)))));
        meet(parent);
        dispose(id);
    }
}

static void exactly_one_of_those_that_race_for_a_port_gets_it(void)
{
    struct peer rivals[RIVAL_COUNT];

    require_one_host("each has its own ports");
    for (size_t i = 0; i < RIVAL_COUNT; i++)
        rivals[i] = spawn(race_for_ports);
    for (unsigned round = 0; round < ROUND_COUNT; round++) {
        struct rdma_cm_id *scout = bound_id(RDMA_PS_TCP, "0.0.0.0", 0);
        unsigned port = port_of(scout);
        unsigned winners = 0;

        dispose(scout);
        for (size_t i = 0; i < RIVAL_COUNT; i++)
            tell_number(rivals[i], port);
        for (size_t i = 0; i < RIVAL_COUNT; i++)
            winners += hear_number(rivals[i]) == 0;
        check_equal(winners, 1);
        for (size_t i = 0; i < RIVAL_COUNT; i++)
            meet(rivals[i]);
    }
}

static void reusable_processes_connect_from_one_port(void)
{
    const struct claim source = {LOOPBACK, REUSABLE};
    struct peer peer;

    require_one_host("each has its own ports");

    bool is_second = fork_peer(&peer);
    struct rdma_cm_id *id = bind_as(source, is_second ? hear_number(peer) : 0);
    struct rdma_cm_id *listener = listen_on(id->channel, RDMA_PS_TCP, LOOPBACK);

    if (!is_second)
        tell_number(peer, port_of(id));
    meet(peer);
    check_ok(rdma_resolve_addr(id, NULL, rdma_get_local_addr(listener), 1000));
    expect_event(id->channel, ADDR_RESOLVED);
    check_ok(rdma_resolve_route(id, 1000));
    expect_event(id->channel, ROUTE_RESOLVED);
    check_ok(rdma_connect(id, bare_terms()));
    check_address(rdma_get_peer_addr(expect_request(id->channel).id), LOOPBACK, port_of(id));
    meet(peer);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(ids_of_one_process_share_a_port, sharings),
        CASE_FOR_EACH(processes_share_a_port_alike, sharings),
        CASE(the_host_can_keep_ipv6_to_itself),
        CASE_FOR_EACH(each_process_on_a_port_gets_the_requests_for_its_address, neighbourhoods),
        CASE(exactly_one_of_those_that_race_for_a_port_gets_it),
        CASE(reusable_processes_connect_from_one_port),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
