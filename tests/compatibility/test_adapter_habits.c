/* What programs expect to find in an adapter, though nothing promises it. Each case names one. */
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <net/if.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cm/fixture.h"

static const struct personality {
    const char *name;
    uint8_t link_layer;
} personalities[] = {{"ib", IBV_LINK_LAYER_INFINIBAND}, {"roce", IBV_LINK_LAYER_ETHERNET}};

/* The device reads its settings when it is first used. */
static void choose_personality(const char *name)
{
    check_ok(setenv("VERBATIM_DEVICE", name, true));
}

static void keep_only_loopback(void)
{
    struct ifreq interface = {.ifr_name = "lo", .ifr_flags = IFF_UP};

    require_one_host("there is more than loopback");
    if (unshare(CLONE_NEWNET) != 0)
        enter_namespaces(CLONE_NEWNET);

    int control = socket(AF_INET, SOCK_DGRAM, 0);

    if (ioctl(control, SIOCSIFFLAGS, &interface) != 0)
        skip_case("a new network namespace cannot be set up");
    close(control);
}

static void ucx_and_mooncake_find_a_device_node(void)
{
    struct ibv_device *device = open_device()->device;
    char path[PATH_MAX];
    char resolved[PATH_MAX];
    struct stat status;

    snprintf(path, sizeof(path), "/dev/infiniband/%s", device->dev_name);
    check_ok(stat(path, &status));
    check(S_ISCHR(status.st_mode));
    check_ok(access(path, R_OK | W_OK));
    snprintf(path, sizeof(path), "%s/../..", device->ibdev_path);
    check(realpath(path, resolved));
    snprintf(path, sizeof(path), "%s/ibdev", device->dev_path);
    check_ok(access(path, R_OK));
    /* With an index, UCX would ask the kernel about the device over netlink. */
    check_equal(ibv_get_device_index(device), -1);
}

static void ucx_polls_descriptors_that_do_not_block(void)
{
    struct ibv_context *context = open_device();
    struct ibv_comp_channel *channel = create_channel(context);
    struct ibv_cq *cq = create_cq(context, 1, channel);
    struct ibv_async_event event;
    void *cq_context;

    check_ok(fcntl(context->async_fd, F_SETFL, O_NONBLOCK));
    check_ok(fcntl(channel->fd, F_SETFL, O_NONBLOCK));
    check_ok(ibv_req_notify_cq(cq, 0));
    check_fails(ibv_get_async_event(context, &event), EAGAIN);
    check_fails(ibv_get_cq_event(channel, &cq, &cq_context), EAGAIN);
}

static void ucx_reads_back_the_caps_that_it_asked_for(void)
{
    struct ibv_srq_init_attr shared = {.attr = {.max_wr = 4095, .max_sge = 1}};
    struct end end = default_end();

    end.init.cap =
        (struct ibv_qp_cap){.max_send_wr = 256, .max_send_sge = 6, .max_inline_data = 64};
    end_open_device(&end);
    end.init.srq = keep_srq(ibv_create_srq(end.pd, &shared));
    end_open(&end);

    struct ibv_qp_cap cap = query_qp(end.qp).cap;

    check(cap.max_send_wr >= 256 && cap.max_send_sge >= 6 && cap.max_inline_data >= 64);
}

static const struct packet_type {
    const char *name;
    const char *gid_index;
    uint8_t sl; /* 8 for UDP, and the kind of IP header */
} packet_types[] = {{"IPv6", "0", 8 | 1}, {"IPv4", "1", 8 | 2}};

/* It drops a datagram whose destination, looked for where `sl` says, is not one of its GIDs. */
static void ucx_takes_the_kind_of_a_roce_header_from_sl(void)
{
    const struct packet_type *row = case_row();

    choose_personality("roce");
    check_ok(setenv("RDMA_GID_INDEX", row->gid_index, true));
    initiator->init.qp_type = target->init.qp_type = IBV_QPT_UD;
    connect_pair();
    on (target)
        post_receive(target, 0, KIB);
    on (initiator)
        perform(initiator, IBV_WR_SEND, 8);
    on (target)
        check_equal(expect_completion(target->cq, IBV_WC_SUCCESS).sl, row->sl);
}

/* For calls that the system's header and library may be too old to have. */
static void *newer_call(const char *name)
{
    void *function = dlsym(RTLD_DEFAULT, name);

    check(function);
    return function;
}

