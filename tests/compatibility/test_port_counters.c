/* The port's standard counters, which count for a whole host. Each case has a host of its own. */
#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#include "cm/fixture.h"

#define MTU_BYTES 1024
#define ROUNDS 10

static uint64_t counter(const char *name)
{
    char path[128];
    char text[32];

    snprintf(path, sizeof(path), "/sys/class/infiniband/vbt0/ports/1/counters/%s", name);

    FILE *file = fopen(path, "r");

    check(file && fgets(text, sizeof(text), file));
    fclose(file);
    return strtoull(text, NULL, 10);
}

struct flow {
    uint64_t packets;
    uint64_t bytes;
};

/* A responder counts a moment after its requester has heard from it. */
static void expect_counts(struct flow sent, struct flow received)
{
    note("expecting %" PRIu64 " packets out and %" PRIu64 " in", sent.packets, received.packets);
    wait_until(counter("port_xmit_packets") == sent.packets &&
               counter("port_rcv_packets") == received.packets);
    check_equal(counter("port_xmit_data"), sent.bytes / 4);
    check_equal(counter("port_rcv_data"), received.bytes / 4);
}

static void become_a_host(void)
{
    require_one_host("the host is made already");
    enter_namespaces(CLONE_NEWNET);
}

static const struct message {
    const char *name;
    enum ibv_wr_opcode opcode;
    size_t length;
    struct flow out;
    struct flow back;
} messages[] = {
    {"an empty SEND", IBV_WR_SEND, 0, {1, 0}},
    {"a short SEND", IBV_WR_SEND, 8, {1, 8}},
    {"a long SEND", IBV_WR_SEND, 4 * MTU_BYTES + 4, {5, 4 * MTU_BYTES + 4}},
    {"a short WRITE", IBV_WR_RDMA_WRITE, 8, {1, 8}},
    {"a WRITE of several frames", IBV_WR_RDMA_WRITE, 200 * KIB, {200, 200 * KIB}},
    {"a READ", IBV_WR_RDMA_READ, 200 * KIB, {1, 0}, {200, 200 * KIB}},
    {"an atomic", IBV_WR_ATOMIC_FETCH_AND_ADD, 8, {1, 0}, {1, 8}},
};

static void a_message_counts_once_each_way_on_any_route(void)
{
    const struct message *row = case_row();
    struct flow out = {ROUNDS * row->out.packets, ROUNDS * row->out.bytes};
    struct flow back = {ROUNDS * row->back.packets, ROUNDS * row->back.bytes};
    struct flow both = {out.packets + back.packets, out.bytes + back.bytes};

    become_a_host();
    initiator->size = target->size = 256 * KIB;
    initiator->attr.path_mtu = target->attr.path_mtu = IBV_MTU_1024;
    connect_pair();
    on (target) {
        expect_counts((struct flow){0}, (struct flow){0});
        for (int i = 0; i < ROUNDS; i++)
            post_receive(target, 0, row->length);
    }
    on (initiator) {
        for (int i = 0; i < ROUNDS; i++)
            perform(initiator, row->opcode, row->length);
        expect_counts(both, both);
        dispose(initiator->qp);
    }
    on (target) {
        expect_counts(both, both);
        check_equal(counter("unicast_xmit_packets"), both.packets);
        check_equal(counter("multicast_xmit_packets"), 0);
    }
}

static void two_hosts_count_their_own_directions(void)
{
    if (!is_between_hosts())
        skip_case("it needs two hosts");
    initiator->attr.path_mtu = target->attr.path_mtu = IBV_MTU_1024;
    connect_pair();
    on (initiator) {
        perform(initiator, IBV_WR_RDMA_WRITE, 3 * KIB);
        perform(initiator, IBV_WR_RDMA_READ, 7 * KIB);
        expect_counts((struct flow){4, 3 * KIB}, (struct flow){7, 7 * KIB});
    }
    on (target)
        expect_counts((struct flow){7, 7 * KIB}, (struct flow){4, 3 * KIB});
}

static void datagrams_count_as_unicasts_or_multicasts(void)
{
    struct card group = {.gid.raw = {0xff, 0x12, [15] = 1}, .lid = 0xc001};

    become_a_host();
    initiator->init.qp_type = target->init.qp_type = IBV_QPT_UD;
    connect_pair();
    on (target) {
        check_ok(ibv_attach_mcast(target->qp, &group.gid, group.lid));
        for (int i = 0; i < 3; i++)
            post_receive(target, 0, KIB);
    }
    on (initiator) {
        struct ibv_ah_attr address = address_of(initiator->context, &group);

        perform(initiator, IBV_WR_SEND, 100);
        perform(initiator, IBV_WR_SEND, 100);
        address.is_global = 1;
        initiator->ah = keep_ah(ibv_create_ah(initiator->pd, &address));
        initiator->remote.qp_num = 0xffffff;
        perform(initiator, IBV_WR_SEND, 200);
    }
    on (target) {
        expect_counts((struct flow){3, 400}, (struct flow){3, 400});
        check_equal(counter("unicast_xmit_packets"), 2);
        check_equal(counter("unicast_rcv_packets"), 2);
        check_equal(counter("multicast_xmit_packets"), 1);
        check_equal(counter("multicast_rcv_packets"), 1);
        check_ok(ibv_detach_mcast(target->qp, &group.gid, group.lid));
    }
}

static void an_outage_counts(void)
{
    become_a_host();
    check_equal(counter("link_downed"), 0);
    check_ok(setenv("VERBATIM_FAULT", "port:after=1ms:down", true));
    expect_async_event(open_device(), IBV_EVENT_PORT_ERR);
    check_equal(counter("link_downed"), 1);
}

static void another_host_counts_for_itself(void)
{
    struct peer child;

    become_a_host();
    connect_ends(initiator, target);
    perform(initiator, IBV_WR_RDMA_WRITE, 8);
    expect_counts((struct flow){1, 8}, (struct flow){1, 8});
    if (fork_peer(&child)) {
        check_ok(unshare(CLONE_NEWNET));
        check_equal(counter("port_xmit_packets"), 0);
        finish_process();
    }
    join_child(child);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        PAIR_CASE_FOR_EACH(a_message_counts_once_each_way_on_any_route, messages),
        CASE(two_hosts_count_their_own_directions),
        CASE(datagrams_count_as_unicasts_or_multicasts),
        CASE(an_outage_counts),
        CASE(another_host_counts_for_itself),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
