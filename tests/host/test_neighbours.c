/* RoCE between two hosts: finding the peer's MAC address, and GIDs that do not lead to it. */
#include "host/fixture.h"

static struct end aimed_at(const char *address)
{
    struct end end = impatient_end();

    use_gid(IPV4_V2);
    end_open(&end);
    end_aim(&end, &end.card);
    end.attr.ah_attr.grh.dgid = gid_of(address);
    return end;
}

static void rtr_fails_where_nobody_has_the_address(void)
{
    struct end end = aimed_at("10.77.0.200");

    check_equal(try_to_ready(&end), ETIMEDOUT);
    expect_explanation("10.77.0.200", "nobody answered");
}

static void rtr_fails_where_no_route_leads(void)
{
    struct end end = aimed_at("10.74.0.1");

    check_equal(try_to_ready(&end), ENETUNREACH);
    expect_explanation("10.74.0.1", "no route");
}

static const struct row {
    const char *name;
    unsigned index;
} gids[] = {
    {"link-local v1", LINK_LOCAL_V1},
    {"link-local v2", LINK_LOCAL_V2},
    {"IPv4 v1", IPV4_V1},
    {"IPv4 v2", IPV4_V2},
};

static void a_neighbour_that_is_not_known_yet_is_found(void)
{
    ip("neighbour flush all");
    use_gid(((const struct row *)case_row())->index);
    connect_pair();
    on (initiator)
        perform(initiator, IBV_WR_RDMA_WRITE, 8);
}

static void v1_and_v2_do_not_mix(void)
{
    use_gid(IPV4_V2);
    initiator->attr.timeout = 12;
    open_pair();
    target->attr.ah_attr.grh.sgid_index = IPV4_V1;
    connect_pair();
    on (initiator) {
        prepare(initiator, IBV_WR_RDMA_WRITE, 8);
        complete(initiator, IBV_WC_RETRY_EXC_ERR);
        expect_explanation("RoCE v1", "RoCE v2");
    }
}

static void v1_crosses_no_router(void)
{
    ip("route replace 10.73.0.0/24 via 10.77.0.2");

    struct end end = aimed_at("10.73.0.1");

    end.attr.ah_attr.grh.sgid_index = IPV4_V1;
    end_raise(&end, IBV_QPS_RTS);
    prepare(&end, IBV_WR_RDMA_WRITE, 8);
    complete(&end, IBV_WC_RETRY_EXC_ERR);
    expect_explanation("RoCE v1", "router");
}

static void a_loopback_gid_is_named_as_the_cause(void)
{
    use_gid(IPV4_V2);
    initiator->attr.timeout = target->attr.timeout = 12;
    open_pair();
    target->attr.ah_attr.grh.dgid = gid_of(LOOPBACK);
    connect_pair();
    on (initiator) {
        prepare(initiator, IBV_WR_RDMA_WRITE, 8);
        complete(initiator, IBV_WC_RETRY_EXC_ERR);
        expect_explanation("was given a loopback GID", "another host");
    }
    on (target) {
        prepare(target, IBV_WR_RDMA_WRITE, 8);
        complete(target, IBV_WC_RETRY_EXC_ERR);
        expect_explanation("no QP", "127.0.0.1", "loopback address");
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(rtr_fails_where_nobody_has_the_address),
        CASE(rtr_fails_where_no_route_leads),
        CASE_FOR_EACH(a_neighbour_that_is_not_known_yet_is_found, gids),
        CASE(v1_and_v2_do_not_mix),
        CASE(v1_crosses_no_router),
        CASE(a_loopback_gid_is_named_as_the_cause),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
