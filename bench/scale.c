/*
 * Usage: scale TRIAL COUNT
 * Does something COUNT times over, under a limit of 1,024 open files, and prints two numbers.
 */
#include <arpa/inet.h>
#include <err.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/clock.h"
#include "side.h"

#define OPEN_FILES 1024
#define DEPTH 16
#define CROWD_ROUNDS 100
#define BLOCKS 101
#define TRIPS_PER_BLOCK 4000

static unsigned count;
/* For each side a row of `count` numbers, and in a crowd `count` sides. */
static uint64_t *board;

static uint64_t *row(unsigned rank)
{
    return &board[(size_t)rank * count];
}

struct cost {
    uint64_t time;
    long bytes;
};

static struct cost start(void)
{
    meet();
    return (struct cost){vb_now(), resident_bytes()};
}

/* Seconds, and the bytes that the first side has grown by. */
static void report(const struct side *side, struct cost since)
{
    meet();
    if (side->rank == 0)
        printf("%f %ld\n", (double)(vb_now() - since.time) / VB_SECOND,
               resident_bytes() - since.bytes);
}

static void exchange_on_all(const struct side *side, struct ibv_qp **qps, unsigned number)
{
    for (unsigned i = 0; i < number; i++)
        post_receive(side, qps[i]);
    meet();
    for (unsigned i = 0; i < number; i++)
        post_send(side, qps[i]);
    drain(side, 2 * number);
}

/* Between two sides. Each has carried a message both ways. */
static struct ibv_qp **connect_many(const struct side *side, unsigned number)
{
    struct ibv_qp **qps = need(calloc(number, sizeof(struct ibv_qp *)), "calloc");

    for (unsigned i = 0; i < number; i++) {
        qps[i] = create_qp(side, DEPTH);
        row(side->rank)[i] = qps[i]->qp_num;
    }
    meet();
    for (unsigned i = 0; i < number; i++)
        connect_qp(side, qps[i], (uint32_t)row(!side->rank)[i]);
    exchange_on_all(side, qps, number);
    return qps;
}

static void many_qps(struct side *side)
{
    open_device(side);
    create_shared_objects(side, (int)(2 * count));

    struct cost since = start();

    free(connect_many(side, count));
    report(side, since);
}

static void write_to(const struct side *side, struct ibv_qp *qp, uint64_t address, uint64_t key)
{
    struct ibv_sge out = {(uintptr_t)side->mr->addr, MESSAGE_SIZE, side->mr->lkey};
    struct ibv_send_wr write = {.sg_list = &out,
                                .num_sge = 1,
                                .opcode = IBV_WR_RDMA_WRITE,
                                .wr.rdma = {address, (uint32_t)key}};
    struct ibv_send_wr *bad;

    must(ibv_post_send(qp, &write, &bad), "ibv_post_send");
    drain(side, 1);
}

/* The first side registers blocks from malloc, and the second writes to each. */
static void many_regions(struct side *side)
{
    const size_t size = 4096;

    open_device(side);
    create_shared_objects(side, DEPTH);

    struct ibv_qp **qps = connect_many(side, 1);

    for (unsigned i = 0; side->rank == 0 && i < count; i++)
        row(0)[i] = (uintptr_t)memset(need(malloc(size), "malloc"), 1, size);

    struct cost since = start();

    for (unsigned i = 0; side->rank == 0 && i < count; i++) {
        struct ibv_mr *mr = ibv_reg_mr(side->pd, (void *)row(0)[i], size,
                                       IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);

        row(1)[i] = ((struct ibv_mr *)need(mr, "ibv_reg_mr"))->rkey;
    }
    meet();
    for (unsigned i = 0; side->rank == 1 && i < count; i++)
        write_to(side, qps[0], row(0)[i], row(1)[i]);
    report(side, since);
    free(qps);
}

/* Every side connects to every other, and exchanges messages with each. */
static void crowd(struct side *side)
{
    struct ibv_qp **qps = need(calloc(count, sizeof(struct ibv_qp *)), "calloc");

    open_device(side);
    create_shared_objects(side, (int)(2 * count));

    struct cost since = start();

    for (unsigned i = 0; i + 1 < count; i++) {
        qps[i] = create_qp(side, DEPTH);
        row(side->rank)[(side->rank + 1 + i) % count] = qps[i]->qp_num;
    }
    meet();
    for (unsigned i = 0; i + 1 < count; i++)
        connect_qp(side, qps[i], (uint32_t)row((side->rank + 1 + i) % count)[side->rank]);
    for (unsigned round = 0; round < CROWD_ROUNDS; round++)
        exchange_on_all(side, qps, count - 1);
    report(side, since);
    free(qps);
}

/* Nanoseconds one way. */
static double ping_pong(const struct side *side, struct ibv_qp *qp)
{
    post_receive(side, qp);
    meet();

    uint64_t begun = vb_now();

    for (unsigned trip = 0; trip < TRIPS_PER_BLOCK; trip++) {
        if (side->rank == 1)
            drain(side, 1);
        if (trip + 1 < TRIPS_PER_BLOCK)
            post_receive(side, qp);
        post_send(side, qp);
        drain(side, side->rank == 0 ? 2 : 1);
    }
    return (double)(vb_now() - begun) / (2 * TRIPS_PER_BLOCK);
}

