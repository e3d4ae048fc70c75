/* What each device and port has of its own: addresses, keys, memory and counters. */
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "devices/fixture.h"

#define PLACE_COUNT (DEVICE_COUNT * PORT_COUNT)

static const struct personality {
    const char *name;
} personalities[] = {{"ib"}, {"roce"}, {"mlx5"}};

static void take_personality(void)
{
    setenv("VERBATIM_DEVICE", ((const struct personality *)case_row())->name, true);
}

static struct place place_at(int index)
{
    return (struct place){index / PORT_COUNT, (uint8_t)(index % PORT_COUNT + 1)};
}

static void devices_are_listed_with_their_own_guids(void)
{
    static const char *const names[DEVICE_COUNT] = {"vbt0", "vbt1", "vbt2"};
    int count;
    struct ibv_device **devices = ibv_get_device_list(&count);

    check_equal(count, DEVICE_COUNT);
    check(!devices[DEVICE_COUNT]);
    for (int index = 0; index < DEVICE_COUNT; index++) {
        struct ibv_context *context = open_device_at(index);
        struct ibv_device_attr_ex attr;

        check(strcmp(ibv_get_device_name(devices[index]), names[index]) == 0);
        check(context->device == devices[index]);
        check_equal(ibv_query_device_ex(context, NULL, &attr), 0);
        check_equal(attr.orig_attr.phys_port_cnt, PORT_COUNT);
        check_equal(attr.phys_port_cnt_ex, PORT_COUNT);
        check_equal(attr.orig_attr.node_guid, ibv_get_device_guid(devices[index]));
        for (int earlier = 0; earlier < index; earlier++)
            check(attr.orig_attr.node_guid != ibv_get_device_guid(devices[earlier]));
    }
    ibv_free_device_list(devices);
}

static void no_two_ports_share_a_lid_or_a_gid(void)
{
    struct ibv_gid_entry entries[PLACE_COUNT * 16];
    uint16_t lids[PLACE_COUNT];
    size_t count = 0;

    for (int device = 0; device < DEVICE_COUNT; device++) {
        struct ibv_context *context = open_device_at(device);
        ssize_t added = ibv_query_gid_table(context, entries + count, COUNT_OF(entries) - count, 0);

        check(added >= 2 * PORT_COUNT);
        check_equal(entries[count].port_num, 1);
        count += (size_t)added;
        check_equal(entries[count - 1].port_num, PORT_COUNT);
        for (uint8_t port = 1; port <= PORT_COUNT; port++) {
            lids[device * PORT_COUNT + port - 1] = query_port_at(context, port).lid;
            check_equal(port_number_in((struct place){device, port}, "lid"),
                        query_port_at(context, port).lid);
        }
    }
    for (size_t one = 0; one < count; one++) {
        for (size_t other = 0; other < one; other++) {
            check(memcmp(&entries[one].gid, &entries[other].gid, sizeof(union ibv_gid)) != 0);
            check(one >= COUNT_OF(lids) || lids[one] != lids[other]);
        }
    }
}

static void a_third_port_is_refused(void)
{
    struct ibv_context *context = open_device_at(1);
    struct ibv_port_attr attr;
    union ibv_gid gid;

    check_equal(ibv_query_port(context, 3, &attr), EINVAL);
    expect_explanation("no port 3", "1 and 2");
    check_equal(ibv_query_gid(context, 3, 0, &gid), -1);
    check_equal(ibv_query_gid(context, 0, 0, &gid), -1);
}

static void exchange(struct place here, struct place there, enum ibv_qp_type type)
{
    size_t mark = kept_so_far();
    size_t offset = type == IBV_QPT_UD ? GRH_SIZE : 0;
    struct end one = default_end();
    struct end other = default_end();

    note("type %d from vbt%d:%u to vbt%d:%u", type, here.device, here.port, there.device,
         there.port);
    one.init.qp_type = other.init.qp_type = type;
    connect_at(&one, here, &other, there);
    fill_pattern(one.buffer, 100, 1);
    post_receive(&other, 0, 100 + offset);
    perform(&one, IBV_WR_SEND, 100);

    struct ibv_wc arrival = expect_completion(other.cq, IBV_WC_SUCCESS);

    check_pattern(other.buffer + offset, 100, 1);
    if (type == IBV_QPT_UD)
        check_equal(arrival.slid, one.card.lid);
    dispose_since(mark);
}

static void every_port_reaches_every_other(void)
{
    take_personality();
    for (int here = 0; here < PLACE_COUNT; here++) {
        for (int there = 0; there < PLACE_COUNT; there++) {
            exchange(place_at(here), place_at(there), IBV_QPT_RC);
            exchange(place_at(here), place_at(there), IBV_QPT_UD);
        }
    }
}

static void an_rkey_of_one_device_is_refused_on_another(void)
{
    struct end one = default_end();
    struct end other = default_end();

    connect_at(&one, (struct place){0, 1}, &other, (struct place){1, 1});

    /* The same bytes with the same rights, so that only the device differs. */
    struct ibv_mr *foreign =
        register_memory(create_pd(open_device_at(2)), other.buffer, other.size, FULL_ACCESS);

    perform(&one, IBV_WR_RDMA_WRITE, 8);
    fill_pattern(one.buffer, 8, 1);
    prepare(&one, IBV_WR_RDMA_WRITE, 8);
    redirect(&one, (uintptr_t)other.buffer, foreign->rkey);
    complete(&one, IBV_WC_REM_ACCESS_ERR);
    check_zeros(other.buffer, 8);
    expect_async_event(other.context, IBV_EVENT_QP_ACCESS_ERR);
}

