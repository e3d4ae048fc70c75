/* Many connections: one after another, all at once, and from several threads. */
#include <malloc.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "cm/fixture.h"

#define WARM_UP_CYCLES 200
/* Less than the smallest allocation, were it made in every cycle. */
#define HEAP_SLACK_PER_CYCLE 8
#define OPEN_FILES 1024
#define THREAD_COUNT 4

static void share_cards(struct side *side, struct rdma_cm_id *id)
{
    give_memory(id, &side->end);
    tell(side->peer, &side->end.card, sizeof(side->end.card));
    hear(side->peer, &side->end.remote, sizeof(side->end.remote));
}

static void add_qp(struct rdma_cm_id *id, struct end *end)
{
    check_ok(rdma_create_qp(id, end->pd, &end->init));
    end->qp = id->qp;
}

static void destroy_connection(struct rdma_cm_id *id)
{
    rdma_destroy_qp(id);
    check_ok(rdma_destroy_id(id));
}

static void serve_cycle(struct side *server, uint64_t cycle)
{
    struct rdma_cm_id *id = expect_event(server->channel, CONNECT_REQUEST).id;

    add_qp(id, &server->end);
    check_ok(rdma_accept(id, NULL));
    expect_event(server->channel, ESTABLISHED);
    expect_event(server->channel, DISCONNECTED);
    check_pattern(server->end.buffer, 64, cycle);
    check_ok(rdma_disconnect(id));
    destroy_connection(id);
}

static void run_cycle(struct side *client, uint64_t cycle)
{
    struct rdma_cm_id *id = route_to(client->channel, RDMA_PS_TCP, server_ip(LOOPBACK),
                                     ntohs(rdma_get_dst_port(client->id)));

    forget(id);
    add_qp(id, &client->end);
    check_ok(rdma_connect(id, NULL));
    expect_event(client->channel, ESTABLISHED);
    fill_pattern(client->end.buffer, 64, cycle);
    perform(&client->end, IBV_WR_RDMA_WRITE, 64);
    check_ok(rdma_disconnect(id));
    expect_event(client->channel, DISCONNECTED);
    destroy_connection(id);
}

static void run_cycles(struct side *side, uint64_t count)
{
    for (uint64_t cycle = 0; cycle < count; cycle++) {
        note("cycle %lu", (unsigned long)cycle);
        (side->is_server ? serve_cycle : run_cycle)(side, cycle);
    }
    meet(side->peer);
}

static size_t heap_in_use(void)
{
    struct mallinfo2 heap = mallinfo2();

    return heap.uordblks + heap.hblkhd;
}

/* Under AddressSanitizer the heap reads as empty here, and is checked at exit instead. */
static void cycles_of_connect_write_and_disconnect_leak_nothing(void)
{
    uint64_t cycles = number_from_environment("CYCLES", is_sanitized() ? 1000 : 3000);
    struct side side = start_sides(RDMA_PS_TCP, LOOPBACK);

    share_cards(&side, side.is_server ? side.listener : side.id);
    run_cycles(&side, WARM_UP_CYCLES);

    size_t descriptors = count_descriptors();
    size_t mappings = count_shared_mappings();
    size_t heap = heap_in_use();

    meet(side.peer);
    run_cycles(&side, cycles);
    check_equal(count_descriptors(), descriptors);
    check_equal(count_shared_mappings(), mappings);
    check(heap_in_use() < heap + cycles * HEAP_SLACK_PER_CYCLE);
    meet(side.peer);
    expect_silence();
}

static void serve_all(struct side *server, struct rdma_cm_id **ids, size_t count)
{
    for (size_t accepted = 0, established = 0; established < count;) {
        struct rdma_cm_event *event;

        check_ok(rdma_get_cm_event(server->channel, &event));
        if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
            check(accepted < count);
            ids[accepted++] = event->id;
            add_qp(event->id, &server->end);
            check_ok(rdma_accept(event->id, NULL));
        } else {
            check_equal(event->event, RDMA_CM_EVENT_ESTABLISHED);
            established++;
        }
        check_ok(rdma_ack_cm_event(event));
    }
}

