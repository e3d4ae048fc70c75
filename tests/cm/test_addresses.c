/* Binding, resolving, options, and looking up names. */
#include <net/if.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "cm/fixture.h"

/* Reserved for documentation. The device only compares it with the host's addresses. */
#define FOREIGN "203.0.113.77"
#define ORDINARY_USER 64001

static void an_address_brings_a_device_and_the_wildcard_does_not(void)
{
    struct rdma_cm_id *wildcard = bound_id(RDMA_PS_TCP, "0.0.0.0", 0);
    struct rdma_cm_id *specific = bound_id(RDMA_PS_TCP, LOOPBACK, 0);
    struct ibv_qp_init_attr init = default_end().init;
    int count;
    struct ibv_context **devices = rdma_get_devices(&count);

    check(port_of(wildcard) >= 1024 && port_of(specific) != port_of(wildcard));
    check_address(rdma_get_local_addr(specific), LOOPBACK, port_of(specific));
    check_address(rdma_get_peer_addr(specific), "0.0.0.0", 0);
    check_equal(count, 1);
    check(specific->verbs == devices[0] && !devices[1]);
    check(specific->pd->context == specific->verbs);
    check_equal(specific->port_num, 1);
    check_equal(specific->route.addr.addr.ibaddr.pkey, is_on_roce(specific) ? 0 : 0xffff);
    rdma_free_devices(devices);
    expect_silence();

    check(!wildcard->verbs);
    require_verbatim("upstream's library crashes");
    check_fails(rdma_create_qp(wildcard, NULL, &init), EINVAL);
    expect_explanation("rdma_create_qp", "no device");
}

static void bad_addresses_are_refused(void)
{
    struct rdma_cm_id *id = create_id(NULL, RDMA_PS_TCP);
    struct sockaddr_storage other = {.ss_family = AF_UNIX};

    check_fails(rdma_bind_addr(id, at(FOREIGN, 0)), EADDRNOTAVAIL);
    expect_explanation(FOREIGN, "not an address of this host");
    check_fails(rdma_bind_addr(id, NULL), EINVAL);
    check_fails(rdma_bind_addr(id, (struct sockaddr *)&other), EINVAL);
    check_fails(rdma_bind_addr(id, at("::ffff:127.0.0.1", 0)), EADDRNOTAVAIL);
    check_ok(rdma_bind_addr(id, at(LOOPBACK, 0)));
    /* The state is judged before the address. */
    check_fails(rdma_bind_addr(id, at(FOREIGN, 0)), EINVAL);
}

static void a_link_local_address_needs_its_interface(void)
{
    struct rdma_cm_id *id = create_id(NULL, RDMA_PS_TCP);
    struct sockaddr_in6 address;

    memcpy(&address, at("fe80::77", 0), sizeof(address));
    check_fails(rdma_bind_addr(id, (struct sockaddr *)&address), EINVAL);
    expect_explanation("fe80::77", "sin6_scope_id");
    address.sin6_scope_id = INT32_MAX;
    check_fails(rdma_bind_addr(id, (struct sockaddr *)&address), ENODEV);
    address.sin6_scope_id = if_nametoindex("lo");
    check_fails(rdma_bind_addr(id, (struct sockaddr *)&address), ENODEV);
    expect_explanation("fe80::77", "interface", decimal(address.sin6_scope_id));
}

static void families_that_differ_are_refused_and_leave_the_id_bound(void)
{
    struct rdma_cm_id *id = create_id(NULL, RDMA_PS_TCP);

    check_fails(rdma_resolve_addr(id, at(LOOPBACK, 0), at("::1", 5), 1000), EINVAL);
    expect_explanation(LOOPBACK, "[::1]:5", "families");
    check_fails(rdma_bind_addr(id, at(LOOPBACK, 0)), EINVAL);
    check_fails(rdma_resolve_addr(id, at("::1", 0), at("::1", 5), 1000), EINVAL);
    check_fails(rdma_resolve_addr(bound_id(RDMA_PS_TCP, "::", 0), NULL, at(LOOPBACK, 5), 1000),
                EINVAL);
    /* An id that is bound takes no notice of a source. */
    check_ok(rdma_resolve_addr(id, at(FOREIGN, 0), at(LOOPBACK, 5), 1000));
    check_address(rdma_get_local_addr(id), LOOPBACK, port_of(id));
}

static void a_destination_without_a_route_is_refused_at_once(void)
{
    struct rdma_event_channel *channel = create_event_channel();
    struct rdma_cm_id *id = create_id(channel, RDMA_PS_TCP);

    check_fails(rdma_resolve_addr(id, NULL, at("::ffff:127.0.0.1", 5), 1000), ENETUNREACH);
    expect_explanation("rdma_resolve_addr", "no route");
    check_equal(rdma_get_dst_port(id), 0);
    expect_no_event(channel);
}

