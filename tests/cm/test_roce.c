/* What is different on Ethernet: paths that no subnet manager chooses, and the names of groups. */
#include "cm/fixture.h"

#define PACKET_LIFETIME 16
/* The kernel's own ENOTSUPP. */
#define KERNEL_NOT_SUPPORTED 524

static void set_byte(struct rdma_cm_id *id, int option, uint8_t value)
{
    check_ok(rdma_set_option(id, RDMA_OPTION_ID, option, &value, sizeof(value)));
}

static struct ibv_qp_attr attributes_of(struct rdma_cm_id *id, enum ibv_qp_state state)
{
    struct ibv_qp_attr attr = {.qp_state = state};
    int mask;

    check_ok(rdma_init_qp_attr(id, &attr, &mask));
    return attr;
}

static const struct timing {
    const char *name;
    uint8_t before_route; /* an ACK timeout, or 0 */
    uint8_t after_route;
    uint8_t lifetime;
    uint8_t active_timeout;
    uint8_t passive_timeout;
} timings[] = {
    {"default", 0, 0, PACKET_LIFETIME, 17, 17},
    {"set before the route", 22, 0, 21, 22, 22},
    {"set after the route", 0, 22, PACKET_LIFETIME, 22, 17},
};

static void the_path_follows_the_options_and_the_ports(void)
{
    const struct timing *row = case_row();
    struct rdma_event_channel *channel = create_event_channel();
    struct rdma_cm_id *listener = listen_on(channel, RDMA_PS_TCP, LOOPBACK);
    struct rdma_cm_id *id = create_id(NULL, RDMA_PS_TCP);

    set_byte(id, RDMA_OPTION_ID_TOS, 106);
    if (row->before_route)
        set_byte(id, RDMA_OPTION_ID_ACK_TIMEOUT, row->before_route);
    check_ok(rdma_resolve_addr(id, NULL, rdma_get_local_addr(listener), 1000));
    check_ok(rdma_resolve_route(id, 1000));
    set_byte(id, RDMA_OPTION_ID_TOS, 32); /* too late */
    if (row->after_route)
        set_byte(id, RDMA_OPTION_ID_ACK_TIMEOUT, row->after_route);
    check_ok(rdma_migrate_id(id, channel));
    check_ok(rdma_connect(id, bare_terms()));

    struct rdma_cm_id *passive = expect_request(channel).id;
    struct ibv_ah_attr back = attributes_of(passive, IBV_QPS_RTR).ah_attr;
    uint32_t flow_label = (port_of(id) * 31 + port_of(listener)) & 0xfffff;

    check_ok(rdma_accept(passive, bare_terms()));
    expect_event(channel, CONNECT_RESPONSE);
    /* Linux leaves other bits above it. */
    check_equal(ntohl(id->route.path_rec->flow_label) & 0xfffff, flow_label);
    check_equal(back.grh.flow_label, flow_label);
    check_equal(id->route.path_rec->traffic_class, 106);
    check_equal(back.grh.traffic_class, 106);
    check_equal(id->route.path_rec->rate, IBV_RATE_MAX);
    check_equal(id->route.path_rec->packet_life_time, row->lifetime);
    check_equal(attributes_of(id, IBV_QPS_RTS).timeout, row->active_timeout);
    check_equal(attributes_of(passive, IBV_QPS_RTS).timeout, row->passive_timeout);
}

static void a_group_s_gid_is_its_ip_address(void)
{
    const uint8_t mgid[16] = {[10] = 0xff, 0xff, 239, 1, 2, 3};
    struct rdma_cm_id *id = bound_id(RDMA_PS_UDP, LOOPBACK, 0);
    struct end end = default_end();

    check_equal(id->route.addr.addr.ibaddr.pkey, 0);
    give_qp(id, &end);
    check_ok(rdma_join_multicast(id, at("239.1.2.3", 0), NULL));

    struct ibv_ah_attr group = id->event->param.ud.ah_attr;

    check(memcmp(group.grh.dgid.raw, mgid, sizeof(mgid)) == 0);
    check(group.is_global && !group.dlid);
    check_equal(group.grh.hop_limit, 64);
    check_equal(ibv_detach_mcast(id->qp, &group.grh.dgid, 0), 0);
}

static void only_ipv4_groups_can_be_joined(void)
{
    struct rdma_cm_id *id = bound_id(RDMA_PS_UDP, LOOPBACK, 0);

    check_fails(rdma_join_multicast(id, at("0.0.0.0", 0), NULL), EINVAL);
    expect_explanation("rdma_join_multicast", "wildcard", "RoCE");
    check_fails(rdma_join_multicast(id, at("ff15::1", 0), NULL), KERNEL_NOT_SUPPORTED);
    expect_explanation("ff15::1", "IPv4");
}

static void a_group_has_a_route(void)
{
    struct rdma_cm_id *id = create_id(NULL, RDMA_PS_UDP);

    check_ok(rdma_resolve_addr(id, at(LOOPBACK, 0), at("239.1.2.3", 0), 1000));
    check_ok(rdma_resolve_route(id, 1000));
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(the_path_follows_the_options_and_the_ports, timings),
        CASE(a_group_s_gid_is_its_ip_address),
        CASE(only_ipv4_groups_can_be_joined),
        CASE(a_group_has_a_route),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