static void connect_all(struct side *client, struct rdma_cm_id **ids, size_t count)
{
    static bool port_is_taken[UINT16_MAX + 1];

    for (size_t i = 0; i < count; i++) {
        ids[i] = route_to(client->channel, RDMA_PS_TCP, server_ip(LOOPBACK),
                          ntohs(rdma_get_dst_port(client->id)));
        forget(ids[i]);
        check(!port_is_taken[port_of(ids[i])]);
        port_is_taken[port_of(ids[i])] = true;
        add_qp(ids[i], &client->end);
        ids[i]->context = &ids[i];
        check_ok(rdma_connect(ids[i], NULL));
    }
    /* Each comes once, but nothing orders the events of different connections. */
    for (size_t i = 0; i < count; i++) {
        struct rdma_cm_id *id = expect_event(client->channel, ESTABLISHED).id;

        check(id->context && *(struct rdma_cm_id **)id->context == id);
        id->context = NULL;
    }
    for (size_t i = 0; i < count; i++) {
        client->end.qp = ids[i]->qp;
        perform(&client->end, IBV_WR_RDMA_WRITE, 8);
    }
}

static void ten_thousand_connections_fit_in_1024_open_files(void)
{
    static struct rdma_cm_id *ids[10000];
    size_t count = is_sanitized() || is_by_roce() ? 2 * OPEN_FILES : COUNT_OF(ids);

    check_ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){OPEN_FILES, OPEN_FILES}));

    struct side side = start_sides(RDMA_PS_TCP, LOOPBACK);

    side.end.init.cap.max_send_wr = side.end.init.cap.max_recv_wr = 1;
    share_cards(&side, side.is_server ? side.listener : side.id);
    (side.is_server ? serve_all : connect_all)(&side, ids, count);
    meet(side.peer);
    for (size_t i = 0; i < count; i++)
        check_ok(rdma_disconnect(ids[i]));
    for (size_t i = 0; i < count; i++)
        expect_event(side.channel, DISCONNECTED);
    for (size_t i = 0; i < count; i++)
        destroy_connection(ids[i]);
    expect_silence();
}

static unsigned server_port;

/* Gives up at every stage in turn, so that all of them race with the server's answers. */
static void *connect_and_give_up(void *unused)
{
    for (unsigned round = 0; round < 300; round++) {
        struct rdma_event_channel *channel = rdma_create_event_channel();
        struct rdma_cm_id *id;
        unsigned stage = round % 4;

        check(channel);
        check_ok(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
        check_ok(rdma_resolve_addr(id, NULL, at(server_ip(LOOPBACK), server_port), 1000));
        expect_event(channel, ADDR_RESOLVED);
        check_ok(rdma_resolve_route(id, 1000));
        expect_event(channel, ROUTE_RESOLVED);
        check_ok(rdma_connect(id, bare_terms()));
        if (stage >= 1)
            expect_event(channel, CONNECT_RESPONSE);
        if (stage >= 2)
            check_ok(rdma_establish(id));
        if (stage >= 3) {
            check_ok(rdma_disconnect(id));
            expect_event(channel, DISCONNECTED);
        }
        check_ok(rdma_destroy_id(id));
        rdma_destroy_event_channel(channel);
    }
    return NULL;
}

/* Returns by how much the number of live ids has changed. */
static int serve_event(struct rdma_event_channel *channel)
{
    struct rdma_cm_event *event;

    check_ok(rdma_get_cm_event(channel, &event));

    struct rdma_cm_id *id = event->id;
    enum rdma_cm_event_type type = event->event;

    check_ok(rdma_ack_cm_event(event));
    if (type == RDMA_CM_EVENT_ESTABLISHED)
        return 0;
    if (type == RDMA_CM_EVENT_CONNECT_REQUEST && rdma_accept(id, bare_terms()) == 0)
        return 1;
    check_ok(rdma_destroy_id(id));
    return type == RDMA_CM_EVENT_CONNECT_REQUEST ? 0 : -1;
}

static void every_accepted_id_hears_of_its_end_whenever_clients_give_up(void)
{
    struct side side = start_sides(RDMA_PS_TCP, LOOPBACK);
    pthread_t threads[THREAD_COUNT];
    int live = 0;

    if (side.is_server) {
        while (live > 0 || !has_spoken(side.peer)) {
            if (is_readable(side.channel->fd, live > 0 ? PATIENCE_MS : WATCH_MS))
                live += serve_event(side.channel);
            else
                check_equal(live, 0);
        }
    } else {
        server_port = ntohs(rdma_get_dst_port(side.id));
        for (size_t i = 0; i < THREAD_COUNT; i++)
            threads[i] = start_thread(connect_and_give_up, NULL);
        for (size_t i = 0; i < THREAD_COUNT; i++)
            join_thread(threads[i]);
    }
    meet(side.peer);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(cycles_of_connect_write_and_disconnect_leak_nothing),
        CASE(ten_thousand_connections_fit_in_1024_open_files),
        CASE(every_accepted_id_hears_of_its_end_whenever_clients_give_up),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