static void a_route_needs_time_and_a_device(void)
{
    struct rdma_event_channel *channel = create_event_channel();
    struct rdma_cm_id *id = create_id(channel, RDMA_PS_TCP);

    check_ok(rdma_resolve_addr(id, NULL, at(LOOPBACK, 7), 1000));
    /* Upstream's library crashes. */
    if (is_verbatim())
        check_fails(rdma_resolve_route(id, 1000), EINVAL);
    expect_explanation("rdma_resolve_route", "RDMA_CM_EVENT_ADDR_RESOLVED");
    expect_event(channel, ADDR_RESOLVED);
    check_fails(rdma_resolve_route(id, 0), EINVAL);
    expect_explanation("rdma_resolve_route", "timeout_ms is 0");
    check_ok(rdma_resolve_route(id, 1000));
}

static void unknown_port_spaces_are_refused(void)
{
    struct rdma_cm_id *id = NULL;

    check_fails(rdma_create_id(NULL, &id, NULL, 0x77), EINVAL);
    expect_explanation("port space", "0x77");
    check(!id);
}

static void infiniband_s_own_addresses_are_not_supported(void)
{
    struct sockaddr_storage native = {.ss_family = AF_IB};
    struct rdma_cm_id *id;

    require_verbatim("Linux has them");
    check_fails(rdma_create_id(NULL, &id, NULL, RDMA_PS_IPOIB), EOPNOTSUPP);
    check_fails(rdma_bind_addr(create_id(NULL, RDMA_PS_TCP), (struct sockaddr *)&native),
                EOPNOTSUPP);
}

static void port_spaces_are_apart_from_each_other_and_from_sockets(void)
{
    unsigned port = port_of(listen_on(NULL, RDMA_PS_TCP, LOOPBACK));
    int tcp = socket(AF_INET, SOCK_STREAM, 0);

    check_ok(rdma_listen(bound_id(RDMA_PS_UDP, LOOPBACK, port), 1));
    check_ok(rdma_listen(bound_id(RDMA_PS_IB, LOOPBACK, port), 1));
    /* At an address of its own, where no other program's socket can be in the way. */
    check_ok(bind(tcp, at("127.86.66.84", 0), sizeof(struct sockaddr_in)));

    struct sockaddr_in taken = {0};
    socklen_t size = sizeof(taken);

    check_ok(getsockname(tcp, (struct sockaddr *)&taken, &size));
    bound_id(RDMA_PS_TCP, "127.86.66.84", ntohs(taken.sin_port));
    close(tcp);
}

static void listening_unbound_picks_a_port(void)
{
    struct rdma_event_channel *channel = create_event_channel();
    struct rdma_cm_id *listener = create_id(channel, RDMA_PS_TCP);

    check_ok(rdma_listen(listener, 1));
    check_address(rdma_get_local_addr(listener), "0.0.0.0", port_of(listener));
    request_from(channel, LOOPBACK, port_of(listener));
    check(expect_request(channel).listen_id == listener);
}

static void low_ports_take_privilege(void)
{
    if (geteuid() == 0)
        become_user(ORDINARY_USER);
    check_fails(rdma_bind_addr(create_id(NULL, RDMA_PS_TCP), at(LOOPBACK, 1023)), EACCES);
    expect_explanation("1023", "CAP_NET_BIND_SERVICE");
}

static const struct resolution {
    const char *name;
    const char *given_source;
    const char *given_destination;
    const char *source;
    const char *destination;
} resolutions[] = {
    {"loopback", NULL, LOOPBACK, LOOPBACK, LOOPBACK},
    {"other_loopback", NULL, "127.1.2.3", LOOPBACK, "127.1.2.3"},
    {"given_source", "127.0.0.9", LOOPBACK, "127.0.0.9", LOOPBACK},
    {"wildcards", "0.0.0.0", "0.0.0.0", LOOPBACK, LOOPBACK},
    {"ipv6", NULL, "::1", "::1", "::1"},
    {"ipv6_wildcard", NULL, "::", "::1", "::1"},
};

