/* Two cables between two hosts, with a connection over each, as in multipath storage. */
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>

#include "cm/fixture.h"
#include "network/cables.h"
#include "network/fixture.h"

#define ABOUT_67_MS 14
#define ABOUT_2_S 19

/* For waits that last as long as the kernel's timers do. */
#define sleep_until(condition)                                                                     \
    for (uint64_t start_ = now_ms(); !(condition); sleep_ms(5))                                    \
    TRACED(keep_waiting(start_, #condition))

static struct peer peer;
static bool is_other_host;
static struct end ends[CABLES];

static void connect_by_manager(unsigned cable, bool is_server)
{
    struct side side = {is_server, peer, create_event_channel(), .end = ends[cable]};
    uint8_t timeout = ends[cable].attr.timeout;

    if (is_server) {
        side.listener = listen_on(side.channel, RDMA_PS_TCP,
                                  strchr(cable_address(0, 0), ':') ? "::" : "0.0.0.0");
        tell_number(peer, port_of(side.listener));
    } else {
        side.id = route_to(side.channel, RDMA_PS_TCP, cable_address(cable, !is_other_host),
                           hear_number(peer));
        check_ok(rdma_set_option(side.id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout,
                                 sizeof(timeout)));
    }
    connect_sides(&side);
    ends[cable] = side.end;
}

static void connect_from_one_side(unsigned cable)
{
    connect_by_manager(cable, is_other_host);
}

static void connect_from_either_side(unsigned cable)
{
    connect_by_manager(cable, is_other_host == (cable == 0));
}

static uint8_t find_gid(struct ibv_context *context, const char *ip, union ibv_gid *gid)
{
    union ibv_gid wanted = {.raw = {[10] = 0xff, 0xff}};

    check(inet_pton(AF_INET, ip, &wanted.raw[12]) == 1 || inet_pton(AF_INET6, ip, &wanted) == 1);
    for (uint8_t index = 0; ibv_query_gid(context, PORT, index, gid) == 0; index++) {
        if (!memcmp(gid, &wanted, sizeof(wanted)))
            return index;
    }
    fail_case("%s has no GID for %s", ibv_get_device_name(context->device), ip);
}

static void connect_by_gid(unsigned cable)
{
    struct end *end = &ends[cable];
    struct card remote;

    end_open(end);

    uint8_t index = find_gid(end->context, cable_address(cable, is_other_host), &end->card.gid);

    tell(peer, &end->card, sizeof(end->card));
    hear(peer, &remote, sizeof(remote));
    end_aim(end, &remote);
    end->attr.ah_attr.is_global = true;
    end->attr.ah_attr.grh.sgid_index = index;
    end_raise(end, IBV_QPS_RTS);
    meet(peer);
}

static int close_device(void *context)
{
    return ibv_close_device(context);
}

static void open_device_of(unsigned cable)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);

    check(devices && devices[0] && devices[1]);
    ends[cable].context = keep(ibv_open_device(devices[cable]), close_device);
    ibv_free_device_list(devices);
}

static void connect_devices(unsigned cable)
{
    open_device_of(cable);
    end_connect(&ends[cable], peer);
}

static const struct setup {
    const char *name;
    void (*connect)(unsigned cable);
    unsigned pulled;
    const char *kind;
    const char *devices;
    enum addressing addressing;
} setups[] =
    {
        {"connection manager, first cable", connect_from_one_side, 0, "roce", "1"},
        {"connection manager, second cable", connect_from_one_side, 1, "roce", "1"},
        {"connection manager, InfiniBand", connect_from_one_side, 0, "ib", "1"},
        {"connection manager, two devices", connect_from_one_side, 0, "roce", "2"},
        {"from either side, first cable", connect_from_either_side, 0, "roce", "1"},
        {"from either side, second cable", connect_from_either_side, 1, "roce", "1"},
        {"GID index, first cable", connect_by_gid, 0, "roce", "1"},
        {"GID index, second cable", connect_by_gid, 1, "roce", "1"},
        {"GID index, IPv6", connect_by_gid, 0, "roce", "1", OVER_IPV6},
        {"GID index, one subnet", connect_by_gid, 0, "roce", "1", ONE_SUBNET_ROUTED_BY_SOURCE},
        {"two devices, first cable", connect_devices, 0, "roce", "2"},
        {"two devices, second cable", connect_devices, 1, "roce", "2"},
        {"two devices, by LID", connect_devices, 0, "ib", "2"},
},
  returns[] = {
      {"connection manager", connect_from_one_side, 1, "roce", "1"},
      {"GID index", connect_by_gid, 0, "roce", "1"},
      {"two devices", connect_devices, 1, "roce", "2"},
};

static void check_one_connection_on_each(void)
{
    sleep_until(count_connections_on(0) == 1 && count_connections_on(1) == 1 &&
                count_tcp_sockets(TCP_ESTABLISHED) == CABLES);
    meet(peer);
}

static void connect_both(const struct setup *setup, uint8_t timeout)
{
    setenv("VERBATIM_DEVICE", setup->kind, true);
    setenv("VERBATIM_DEVICES", setup->devices, true);
    lay_cables(setup->addressing);
    is_other_host = fork_peer(&peer);
    for (unsigned cable = 0; cable < CABLES; cable++) {
        ends[cable] = default_end();
        ends[cable].attr.timeout = timeout;
        setup->connect(cable);
        perform(&ends[cable], IBV_WR_RDMA_WRITE, 8);
    }
    check_one_connection_on_each();
}