/* libibverbs serves these for every provider, so its examples have no other way. */
static void rc_pingpong_65_takes_its_buffer_from_the_library(void)
{
    void *(*allocate)(struct ibv_pd *, size_t, void **) = newer_call("ibv_alloc_buf");
    struct ibv_mr *(*enrol)(struct ibv_pd *, void *, void *, size_t, int) =
        newer_call("ibv_reg_buf_mr");
    int (*export_dma_buf)(void *) = newer_call("ibv_export_buf_dmabuf_fd");
    void (*release)(void *) = newer_call("ibv_free_buf");
    struct ibv_pd *pd = create_pd(open_device());
    void *buffer;
    uint8_t *bytes = allocate(pd, 10000, &buffer);

    check(bytes && (uintptr_t)bytes % page_size() == 0);
    fill_pattern(bytes, 10000, 1);
    check_refused(allocate(pd, SIZE_MAX, &buffer), ENOMEM);
    check_refused(enrol(create_pd(pd->context), buffer, bytes, 1, 0), EINVAL);
    check_refused(enrol(pd, buffer, bytes + 1, 10000, 0), EINVAL);
    check_refused(enrol(pd, buffer, bytes - 1, 2, 0), EINVAL);
    check_fails(export_dma_buf(buffer), ENODATA);

    struct ibv_mr *mr = keep_mr(enrol(pd, buffer, bytes + 1, 9999, FULL_ACCESS));

    check(mr->addr == bytes + 1 && mr->length == 9999);
    dispose(mr);
    check_pattern(bytes, 10000, 1);
    release(buffer);
}

static void rdma_core_and_perftest_go_by_the_vendor(void)
{
    const uint32_t mellanox[] = {0x02c9, 0x15b3};
    uint32_t vendor = query_device(open_device()).vendor_id;

    check(vendor != 0 && vendor != mellanox[0] && vendor != mellanox[1]);
}

static void libfabric_finds_the_inline_limit_by_failing(void)
{
    struct end end = default_end();
    uint32_t size = 4;

    end_open_device(&end);
    for (; size < MIB; size *= 2) {
        end.init.cap.max_inline_data = size;

        struct ibv_qp *qp = ibv_create_qp(end.pd, &end.init);

        if (!qp)
            break;
        check_ok(ibv_destroy_qp(qp));
    }
    check_equal(errno, EINVAL);
    check(size > 4 && size < MIB);
    expect_silence();
}

static void libfabric_connects_with_only_loopback(void)
{
    const struct personality *row = case_row();

    keep_only_loopback();
    choose_personality(row->name);

    struct side side = start_sides(RDMA_PS_TCP, LOOPBACK);

    connect_sides(&side);
    check_equal(query_port(side.id->verbs).link_layer, row->link_layer);
    exchange_messages(&side);
}

static void nccl_probes_for_dma_buf(void)
{
    check_refused(ibv_reg_dmabuf_mr(create_pd(open_device()), 0, 0, 0, -1, 0), EBADF);
}

static void rust_bindings_know_the_first_two_gids_with_only_loopback(void)
{
    struct in6_addr gids[2];

    keep_only_loopback();
    choose_personality("roce");

    struct ibv_context *context = open_device();

    for (int i = 0; i < 2; i++) {
        union ibv_gid gid;

        check_ok(ibv_query_gid(context, PORT, i, &gid));
        memcpy(&gids[i], &gid, sizeof(gid));
    }
    check(IN6_IS_ADDR_LINKLOCAL(&gids[0]));
    check(IN6_IS_ADDR_V4MAPPED(&gids[1]));
}

static unsigned interface_in_sysfs(struct ibv_context *context, unsigned gid_index)
{
    char path[PATH_MAX];
    char name[IF_NAMESIZE];

    snprintf(path, sizeof(path), "%s/ports/1/gid_attrs/ndevs/%u", context->device->ibdev_path,
             gid_index);

    FILE *file = fopen(path, "r");

    check(file);
    check_equal(fscanf(file, "%15s", name), 1);
    fclose(file);
    return if_nametoindex(name);
}

static void rust_bindings_and_valkey_read_interfaces_from_sysfs(void)
{
    struct ibv_gid_entry entries[256];

    choose_personality("roce");

    struct ibv_context *context = open_device();
    ssize_t count = ibv_query_gid_table(context, entries, COUNT_OF(entries), 0);

    check(count >= 2);
    check_equal(entries[0].gid_index, 0);
    for (ssize_t i = 0; i < count; i++) {
        check(entries[i].ndev_ifindex != 0);
        check_equal(interface_in_sysfs(context, entries[i].gid_index), entries[i].ndev_ifindex);
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(ucx_and_mooncake_find_a_device_node),
        CASE(ucx_polls_descriptors_that_do_not_block),
        CASE(ucx_reads_back_the_caps_that_it_asked_for),
        CASE_FOR_EACH(ucx_takes_the_kind_of_a_roce_header_from_sl, packet_types),
        CASE(rc_pingpong_65_takes_its_buffer_from_the_library),
        CASE(rdma_core_and_perftest_go_by_the_vendor),
        CASE(libfabric_finds_the_inline_limit_by_failing),
        CASE_FOR_EACH(libfabric_connects_with_only_loopback, personalities),
        CASE(nccl_probes_for_dma_buf),
        CASE(rust_bindings_know_the_first_two_gids_with_only_loopback),
        CASE(rust_bindings_and_valkey_read_interfaces_from_sysfs),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