static void check_path(const struct rdma_cm_id *id)
{
    const struct ibv_sa_path_rec *path = id->route.path_rec;
    struct ibv_port_attr port = query_port(id->verbs);
    bool is_in_table = false;

    check_equal(id->route.num_paths, 1);
    check_equal(path->preference,
                IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL);
    check_equal(path->mtu, port.active_mtu);
    check_equal(path->pkey, 0xffff);
    /* On RoCE, Linux leaves part of a MAC address in their place. */
    check(is_on_roce(id) || (ntohs(path->slid) == port.lid && ntohs(path->dlid) == port.lid));
    check(memcmp(path->sgid.raw, id->route.addr.addr.ibaddr.sgid.raw, 16) == 0);
    check(memcmp(path->dgid.raw, id->route.addr.addr.ibaddr.dgid.raw, 16) == 0);
    for (int index = 0; index < port.gid_tbl_len && !is_in_table; index++) {
        union ibv_gid gid;

        check_equal(ibv_query_gid(id->verbs, id->port_num, index, &gid), 0);
        is_in_table = gid.global.interface_id != 0 && memcmp(gid.raw, path->sgid.raw, 16) == 0;
    }
    check(is_in_table);
}

static void resolving_finds_a_source_a_device_and_a_path(void)
{
    const struct resolution *row = case_row();
    struct rdma_event_channel *channel = create_event_channel();
    struct rdma_cm_id *id = create_id(channel, RDMA_PS_TCP);

    check_ok(rdma_resolve_addr(id, row->given_source ? at(row->given_source, 0) : NULL,
                               at(row->given_destination, 4420), 1000));
    /* The destination is there at once, and the rest when the event is taken. */
    check_address(rdma_get_peer_addr(id), row->given_destination, 4420);
    check(!id->verbs && port_of(id) == 0);
    check(expect_event(channel, ADDR_RESOLVED).id == id);
    check(id->verbs && port_of(id) != 0);
    check_address(rdma_get_local_addr(id), row->source, port_of(id));
    check_address(rdma_get_peer_addr(id), row->destination, 4420);
    check_equal(ntohs(rdma_get_dst_port(id)), 4420);
    check_equal(id->route.num_paths, 0);

    check_ok(rdma_resolve_route(id, 1000));
    expect_event(channel, ROUTE_RESOLVED);
    check_path(id);
    expect_silence();
}

static void another_host_is_an_address_error_and_the_id_can_try_again(void)
{
    struct rdma_event_channel *channel = create_event_channel();
    struct rdma_cm_id *id = create_id(channel, RDMA_PS_TCP);

    require_verbatim("it is for want of a key");
    check_ok(rdma_resolve_addr(id, NULL, at(FOREIGN, 7), 1000));
    expect_failure(channel, ADDR_ERROR, -EHOSTUNREACH);
    check_address(rdma_get_peer_addr(id), FOREIGN, 7);
    expect_explanation(FOREIGN, "not an address of this host");
    check_ok(rdma_resolve_addr(id, NULL, at(LOOPBACK, 7), 1000));
    expect_event(channel, ADDR_RESOLVED);

    check_fails(rdma_resolve_addr(create_id(NULL, RDMA_PS_TCP), NULL, at(FOREIGN, 7), 1000),
                EHOSTUNREACH);
}

static void calls_out_of_order_name_the_state(void)
{
    struct rdma_cm_id *id = create_id(NULL, RDMA_PS_TCP);
    struct rdma_cm_id *request;

    check_fails(rdma_accept(listen_on(NULL, RDMA_PS_TCP, LOOPBACK), bare_terms()), EINVAL);
    expect_explanation("rdma_accept", "is listening");
    check_fails(rdma_disconnect(id), EINVAL);
    expect_explanation("rdma_disconnect", "has no address yet");
    check_ok(rdma_resolve_addr(id, NULL, at(LOOPBACK, 7), 1000));
    check_fails(rdma_connect(id, bare_terms()), EINVAL);
    expect_explanation("rdma_connect", "an address but no route");
    require_verbatim("upstream's library waits for ever");
    check_fails(rdma_get_request(id, &request), EINVAL);
}

static void bad_options_are_refused(void)
{
    struct rdma_cm_id *id = create_id(NULL, RDMA_PS_TCP);
    struct ibv_path_data path = {0};
    uint8_t timeout = 10;
    int one = 1;

    check_fails(rdma_set_option(id, RDMA_OPTION_ID, 99, &one, sizeof(one)), ENOSYS);
    check_fails(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &one, sizeof(one)), EINVAL);
    expect_explanation("RDMA_OPTION_ID_TOS", "4", "1");
    check_fails(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, NULL, 1), EFAULT);
    check_fails(rdma_set_option(id, RDMA_OPTION_ID, 99, NULL, 1), EFAULT);
    check_fails(rdma_set_option(create_id(NULL, RDMA_PS_UDP), RDMA_OPTION_ID,
                                RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1),
                EINVAL);
    check_ok(rdma_resolve_addr(id, NULL, at(LOOPBACK, 7), 1));
    check_fails(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &one, sizeof(one)),
                EINVAL);
    check_fails(rdma_set_option(id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &path, sizeof(path)),
                EINVAL);
    expect_explanation("RDMA_OPTION_IB_PATH", "flags");
}