static int by_ratio(const void *a, const void *b)
{
    const double *first = a;
    const double *second = b;
    double difference = first[1] / first[0] - second[1] / second[0];

    return (difference > 0) - (difference < 0);
}

/*
 * Latency on a CQ of one QP, and on a CQ that the idle ones share, in alternating blocks. Prints
 * the pair of blocks with the median ratio, so that both figures are from one placement of the
 * cores.
 */
static void idle_qps(struct side *side)
{
    double latencies[BLOCKS][2];

    open_device(side);

    struct side crowded = *side;

    create_shared_objects(side, (int)(2 * DEPTH * count));
    create_shared_objects(&crowded, (int)(2 * DEPTH * count));

    struct ibv_qp **one = connect_many(side, 1);
    struct ibv_qp **many = connect_many(&crowded, count);

    for (unsigned block = 0; block < BLOCKS; block++) {
        latencies[block][0] = ping_pong(side, one[0]);
        latencies[block][1] = ping_pong(&crowded, many[count / 2]);
    }
    qsort(latencies, BLOCKS, sizeof(latencies[0]), by_ratio);
    if (side->rank == 0)
        printf("%f %f\n", latencies[BLOCKS / 2][0], latencies[BLOCKS / 2][1]);
    free(one);
    free(many);
}

static void check(int result, const char *call)
{
    if (result != 0)
        err(1, "%s", call);
}

static struct rdma_cm_id *await(struct rdma_event_channel *channel, enum rdma_cm_event_type type)
{
    struct rdma_cm_event *event;

    check(rdma_get_cm_event(channel, &event), "rdma_get_cm_event");

    struct rdma_cm_id *id = event->id;

    if (event->event != type)
        errx(1, "%s came, and not %s", rdma_event_str(event->event), rdma_event_str(type));
    rdma_ack_cm_event(event);
    return id;
}

/* With CQs of its own, which the connection manager makes. */
static void give_qp(struct rdma_cm_id *id)
{
    struct ibv_qp_init_attr init = {.cap = {DEPTH, DEPTH, 1, 1}, .qp_type = IBV_QPT_RC};

    check(rdma_create_qp(id, NULL, &init), "rdma_create_qp");
}

static void hang_up(struct rdma_cm_id *id)
{
    rdma_destroy_qp(id);
    check(rdma_destroy_id(id), "rdma_destroy_id");
}

static void serve_once(struct rdma_event_channel *requests, struct rdma_event_channel *channel)
{
    struct rdma_cm_id *id = await(requests, RDMA_CM_EVENT_CONNECT_REQUEST);

    check(rdma_migrate_id(id, channel), "rdma_migrate_id");
    give_qp(id);
    check(rdma_accept(id, NULL), "rdma_accept");
    await(channel, RDMA_CM_EVENT_ESTABLISHED);
    await(channel, RDMA_CM_EVENT_DISCONNECTED);
    check(rdma_disconnect(id), "rdma_disconnect");
    hang_up(id);
}

static void dial_once(struct rdma_event_channel *channel, struct sockaddr_in *address)
{
    struct rdma_cm_id *id;

    check(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP), "rdma_create_id");
    check(rdma_resolve_addr(id, NULL, (struct sockaddr *)address, 1000), "rdma_resolve_addr");
    await(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
    check(rdma_resolve_route(id, 1000), "rdma_resolve_route");
    await(channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
    give_qp(id);
    check(rdma_connect(id, NULL), "rdma_connect");
    await(channel, RDMA_CM_EVENT_ESTABLISHED);
    check(rdma_disconnect(id), "rdma_disconnect");
    await(channel, RDMA_CM_EVENT_DISCONNECTED);
    hang_up(id);
}

/* One after another, each set up and torn down. */
static void connections(struct side *side)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct rdma_event_channel *requests = need(rdma_create_event_channel(), "a channel");
    struct rdma_event_channel *channel = need(rdma_create_event_channel(), "a channel");
    struct rdma_cm_id *listener;

    if (side->rank == 0) {
        check(rdma_create_id(requests, &listener, NULL, RDMA_PS_TCP), "rdma_create_id");
        check(rdma_bind_addr(listener, (struct sockaddr *)&address), "rdma_bind_addr");
        check(rdma_listen(listener, 0), "rdma_listen");
        board[0] = rdma_get_src_port(listener);
    }

    struct cost since = start();

    address.sin_port = (in_port_t)board[0];
    for (unsigned i = 0; i < count; i++) {
        if (side->rank == 0)
            serve_once(requests, channel);
        else
            dial_once(channel, &address);
    }
    report(side, since);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*work)(struct side *side);
    } trials[] = {
        {"qps", many_qps},  {"regions", many_regions},    {"processes", crowd},
        {"idle", idle_qps}, {"connections", connections},
    };

    count = argc == 3 ? (unsigned)strtoul(argv[2], NULL, 10) : 0;
    check(setrlimit(RLIMIT_NOFILE, &(struct rlimit){OPEN_FILES, OPEN_FILES}), "setrlimit");
    for (size_t i = 0; count > 1 && i < VB_COUNT(trials); i++) {
        unsigned sides = trials[i].work == crowd ? count : 2;

        if (strcmp(argv[1], trials[i].name) != 0)
            continue;
        board = shared_memory((size_t)sides * count * sizeof(*board));
        run_sides(sides, trials[i].work);
        return 0;
    }
    errx(2, "usage: scale qps|regions|processes|idle|connections COUNT");
}
