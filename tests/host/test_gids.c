/* The GID table and the MTU of a RoCE port, and what Linux checks of an address vector. */
#include <net/if.h>
#include <stdlib.h>

#include "host/fixture.h"

#define PORT_FOLDER "/sys/class/infiniband/mlx5_0/ports/1/"

static void each_address_has_a_gid_for_v1_and_one_for_v2(void)
{
    move_to_own_host("mlx5-roce");

    struct ibv_context *context = open_device();
    struct ibv_gid_entry entries[4];
    union ibv_gid own = gid_of(OWN_ADDRESS);

    check_text(ibv_get_device_name(context->device), "mlx5_0");
    check_equal(query_port(context).link_layer, IBV_LINK_LAYER_ETHERNET);
    for (uint32_t index = 0; index < COUNT_OF(entries); index++) {
        check_equal(ibv_query_gid_ex(context, PORT, index, &entries[index], 0), 0);
        check_equal(entries[index].gid_type,
                    index % 2 ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_ROCE_V1);
        check_equal(entries[index].ndev_ifindex, if_nametoindex("eth0"));
        check(index < 2 ? entries[index].gid.raw[0] == 0xfe
                        : !memcmp(&entries[index].gid, &own, sizeof(own)));
        check_text(line_of(PORT_FOLDER "gid_attrs/types/%u", index),
                   index % 2 ? "RoCE v2" : "IB/RoCE v1");
        check_text(line_of(PORT_FOLDER "gid_attrs/ndevs/%u", index), "eth0");
    }
    check_text(line_of(PORT_FOLDER "gids/3"), "0000:0000:0000:0000:0000:ffff:0a4c:0001");

    int last = query_port(context).gid_tbl_len - 1;

    check_text(line_of(PORT_FOLDER "gids/%d", last), "0000:0000:0000:0000:0000:0000:0000:0000");
    check(!line_of(PORT_FOLDER "gid_attrs/types/%d", last));
    check(!line_of(PORT_FOLDER "gids/%d", last + 1));
}

static const struct address_row {
    const char *name;
    const char *destination; /* NULL: the port's own link-local GID */
    uint8_t source;
    int error;
    const char *cause;
} addresses[] = {
    {"IPv4", OWN_ADDRESS, IPV4_V2},
    {"link-local", NULL, LINK_LOCAL_V2},
    {"index left at 0", OWN_ADDRESS, LINK_LOCAL_V1, EINVAL, "GID 3 of this port"},
    {"IPv6 to IPv4", OWN_ADDRESS, LINK_LOCAL_V2, EINVAL, "different families"},
    {"IPv4 to IPv6", NULL, IPV4_V2, EINVAL, "different families"},
    {"v1 needs no IP stack for link-local", NULL, IPV4_V1},
    {"empty index", OWN_ADDRESS, 31, ENODATA, "the port has GIDs 0 to"},
    {"index past the table", OWN_ADDRESS, 32, EINVAL, "sgid_index"},
    {"no destination", "::", LINK_LOCAL_V2, ENETUNREACH, "dgid"},
    {"another host without a key", "10.76.0.2", IPV4_V2, ETIMEDOUT, "--key"},
    {"loopback to another host", "10.76.0.2", 5, EINVAL, "loopback"},
};

static void an_address_vector_is_resolved_at_rtr_and_for_a_handle(void)
{
    const struct address_row *row = case_row();
    struct end end = default_end();

    move_to_own_host("mlx5-roce");
    end_open(&end);
    end_aim(&end, &end.card);
    end.attr.ah_attr.grh.sgid_index = row->source;
    if (row->destination)
        end.attr.ah_attr.grh.dgid = gid_of(row->destination);
    check_equal(try_to_ready(&end), row->error);
    check_equal(qp_state(end.qp), row->error ? IBV_QPS_INIT : IBV_QPS_RTR);
    if (!row->error) {
        keep_ah(ibv_create_ah(end.pd, &end.attr.ah_attr));
        return;
    }
    expect_explanation("ibv_modify_qp", row->cause);
    check_refused(ibv_create_ah(end.pd, &end.attr.ah_attr), row->error);
    expect_explanation("ibv_create_ah", row->cause);
}

static const struct version_row {
    const char *name;
    uint8_t initiator;
    uint8_t target;
} versions[] = {
    {"v1", IPV4_V1, IPV4_V1},
    {"v2", IPV4_V2, IPV4_V2},
    {"v1 to v2", IPV4_V1, IPV4_V2},
    {"v2 to v1", IPV4_V2, IPV4_V1},
};

static void both_ends_need_the_same_version(void)
{
    const struct version_row *row = case_row();

    move_to_own_host("mlx5-roce");
    use_gid(IPV4_V2);
    *initiator = impatient_end();
    initiator->attr.timeout = row->initiator == row->target ? 18 : 8;
    open_pair();
    initiator->attr.ah_attr.grh.sgid_index = row->initiator;
    target->attr.ah_attr.grh.sgid_index = row->target;
    connect_pair();
    on (initiator) {
        fill_pattern(initiator->buffer, 8, 1);
        prepare(initiator, IBV_WR_RDMA_WRITE, 8);
        complete(initiator, row->initiator == row->target ? IBV_WC_SUCCESS : IBV_WC_RETRY_EXC_ERR);
        if (row->initiator != row->target)
            expect_explanation("RoCE v1", "RoCE v2", "sgid_index");
    }
    on (target) {
        if (row->initiator == row->target)
            check_pattern(target->buffer, 8, 1);
        else
            check_zeros(target->buffer, 8);
    }
}

