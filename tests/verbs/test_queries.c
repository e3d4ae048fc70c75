/* What the device says about itself, and whether it keeps to it. */
#include <endian.h>
#include <string.h>

#include "support/support.h"

static void device_describes_itself(void)
{
    struct ibv_context *context = open_device();
    struct ibv_device_attr attr = query_device(context);

    check_equal(context->device->transport_type, IBV_TRANSPORT_IB);
    check_equal(context->device->node_type, IBV_NODE_CA);
    check(attr.node_guid != 0);
    check_equal(ibv_get_device_guid(context->device), attr.node_guid);
    check(attr.phys_port_cnt >= 1);
    check(attr.atomic_cap != IBV_ATOMIC_NONE);
    check(attr.max_sge >= 16 && attr.max_sge_rd >= 16);
    check(attr.page_size_cap & page_size());
    check(context->num_comp_vectors >= 1);
}

static void extended_query_agrees(void)
{
    struct ibv_context *context = open_device();
    struct ibv_device_attr attr = query_device(context);
    struct ibv_device_attr_ex extended;

    check_equal(ibv_query_device_ex(context, NULL, &extended), 0);
    check_equal(strcmp(extended.orig_attr.fw_ver, attr.fw_ver), 0);
    check_equal(extended.orig_attr.node_guid, attr.node_guid);
    check_equal(extended.orig_attr.max_qp_wr, attr.max_qp_wr);
    check_equal(extended.orig_attr.device_cap_flags, attr.device_cap_flags);
    check_equal(extended.orig_attr.phys_port_cnt, attr.phys_port_cnt);
}

static void port_is_active(void)
{
    struct ibv_context *context = open_device();
    struct ibv_port_attr attr = query_port(context);

    check_equal(attr.state, IBV_PORT_ACTIVE);
    check(attr.active_mtu >= IBV_MTU_1024 && attr.active_mtu <= attr.max_mtu);
    check(attr.gid_tbl_len >= 1 && attr.pkey_tbl_len >= 1);
    if (attr.link_layer == IBV_LINK_LAYER_INFINIBAND)
        check(attr.lid >= 1 && attr.lid < 0xc000);
    check_equal(ibv_query_port(context, 0, &attr), EINVAL);
    check_equal(ibv_query_port(context, query_device(context).phys_port_cnt + 1, &attr), EINVAL);
}

static void processes_see_the_same_port(void)
{
    require_one_host("each has a port of its own");
    open_pair();
    check_equal(initiator->card.lid, target->card.lid);
    check_equal(memcmp(&initiator->card.gid, &target->card.gid, sizeof(union ibv_gid)), 0);
    check(initiator->card.gid.global.interface_id != 0);
    check(initiator->card.qp_num != target->card.qp_num);
    /* 0 and 1 are for management, and the top one for multicast. */
    check(target->card.qp_num > 1 && target->card.qp_num < 0xffffff);
}

static void gid_queries_agree(void)
{
    struct ibv_context *context = open_device();
    struct ibv_gid_entry table[256];
    ssize_t count = ibv_query_gid_table(context, table, COUNT_OF(table), 0);

    check(count >= 1);
    for (const struct ibv_gid_entry *listed = table; listed < table + count; listed++) {
        struct ibv_gid_entry entry;
        union ibv_gid gid;

        check_equal(ibv_query_gid(context, listed->port_num, (int)listed->gid_index, &gid), 0);
        check_equal(memcmp(&gid, &listed->gid, sizeof(gid)), 0);
        check_equal(ibv_query_gid_ex(context, listed->port_num, listed->gid_index, &entry, 0), 0);
        check_equal(memcmp(&entry.gid, &gid, sizeof(gid)), 0);
        check_equal(entry.gid_type, listed->gid_type);
        check_equal(entry.ndev_ifindex, listed->ndev_ifindex);
        check_equal(entry.gid_type == IBV_GID_TYPE_IB,
                    query_port(context).link_layer == IBV_LINK_LAYER_INFINIBAND);
    }
    check(ibv_query_gid_table(context, table, (size_t)count - 1, 0) < 0);
}

static void gid_queries_refuse_what_is_not_there(void)
{
    struct ibv_context *context = open_device();
    int length = query_port(context).gid_tbl_len;
    struct ibv_gid_entry entry;
    union ibv_gid gid;

    check_equal(ibv_query_gid(context, PORT, length, &gid), -1);
    check_equal(ibv_query_gid(context, 0, 0, &gid), -1);
    check_equal(ibv_query_gid_ex(context, PORT, (uint32_t)length, &entry, 0), EINVAL);
    check_equal(ibv_query_gid_ex(context, PORT, 0, &entry, 1), EINVAL);
}

static void default_pkey_comes_first(void)
{
    struct ibv_context *context = open_device();
    __be16 pkey;

    check_equal(ibv_query_pkey(context, PORT, 0, &pkey), 0);
    check_equal(be16toh(pkey), 0xffff);
    check_equal(ibv_get_pkey_index(context, PORT, pkey), 0);
    check_equal(ibv_get_pkey_index(context, PORT, htobe16(0x1234)), -1);
    check_equal(ibv_query_pkey(context, PORT, query_port(context).pkey_tbl_len, &pkey), -1);
}

