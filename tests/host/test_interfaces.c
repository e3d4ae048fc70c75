/* A RoCE port follows what `ip` does to its interface. */
#include <stdlib.h>
#include <sys/resource.h>

#include "faults/fixture.h"
#include "host/fixture.h"

#define SECOND_ADDRESS "10.76.0.9"

static struct ibv_context *open_own_host(void)
{
    move_to_own_host("mlx5-roce");
    use_gid(IPV4_V2);
    return open_device();
}

static void expect_port(struct ibv_context *context, enum ibv_event_type type,
                        const char *physical_state)
{
    check_equal(expect_async_event(context, type).element.port_num, PORT);
    check_equal(query_port(context).state,
                type == IBV_EVENT_PORT_ERR ? IBV_PORT_DOWN : IBV_PORT_ACTIVE);
    check_text(line_of("/sys/class/infiniband/mlx5_0/ports/1/phys_state"), physical_state);
}

static void a_link_that_is_set_down_takes_the_port_and_its_gids(void)
{
    struct ibv_context *context = open_own_host();
    struct ibv_gid_entry entry;

    ip("link set eth0 down");
    expect_port(context, IBV_EVENT_PORT_ERR, "3: Disabled");
    expect_async_event(context, IBV_EVENT_GID_CHANGE);
    check_equal(ibv_query_gid_ex(context, PORT, IPV4_V2, &entry, 0), ENODATA);
    check_equal(ibv_query_gid_ex(context, PORT, LINK_LOCAL_V2, &entry, 0), 0);

    ip("link set eth0 up");
    expect_port(context, IBV_EVENT_PORT_ACTIVE, "5: LinkUp");
    expect_async_event(context, IBV_EVENT_GID_CHANGE);
    check_equal(index_of(context, OWN_ADDRESS), IPV4_V2);
    check_text(line_of("/sys/class/infiniband/mlx5_0/ports/1/counters/link_downed"), "1");
    expect_no_async_event(context);
}

static void a_pulled_cable_leaves_the_gids(void)
{
    struct ibv_context *context = open_own_host();

    ip("link set far0 down");
    expect_port(context, IBV_EVENT_PORT_ERR, "2: Polling");
    check_equal(index_of(context, OWN_ADDRESS), IPV4_V2);
    ip("link set far0 up");
    expect_port(context, IBV_EVENT_PORT_ACTIVE, "5: LinkUp");
    expect_no_async_event(context);
}

static void a_flap_by_fault_takes_the_gids_too(void)
{
    struct ibv_context *context = open_own_host();
    struct verbatim_fault *fault = add_fault("port:now:down");

    expect_port(context, IBV_EVENT_PORT_ERR, "2: Polling");
    expect_async_event(context, IBV_EVENT_GID_CHANGE);
    check_equal(index_of(context, OWN_ADDRESS), -1);
    dispose(fault);
    expect_port(context, IBV_EVENT_PORT_ACTIVE, "5: LinkUp");
    expect_async_event(context, IBV_EVENT_GID_CHANGE);
    check_equal(index_of(context, OWN_ADDRESS), IPV4_V2);
}

static void infiniband_does_not_follow(void)
{
    struct end one = default_end();
    struct end other = default_end();

    move_to_own_host("ib");
    connect_ends(&one, &other);
    ip("link set eth0 down");
    perform(&one, IBV_WR_RDMA_WRITE, 8);
    check_equal(query_port(one.context).state, IBV_PORT_ACTIVE);
    expect_no_async_event(one.context);
}

static void connections_outlast_an_outage_only_within_their_retries(void)
{
    struct ibv_context *context = open_own_host();
    struct end patient[] = {default_end(), default_end()};
    struct end impatient[] = {impatient_end(), impatient_end()};

    patient[0].attr.timeout = 14;
    patient[0].attr.retry_cnt = 7;
    connect_ends(&patient[0], &patient[1]);
    connect_ends(&impatient[0], &impatient[1]);
    ip("link set eth0 down");
    expect_async_event(context, IBV_EVENT_PORT_ERR);
    prepare(impatient, IBV_WR_RDMA_WRITE, 8);
    complete(impatient, IBV_WC_RETRY_EXC_ERR);
    expect_explanation("port is down", "eth0");

    fill_pattern(patient->buffer, 8, 1);
    post_send(patient, IBV_WR_RDMA_WRITE, 8);
    check_zeros(patient[1].buffer, 8);
    ip("link set eth0 up");
    expect_completion(patient->cq, IBV_WC_SUCCESS);
    check_pattern(patient[1].buffer, 8, 1);
}

static void addresses_come_and_go(void)
{
    struct ibv_context *context = open_own_host();
    struct end ends[] = {impatient_end(), impatient_end()};

    ip("address add " SECOND_ADDRESS "/24 dev eth0");
    expect_async_event(context, IBV_EVENT_GID_CHANGE);

    int index = index_of(context, SECOND_ADDRESS);

    check(index > IPV4_V2);
    check_text(line_of("/sys/class/infiniband/mlx5_0/ports/1/gid_attrs/types/%d", index - 1),
               "IB/RoCE v1");
    use_gid((unsigned)index);
    connect_ends(&ends[0], &ends[1]);
    perform(ends, IBV_WR_RDMA_WRITE, 8);

    ip("address del " SECOND_ADDRESS "/24 dev eth0");
    expect_async_event(context, IBV_EVENT_GID_CHANGE);
    check_equal(index_of(context, SECOND_ADDRESS), -1);
    check_equal(query_port(context).state, IBV_PORT_ACTIVE);
    prepare(ends, IBV_WR_RDMA_WRITE, 8);
    complete(ends, IBV_WC_RETRY_EXC_ERR);
    expect_explanation(SECOND_ADDRESS, "gone");
    check_refused(ibv_create_ah(ends->pd, &ends->attr.ah_attr), ENODATA);
}