static struct ibv_wc sleep_until_completion(struct ibv_cq *cq)
{
    struct ibv_wc wc;
    int count;

    sleep_until((count = ibv_poll_cq(cq, 1, &wc)) != 0);
    check_equal(count, 1);
    return wc;
}

/* Asking makes the device take in what has happened to the interfaces. */
static bool is_port_down(const struct end *end)
{
    struct ibv_port_attr port;

    check_equal(ibv_query_port(end->context, PORT, &port), 0);
    return port.state == IBV_PORT_DOWN;
}

static bool is_roce(const struct setup *setup)
{
    return !strcmp(setup->kind, "roce");
}

/*
 * Only RoCE follows interfaces, and a lone port outlives one cable. The first cable has a switch in
 * it, so its far end keeps its carrier.
 */
static bool port_follows_cable(const struct setup *setup)
{
    return is_roce(setup) && !strcmp(setup->devices, "2") && (!is_other_host || setup->pulled != 0);
}

static void expect_cause(const struct setup *setup)
{
    const char *own = cable_address(setup->pulled, is_other_host);
    const char *far = cable_address(setup->pulled, !is_other_host);
    char cause[200];

    if (port_follows_cable(setup)) {
        snprintf(cause, sizeof(cause),
                 "the port is down, since its interface, eth%u, %s, so %s is out of reach",
                 setup->pulled, is_other_host ? "has no carrier" : "is down", far);
    } else if (is_roce(setup) && !is_other_host) {
        snprintf(cause, sizeof(cause),
                 "%s is gone, since its address was deleted or its interface is down, so %s is out "
                 "of reach",
                 own, far);
    } else {
        snprintf(cause, sizeof(cause), "on %s has not answered|on %s has been out of reach", far,
                 far);
    }
    expect_explanation("retries exceeded", cause);
}

static void pulled_cable_fails_only_its_own_connection(void)
{
    const struct setup *setup = case_row();
    struct end *cut = &ends[setup->pulled];
    struct end *spared = &ends[!setup->pulled];

    connect_both(setup, ABOUT_67_MS);
    expect_silence();
    meet(peer);
    if (!is_other_host)
        pull_cable(setup->pulled);
    meet(peer);
    /* The kernel takes up to a second to tell of a lost carrier. */
    if (is_other_host && port_follows_cable(setup))
        sleep_until(is_port_down(cut));
    /* The budget of the side that accepted a connection is the other side's to choose. */
    post_send(cut, IBV_WR_RDMA_WRITE, 8);
    perform(spared, IBV_WR_RDMA_WRITE, spared->size);
    check_equal(sleep_until_completion(cut->cq).status, IBV_WC_RETRY_EXC_ERR);
    expect_cause(setup);
    perform(spared, IBV_WR_RDMA_READ, spared->size);
    meet(peer);
}

/* A device that knows of the outage sends nothing. One that does not loses its connection. */
static void check_that_nothing_is_lost(bool is_known)
{
    const struct setup *setup = case_row();
    struct end *cut = &ends[setup->pulled];

    connect_both(setup, ABOUT_2_S);
    if (!is_other_host) {
        if (is_known) {
            pull_cable(setup->pulled);
            check_equal(is_port_down(cut), port_follows_cable(setup));
        } else {
            damage_cable(setup->pulled);
        }
        for (uint64_t i = 0; i < 10; i++) {
            prepare(cut, IBV_WR_ATOMIC_FETCH_AND_ADD, 8)->wr.atomic.compare_add = 1;
            cut->sges[0].addr += 8 * i;
            post(cut);
        }
        if (!is_known)
            sleep_until(count_connections_on(setup->pulled) == 0);
        perform(&ends[!setup->pulled], IBV_WR_RDMA_WRITE, 8);
        /* Long enough to have found a way over the other cable. */
        sleep_ms(300);
        expect_no_completion(cut->cq);
        (is_known ? plug_cable : mend_cable)(setup->pulled);
        for (uint64_t i = 0; i < 10; i++) {
            check_equal(sleep_until_completion(cut->cq).status, IBV_WC_SUCCESS);
            check_equal(((uint64_t *)cut->buffer)[i], i);
        }
    }
    meet(peer);
    if (is_other_host)
        check_equal(*(uint64_t *)cut->buffer, 10);
    check_one_connection_on_each();
    expect_silence();
}

static void cable_that_comes_back_loses_nothing(void)
{
    check_that_nothing_is_lost(true);
}

static void cable_that_is_mended_loses_nothing(void)
{
    check_that_nothing_is_lost(false);
}

static void cables_that_share_a_route_are_explained(void)
{
    connect_both(&(struct setup){"", connect_by_gid, 0, "roce", "1", ONE_SUBNET}, ABOUT_2_S);
    expect_explanation("from 10.77.0.11 to 10.77.0.12", "leaves by eth0", "not by eth1", "ip rule");
    check_equal(count_explanations("from 10.77.0.1 to"), 0);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(pulled_cable_fails_only_its_own_connection, setups),
        CASE_FOR_EACH(cable_that_comes_back_loses_nothing, returns),
        CASE_FOR_EACH(cable_that_is_mended_loses_nothing, returns),
        CASE(cables_that_share_a_route_are_explained),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