static void a_queue_pair_is_not_found_at_another_port(void)
{
    struct end one = default_end();
    struct end other = default_end();

    take_personality();
    one.attr.timeout = 8;
    open_at(&one, (struct place){0, 1});
    open_at(&other, (struct place){1, 1});
    other.card.lid = query_port_at(other.context, 2).lid;
    other.card.gid = gid_at(other.context, 2);
    reconnect(&one, &other);
    fill_pattern(one.buffer, 8, 1);
    prepare(&one, IBV_WR_RDMA_WRITE, 8);
    complete(&one, IBV_WC_RETRY_EXC_ERR);
    check_zeros(other.buffer, 8);
}

static int free_dm(void *dm)
{
    return ibv_free_dm(dm);
}

static void each_device_has_all_its_memory(void)
{
    struct ibv_dm *blocks[DEVICE_COUNT];
    uint32_t word;

    for (int index = 0; index < DEVICE_COUNT; index++) {
        struct ibv_context *context = open_device_at(index);
        struct ibv_device_attr_ex attr;

        check_equal(ibv_query_device_ex(context, NULL, &attr), 0);
        blocks[index] = ibv_alloc_dm(context, &(struct ibv_alloc_dm_attr){attr.max_dm_size});
        check(blocks[index]);
        keep(blocks[index], free_dm);
        check_refused(ibv_alloc_dm(context, &(struct ibv_alloc_dm_attr){64}), ENOMEM);
        check_equal(ibv_memcpy_to_dm(blocks[index], 0, &index, sizeof(index)), 0);
    }
    for (int index = 0; index < DEVICE_COUNT; index++) {
        check_equal(ibv_memcpy_from_dm(&word, blocks[index], 0, sizeof(word)), 0);
        check_equal(word, index);
    }
}

/* In bytes, for each port in order. A responder counts just after its requester has heard. */
static void expect_bytes(const uint64_t sent[PLACE_COUNT], const uint64_t received[PLACE_COUNT])
{
    for (int index = 0; index < PLACE_COUNT; index++) {
        struct place place = place_at(index);

        note("vbt%d:%u", place.device, place.port);
        wait_until(4 * port_number_in(place, "counters/port_xmit_data") == sent[index] &&
                   4 * port_number_in(place, "counters/port_rcv_data") == received[index]);
    }
}

static void traffic_counts_where_it_leaves_and_where_it_arrives(void)
{
    struct end one = default_end();
    struct end other = default_end();

    enter_namespaces(CLONE_NEWNET); /* since the counters are those of a whole host */
    connect_at(&one, (struct place){0, 2}, &other, (struct place){2, 1});
    for (int round = 0; round < 10; round++) {
        perform(&one, IBV_WR_RDMA_WRITE, 4000);
        perform(&one, IBV_WR_RDMA_READ, 400);
    }
    expect_bytes((uint64_t[PLACE_COUNT]){[1] = 40000, [4] = 4000},
                 (uint64_t[PLACE_COUNT]){[1] = 4000, [4] = 40000});

    /* What a queue pair has counted stays behind when it moves, and when it goes. */
    open_at(&one, (struct place){0, 1});
    open_at(&other, (struct place){2, 2});
    reconnect(&one, &other);
    perform(&one, IBV_WR_RDMA_WRITE, 80);

    const uint64_t sent[PLACE_COUNT] = {80, 40000, [4] = 4000};
    const uint64_t received[PLACE_COUNT] = {[1] = 4000, [4] = 40000, 80};

    expect_bytes(sent, received);
    dispose(one.qp);
    expect_bytes(sent, received);
}

static void an_error_counts_at_the_ports_that_saw_it(void)
{
    struct end one = default_end();
    struct end other = default_end();

    connect_at(&one, (struct place){1, 2}, &other, (struct place){2, 1});
    prepare(&one, IBV_WR_RDMA_WRITE, 8);
    redirect(&one, other.card.address + other.size, other.card.rkey);
    complete(&one, IBV_WC_REM_ACCESS_ERR);
    expect_state(other.qp, IBV_QPS_ERR);
    for (int index = 0; index < PLACE_COUNT; index++) {
        check_equal(port_number_in(place_at(index), "hw_counters/req_remote_access_errors"),
                    index == 3);
        check_equal(port_number_in(place_at(index), "hw_counters/resp_remote_access_errors"),
                    index == 4);
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(devices_are_listed_with_their_own_guids),
        CASE(no_two_ports_share_a_lid_or_a_gid),
        CASE(a_third_port_is_refused),
        CASE_FOR_EACH(every_port_reaches_every_other, personalities),
        CASE(an_rkey_of_one_device_is_refused_on_another),
        CASE_FOR_EACH(a_queue_pair_is_not_found_at_another_port, personalities),
        CASE(each_device_has_all_its_memory),
        CASE(traffic_counts_where_it_leaves_and_where_it_arrives),
        CASE(an_error_counts_at_the_ports_that_saw_it),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