static void cq_limits_hold(void)
{
    struct ibv_context *context = open_device();
    int most = query_device(context).max_cqe;

    check(create_cq(context, 1, NULL)->cqe >= 1);
    check(create_cq(context, 1000, NULL)->cqe >= 1000);
    check(create_cq(context, most, NULL)->cqe >= most);
    keep_cq(ibv_create_cq(context, 1, NULL, NULL, context->num_comp_vectors - 1));
    check_refused(ibv_create_cq(context, most + 1, NULL, NULL, 0), EINVAL);
    expect_explanation(decimal(most + 1), decimal(most));
    check_refused(ibv_create_cq(context, 0, NULL, NULL, 0), EINVAL);
    check_refused(ibv_create_cq(context, -1, NULL, NULL, 0), EINVAL);
    check_refused(ibv_create_cq(context, 1, NULL, NULL, context->num_comp_vectors), EINVAL);
}

static const struct capacity {
    const char *name;
    size_t in_cap;
    size_t in_device;
} capacities[] = {
#define CAPACITY(field, limit)                                                                     \
    {                                                                                              \
#field, offsetof(struct ibv_qp_cap, field), offsetof(struct ibv_device_attr, limit)        \
    }
    CAPACITY(max_send_wr, max_qp_wr),
    CAPACITY(max_recv_wr, max_qp_wr),
    CAPACITY(max_send_sge, max_sge),
    CAPACITY(max_recv_sge, max_sge),
};

static void qp_limits_hold(void)
{
    const struct capacity *capacity = case_row();
    struct end end = default_end();
    uint32_t *asked = (uint32_t *)((char *)&end.init.cap + capacity->in_cap);

    end_open_device(&end);

    struct ibv_device_attr attr = query_device(end.context);
    uint32_t most = *(uint32_t *)((char *)&attr + capacity->in_device);

    *asked = most + 1;
    check_refused(ibv_create_qp(end.pd, &end.init), EINVAL);
    *asked = UINT32_MAX;
    check_refused(ibv_create_qp(end.pd, &end.init), EINVAL);
    *asked = most;
    create_qp(end.pd, &end.init);
    check(*asked >= most);
}

static void qp_needs_its_cqs(void)
{
    struct end end = default_end();

    require_verbatim("upstream's library dereferences the null pointer");
    end_open_device(&end);
    end.init.recv_cq = NULL;
    check_refused(ibv_create_qp(end.pd, &end.init), EINVAL);
    end.init.recv_cq = end.cq;
    end.init.send_cq = NULL;
    check_refused(ibv_create_qp(end.pd, &end.init), EINVAL);
}

static void qp_reports_how_it_was_made(void)
{
    struct end end = default_end();
    struct ibv_qp_init_attr init;
    struct ibv_qp_attr attr;

    end.init.cap = (struct ibv_qp_cap){5, 7, 2, 3, 60};
    end.init.qp_context = &end;
    end.init.sq_sig_all = 1;
    end_open(&end);
    check(end.init.cap.max_send_wr >= 5 && end.init.cap.max_recv_wr >= 7);
    check(end.init.cap.max_send_sge >= 2 && end.init.cap.max_recv_sge >= 3);
    check(end.init.cap.max_inline_data >= 60);
    check(end.qp->qp_context == &end && end.qp->pd == end.pd && end.qp->context == end.context);
    check_equal(end.qp->state, IBV_QPS_RESET);

    check_equal(ibv_query_qp(end.qp, &attr, IBV_QP_CAP, &init), 0);
    check_equal(memcmp(&attr.cap, &end.init.cap, sizeof(attr.cap)), 0);
    check_equal(memcmp(&init.cap, &end.init.cap, sizeof(init.cap)), 0);
    check(init.qp_context == &end && init.send_cq == end.cq && init.recv_cq == end.cq && !init.srq);
    check_equal(init.qp_type, IBV_QPT_RC);
    check(init.sq_sig_all);
}

static void listing_devices_costs_no_thread_or_descriptor(void)
{
    size_t descriptors = count_descriptors();
    size_t threads = count_threads();

    require_verbatim("it is a promise of the design");
    check_equal(count_descriptors(), descriptors);
    check_equal(count_threads(), threads);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(device_describes_itself),
        CASE(extended_query_agrees),
        CASE(port_is_active),
        CASE(processes_see_the_same_port),
        CASE(gid_queries_agree),
        CASE(gid_queries_refuse_what_is_not_there),
        CASE(default_pkey_comes_first),
        CASE(cq_limits_hold),
        CASE_FOR_EACH(qp_limits_hold, capacities),
        CASE(qp_needs_its_cqs),
        CASE(qp_reports_how_it_was_made),
        CASE(listing_devices_costs_no_thread_or_descriptor),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