static const struct lookup {
    const char *name;
    const char *node;
    struct rdma_addrinfo hints;
    const char *ip;
    int qp_type;
    int space;
} lookups[] = {
    {"plain", LOOPBACK, {0}, LOOPBACK, IBV_QPT_RC, RDMA_PS_TCP},
    {"name", "localhost", {.ai_family = AF_INET}, LOOPBACK, IBV_QPT_RC, RDMA_PS_TCP},
    {"ipv6", "::1", {.ai_flags = RAI_NUMERICHOST}, "::1", IBV_QPT_RC, RDMA_PS_TCP},
    {"udp", LOOPBACK, {.ai_port_space = RDMA_PS_UDP}, LOOPBACK, IBV_QPT_UD, RDMA_PS_UDP},
    {"ud", LOOPBACK, {.ai_qp_type = IBV_QPT_UD}, LOOPBACK, IBV_QPT_UD, RDMA_PS_UDP},
    {"uc",
     LOOPBACK,
     {.ai_qp_type = IBV_QPT_UC, .ai_port_space = RDMA_PS_IB},
     LOOPBACK,
     IBV_QPT_UC,
     RDMA_PS_IB},
    {"passive",
     NULL,
     {.ai_flags = RAI_PASSIVE, .ai_family = AF_INET},
     "0.0.0.0",
     IBV_QPT_RC,
     RDMA_PS_TCP},
};

static void getaddrinfo_follows_its_hints(void)
{
    const struct lookup *row = case_row();
    bool passive = row->hints.ai_flags & RAI_PASSIVE;
    struct rdma_addrinfo *info;

    unsetenv("TEST_STAND_INS");
    check_ok(rdma_getaddrinfo(row->node, "7471", &row->hints, &info));
    check_address(passive ? info->ai_src_addr : info->ai_dst_addr, row->ip, 7471);
    check_equal(passive ? info->ai_dst_len : info->ai_src_len, 0);
    check_equal(info->ai_flags, passive ? RAI_PASSIVE : 0);
    check_equal(info->ai_family, at(row->ip, 0)->sa_family);
    check_equal(info->ai_qp_type, row->qp_type);
    check_equal(info->ai_port_space, row->space);
    rdma_freeaddrinfo(info);
}

static void getaddrinfo_takes_addresses_from_hints_and_refuses_nonsense(void)
{
    struct rdma_addrinfo hints = {
        .ai_flags = RAI_NUMERICHOST,
        .ai_src_addr = at("127.0.0.9", 0),
        .ai_src_len = sizeof(struct sockaddr_in),
        .ai_dst_addr = at(LOOPBACK, 9),
        .ai_dst_len = sizeof(struct sockaddr_in),
    };
    struct rdma_addrinfo *info;

    check_ok(rdma_getaddrinfo(NULL, NULL, &hints, &info));
    check(info->ai_dst_addr != hints.ai_dst_addr);
    check_address(info->ai_src_addr, "127.0.0.9", 0);
    check_address(info->ai_dst_addr, LOOPBACK, 9);
    rdma_freeaddrinfo(info);

    check_fails(rdma_getaddrinfo(NULL, NULL, NULL, &info), EINVAL);
    check_equal(rdma_getaddrinfo("not a number", "1", &hints, &info), EAI_NONAME);
    hints.ai_qp_type = IBV_QPT_UD;
    hints.ai_port_space = RDMA_PS_TCP;
    check_equal(rdma_getaddrinfo(LOOPBACK, "1", &hints, &info), EAI_SOCKTYPE);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(an_address_brings_a_device_and_the_wildcard_does_not),
        CASE(bad_addresses_are_refused),
        CASE(a_link_local_address_needs_its_interface),
        CASE(families_that_differ_are_refused_and_leave_the_id_bound),
        CASE(a_destination_without_a_route_is_refused_at_once),
        CASE(a_route_needs_time_and_a_device),
        CASE(unknown_port_spaces_are_refused),
        CASE(infiniband_s_own_addresses_are_not_supported),
        CASE(port_spaces_are_apart_from_each_other_and_from_sockets),
        CASE(listening_unbound_picks_a_port),
        CASE(low_ports_take_privilege),
        CASE_FOR_EACH(resolving_finds_a_source_a_device_and_a_path, resolutions),
        CASE(another_host_is_an_address_error_and_the_id_can_try_again),
        CASE(calls_out_of_order_name_the_state),
        CASE(bad_options_are_refused),
        CASE_FOR_EACH(getaddrinfo_follows_its_hints, lookups),
        CASE(getaddrinfo_takes_addresses_from_hints_and_refuses_nonsense),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