static void a_new_address_takes_the_first_empty_index(void)
{
    struct ibv_context *context = open_own_host();

    ip("address del " OWN_ADDRESS "/24 dev eth0");
    ip("address add " SECOND_ADDRESS "/24 dev eth0");
    check_equal(index_of(context, SECOND_ADDRESS), IPV4_V2);
}

static void a_port_follows_its_address_to_a_new_interface(void)
{
    struct ibv_context *context = open_own_host();

    ip("link del eth0");
    check_equal(query_port(context).state, IBV_PORT_DOWN);
    ip("link add eth1 up type veth peer name far1; ip link set far1 up; "
       "ip address add " OWN_ADDRESS "/24 dev eth1");
    check_equal(query_port(context).state, IBV_PORT_ACTIVE);
    check_equal(index_of(context, OWN_ADDRESS), IPV4_V2);
    check_text(line_of("/sys/class/infiniband/mlx5_0/ports/1/gid_attrs/ndevs/1"), "eth1");
}

static void add_second_cable(void)
{
    move_to_own_host("roce");
    ip("link add eth1 up type veth peer name far1; ip link set far1 up; "
       "ip address add 10.75.0.1/24 dev eth1");
}

static void a_lone_port_is_up_while_any_of_its_cables_is(void)
{
    struct end ends[] = {default_end(), default_end()};

    add_second_cable();

    struct ibv_context *context = open_device();

    use_gid((unsigned)index_of(context, "10.75.0.1"));
    connect_ends(&ends[0], &ends[1]);
    ip("link set eth0 down");
    expect_async_event(context, IBV_EVENT_GID_CHANGE);
    perform(ends, IBV_WR_RDMA_WRITE, 8);
    ip("link set eth1 down");
    expect_async_event(context, IBV_EVENT_PORT_ERR);
}

static void each_of_several_ports_has_its_own_interface(void)
{
    struct ibv_port_attr second;

    add_second_cable();
    setenv("VERBATIM_PORTS", "2", true);

    struct ibv_context *context = open_device();

    ip("link set eth1 down");
    check_equal(expect_async_event(context, IBV_EVENT_PORT_ERR).element.port_num, 2);
    check_equal(ibv_query_port(context, 2, &second), 0);
    check_equal(second.state, IBV_PORT_DOWN);
    check_equal(query_port(context).state, IBV_PORT_ACTIVE);
}

static void a_smaller_mtu_stops_only_the_packets_that_no_longer_fit(void)
{
    struct ibv_context *context = open_own_host();
    struct end ends[] = {impatient_end(), impatient_end()};

    connect_ends(&ends[0], &ends[1]);
    perform(ends, IBV_WR_RDMA_WRITE, 4 * KIB);
    ip("link set eth0 mtu 1000");
    check_equal(query_port(context).active_mtu, IBV_MTU_512);
    perform(ends, IBV_WR_RDMA_WRITE, 512);
    prepare(ends, IBV_WR_RDMA_WRITE, 513);
    complete(ends, IBV_WC_RETRY_EXC_ERR);
    expect_explanation("path_mtu", "1024", "512", "eth0");
}

static void following_starts_again_after_the_last_close(void)
{
    dispose(open_own_host());

    struct ibv_context *context = open_device();

    ip("link set eth0 down");
    expect_async_event(context, IBV_EVENT_PORT_ERR);
}

static long context_switches(void)
{
    struct rusage usage;

    check_equal(getrusage(RUSAGE_SELF, &usage), 0);
    return usage.ru_nvcsw;
}

/* The kernel may tell of the new link and its IPv6 addresses meanwhile, but a poll would be more.
 */
static void following_costs_no_wakings(void)
{
    struct ibv_context *context = open_own_host();
    long before = context_switches();

    check(!is_readable(context->async_fd, 300));
    check(context_switches() - before < 10);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(a_link_that_is_set_down_takes_the_port_and_its_gids),
        CASE(a_pulled_cable_leaves_the_gids),
        CASE(a_flap_by_fault_takes_the_gids_too),
        CASE(infiniband_does_not_follow),
        CASE(connections_outlast_an_outage_only_within_their_retries),
        CASE(addresses_come_and_go),
        CASE(a_new_address_takes_the_first_empty_index),
        CASE(a_port_follows_its_address_to_a_new_interface),
        CASE(a_lone_port_is_up_while_any_of_its_cables_is),
        CASE(each_of_several_ports_has_its_own_interface),
        CASE(a_smaller_mtu_stops_only_the_packets_that_no_longer_fit),
        CASE(following_starts_again_after_the_last_close),
        CASE(following_costs_no_wakings),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