static void a_datagram_is_answered_from_the_gid_that_it_came_to(void)
{
    move_to_own_host("mlx5-roce");
    for (unsigned index = LINK_LOCAL_V1; index <= IPV4_V2; index++) {
        struct end sender = default_end();
        struct end receiver = default_end();
        struct ibv_ah_attr back;

        note("GID %u", index);
        use_gid(index);
        sender.init.qp_type = receiver.init.qp_type = IBV_QPT_UD;
        connect_ends(&sender, &receiver);
        post_receive(&receiver, 0, GRH_SIZE + 8);
        perform(&sender, IBV_WR_SEND, 8);

        struct ibv_wc wc = expect_completion(receiver.cq, IBV_WC_SUCCESS);
        struct ibv_grh *grh = (struct ibv_grh *)receiver.buffer;

        if (index == IPV4_V2)
            check_equal(receiver.buffer[20], 0x45);
        else
            check_equal(grh->next_hdr, index % 2 ? IPPROTO_UDP : 0x1b);
        check_equal(ibv_init_ah_from_wc(receiver.context, PORT, &wc, grh, &back), 0);
        check_equal(back.grh.sgid_index, index);
    }
}

static void the_connection_manager_takes_v2_and_the_ports_mtu(void)
{
    move_to_own_host("mlx5-roce");

    struct side side = start_sides(RDMA_PS_TCP, OWN_ADDRESS);

    connect_sides(&side);
    check_equal(query_qp(side.id->qp).ah_attr.grh.sgid_index, IPV4_V2);
    check_equal(query_qp(side.id->qp).path_mtu, IBV_MTU_1024);
    exchange_messages(&side);
}

static const struct mtu_row {
    const char *name;
    const char *device;
    const char *option;
    unsigned interface;
    enum ibv_mtu active;
    const char *cause;
} mtus[] = {
    {"roce as released", "roce", "", 1500, IBV_MTU_4096},
    {"a number", "ib", "2048", 1500, IBV_MTU_2048, "--mtu"},
    {"a number over the interface", "mlx5-roce", "4096", 1500, IBV_MTU_4096},
    {"the interface", "roce", "interface", 1500, IBV_MTU_1024, "1500"},
    {"jumbo frames", "mlx5-roce", "", 9000, IBV_MTU_4096},
    {"just room for the headers", "mlx5-roce", "", 2144, IBV_MTU_2048, "eth0"},
    {"a byte less", "mlx5-roce", "", 2143, IBV_MTU_1024, "2143"},
    {"tiny", "mlx5-roce", "", 300, IBV_MTU_256, "300"},
};

static void path_mtu_can_be_active_mtu_at_most(void)
{
    const struct mtu_row *row = case_row();
    struct end end = default_end();

    move_to_own_host(row->device);
    setenv("VERBATIM_MTU", row->option, true);
    ip("link set eth0 mtu %u", row->interface);
    end_open(&end);
    end_aim(&end, &end.card);
    check_equal(query_port(end.context).active_mtu, row->active);
    check_equal(query_port(end.context).max_mtu, IBV_MTU_4096);
    if (row->cause) {
        end.attr.path_mtu = row->active + 1;
        check_equal(try_to_ready(&end), EINVAL);
        expect_explanation("path_mtu", decimal(256 << row->active), "active_mtu",
                           decimal(128 << row->active), row->cause);
    }
    end.attr.path_mtu = row->active;
    check_equal(try_to_ready(&end), 0);
}

static void a_datagram_must_fit_in_active_mtu(void)
{
    struct end sender = default_end();
    struct end receiver = default_end();

    move_to_own_host("mlx5-roce");
    sender.init.qp_type = receiver.init.qp_type = IBV_QPT_UD;
    connect_ends(&sender, &receiver);
    post_receive(&receiver, 0, 8 * KIB);
    post_send(&sender, IBV_WR_SEND, 1025);
    next_completion(sender.cq);
    expect_explanation("1025", "MTU", "1024");
    expect_no_completion(receiver.cq);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(each_address_has_a_gid_for_v1_and_one_for_v2),
        CASE_FOR_EACH(an_address_vector_is_resolved_at_rtr_and_for_a_handle, addresses),
        CASE_FOR_EACH(both_ends_need_the_same_version, versions),
        CASE(a_datagram_is_answered_from_the_gid_that_it_came_to),
        CASE(the_connection_manager_takes_v2_and_the_ports_mtu),
        CASE_FOR_EACH(path_mtu_can_be_active_mtu_at_most, mtus),
        CASE(a_datagram_must_fit_in_active_mtu),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
