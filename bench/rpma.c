/*
 * Usage: rpma small SERVER_CORE CLIENT_CORE
 *        rpma append SERVER_CORE CLIENT_CORE FOLDER
 *
 * Times librpma beside what it stands on, in alternating bursts, and prints the median of each in
 * nanoseconds. It runs on any librpma. `small` gives a read and a write until their completions:
 * each by a request that is kept, by one that is built anew, and through the library. Then a write
 * until the other side sees it, by a kept request and through the library. `append`
 * gives 4 KiB made durable: by the server with a write that grows a file, with one into blocks that
 * exist, and with a store into a mapping of such blocks; and by the client through the library.
 */
#include <err.h>
#include <fcntl.h>
#include <librpma.h>
#include <rdma/rdma_verbs.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"
#include "side.h"

#define HOST "127.0.0.1"
#define MOST_SUBJECTS 8
#define BURSTS 15
#define SMALL_BURST 20000
#define APPEND_BURST 40
#define RECORD 4096
#define FILE_SIZE ((size_t)BURSTS * APPEND_BURST * RECORD)
#define MEMORY_SIZE (16 * RECORD)
#define SOURCE RECORD /* the offset of what is sent, away from what is received */

#define check(call) ((call) ? errx(1, "%s failed", #call) : (void)0)

enum {
    SERVER,
    CLIENT
};
enum {
    AT_SERVER = 1 << SERVER,
    AT_CLIENT = 1 << CLIENT,
    AT_BOTH = AT_SERVER | AT_CLIENT
};

static struct board {
    char ports[2][8];
    struct card {
        char descriptor[64];
        size_t descriptor_size;
        uint64_t address;
        uint32_t rkey;
    } cards[2];
    double times[MOST_SUBJECTS][BURSTS];
} * board;

static char **arguments;
static char record[RECORD];

static struct {
    unsigned rank;
    char *memory;
    struct rpma_conn *conn;
    struct rpma_cq *cq;
    struct rpma_mr_local *local;
    struct rpma_mr_remote *remote;
    struct rdma_cm_id *id;
    struct ibv_sge sge;
    struct ibv_send_wr wr;
    uint64_t turn;
    int growing, existing;
    char *mapped;
    size_t places[3];
} own;

static void pin(unsigned rank)
{
    cpu_set_t cores = {0};

    CPU_SET(strtoul(arguments[2 + rank], NULL, 10), &cores);
    check(sched_setaffinity(0, sizeof(cores), &cores));
    own.rank = rank;
}

static struct rdma_cm_id *create_endpoint(const char *port, int flags)
{
    struct rdma_addrinfo hints = {.ai_flags = flags, .ai_port_space = RDMA_PS_TCP};
    struct ibv_qp_init_attr queues = {.cap = {10, 10, 1, 1}, .qp_type = IBV_QPT_RC};
    struct rdma_addrinfo *address;
    struct rdma_cm_id *id;

    check(rdma_getaddrinfo(HOST, port, &hints, &address));
    check(rdma_create_ep(&id, address, NULL, &queues));
    rdma_freeaddrinfo(address);
    return id;
}

static struct rdma_cm_id *bind_any_port(char port[8])
{
    struct rdma_cm_id *id = create_endpoint("0", RAI_PASSIVE);

    snprintf(port, 8, "%u", be16toh(rdma_get_src_port(id)));
    return id;
}

static struct rpma_conn_req *meet_through_library(struct rpma_peer *peer)
{
    struct rpma_conn_req *request;
    struct rpma_ep *listener = NULL;

    if (own.rank == SERVER) {
        rdma_destroy_ep(bind_any_port(board->ports[0]));
        check(rpma_ep_listen(peer, HOST, board->ports[0], &listener));
    }
    meet();
    check(listener ? rpma_ep_next_conn_req(listener, NULL, &request)
                   : rpma_conn_req_new(peer, HOST, board->ports[0], NULL, &request));
    return request;
}

static void connect_library(size_t size, int usage)
{
    struct card *card = &board->cards[own.rank];
    const struct card *other = &board->cards[!own.rank];
    struct ibv_context *device;
    struct rpma_peer *peer;
    struct rpma_peer_cfg *durable;
    enum rpma_conn_event event;

    check(rpma_utils_get_ibv_context(HOST, RPMA_UTIL_IBV_CONTEXT_LOCAL, &device));
    check(rpma_peer_new(device, &peer));
    check(rpma_mr_reg(peer, own.memory, size, usage, &own.local));
    check(rpma_mr_get_descriptor_size(own.local, &card->descriptor_size));
    check(rpma_mr_get_descriptor(own.local, card->descriptor));

    struct rpma_conn_req *request = meet_through_library(peer);

    check(rpma_conn_req_connect(&request, NULL, &own.conn));
    check(rpma_conn_next_event(own.conn, &event) || event != RPMA_CONN_ESTABLISHED);
    check(rpma_conn_get_cq(own.conn, &own.cq));
    check(rpma_mr_remote_from_descriptor(other->descriptor, other->descriptor_size, &own.remote));
    check(rpma_peer_cfg_new(&durable));
    check(rpma_peer_cfg_set_direct_write_to_pmem(durable, true));
    check(rpma_conn_apply_remote_peer_cfg(own.conn, durable));
}

static void connect_verbs(void)
{
    struct rdma_cm_id *listener = own.rank == SERVER ? bind_any_port(board->ports[1]) : NULL;

    check(listener && rdma_listen(listener, 1));
    meet();
    if (listener)
        check(rdma_get_request(listener, &own.id));
    else
        own.id = create_endpoint(board->ports[1], 0);
    check(listener ? rdma_accept(own.id, NULL) : rdma_connect(own.id, NULL));

    struct ibv_mr *mr =
        need(ibv_reg_mr(own.id->pd, own.memory, MEMORY_SIZE,
                        IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE),
             "ibv_reg_mr");

    board->cards[own.rank].address = (uintptr_t)own.memory;
    board->cards[own.rank].rkey = mr->rkey;
    meet();
    own.sge = (struct ibv_sge){(uintptr_t)own.memory + SOURCE, MESSAGE_SIZE, mr->lkey};
    own.wr = (struct ibv_send_wr){
        .sg_list = &own.sge,
        .num_sge = 1,
        .send_flags = IBV_SEND_SIGNALED,
        .wr.rdma = {board->cards[!own.rank].address, board->cards[!own.rank].rkey},
    };
}

VB_INLINE void post_and_poll(struct ibv_send_wr *wr)
{
    struct ibv_send_wr *bad;
    struct ibv_wc wc;
    int count;

    check(ibv_post_send(own.id->qp, wr, &bad));
    while ((count = ibv_poll_cq(own.id->send_cq, 1, &wc)) == 0)
        continue;
    check(count < 0 || wc.status);
}

/* As perftest does. */
VB_INLINE void post_kept(enum ibv_wr_opcode opcode)
{
    own.wr.opcode = opcode;
    post_and_poll(&own.wr);
}

/* As a program does whose requests differ. */
VB_INLINE void post_anew(enum ibv_wr_opcode opcode)
{
    post_and_poll(&(struct ibv_send_wr){
        .sg_list = &(struct ibv_sge){own.sge.addr, MESSAGE_SIZE, own.sge.lkey},
        .num_sge = 1,
        .opcode = opcode,
        .send_flags = IBV_SEND_SIGNALED,
        .wr.rdma = {own.wr.wr.rdma.remote_addr, own.wr.wr.rdma.rkey},
    });
}

VB_INLINE void poll_library(void)
{
    struct ibv_wc wc;
    int result;

    while ((result = rpma_cq_get_wc(own.cq, 1, &wc, NULL)) == RPMA_E_NO_COMPLETION)
        continue;
    check(result || wc.status);
}

static void kept_read(void)
{
    post_kept(IBV_WR_RDMA_READ);
}

static void kept_write(void)
{
    post_kept(IBV_WR_RDMA_WRITE);
}

static void built_read(void)
{
    post_anew(IBV_WR_RDMA_READ);
}

static void built_write(void)
{
    post_anew(IBV_WR_RDMA_WRITE);
}

static void library_read(void)
{
    check(rpma_read(own.conn, own.local, SOURCE, own.remote, 0, MESSAGE_SIZE,
                    RPMA_F_COMPLETION_ALWAYS, NULL));
    poll_library();
}

static void library_write(void)
{
    check(rpma_write(own.conn, own.remote, 0, own.local, SOURCE, MESSAGE_SIZE,
                     RPMA_F_COMPLETION_ALWAYS, NULL));
    poll_library();
}

/* One way of a ping-pong: the two sides take turns to write and to watch. */
static void take_turn(void (*write_word)(void))
{
    if (++own.turn % 2 == own.rank) {
        memcpy(own.memory + SOURCE, &own.turn, sizeof(own.turn));
        write_word();
    } else {
        while (vb_load_acquire((_Atomic uint64_t *)own.memory) != own.turn)
            continue;
    }
}

static void kept_turn(void)
{
    take_turn(kept_write);
}

static void library_turn(void)
{
    take_turn(library_write);
}

static void append_locally(int file, size_t *place)
{
    check(pwrite(file, record, RECORD, (off_t)*place) != RECORD || fdatasync(file));
    *place += RECORD;
}

static void grow_file(void)
{
    append_locally(own.growing, &own.places[0]);
}

static void fill_file(void)
{
    append_locally(own.existing, &own.places[1]);
}

static void fill_mapping(void)
{
    memcpy(own.mapped, record, RECORD);
    check(msync(own.mapped, RECORD, MS_SYNC));
    own.mapped += RECORD;
}

static void library_append(void)
{
    check(rpma_write(own.conn, own.remote, own.places[2], own.local, 0, RECORD,
                     RPMA_F_COMPLETION_ON_ERROR, NULL));
    check(rpma_flush(own.conn, own.remote, own.places[2], RECORD, RPMA_FLUSH_TYPE_PERSISTENT,
                     RPMA_F_COMPLETION_ALWAYS, NULL));
    poll_library();
    own.places[2] += RECORD;
}

struct subject {
    void (*step)(void);
    unsigned ranks; /* a bit for each that takes part */
};

static int compare(const void *one, const void *other)
{
    return (*(const double *)one > *(const double *)other) -
           (*(const double *)one < *(const double *)other);
}

static void measure(const struct subject *subjects, size_t count, unsigned steps)
{
    for (size_t burst = 0; burst < BURSTS * count; burst++) {
        const struct subject *subject = &subjects[burst % count];

        meet();

        uint64_t start = vb_now();

        for (unsigned i = 0; i < steps && (subject->ranks & 1 << own.rank); i++)
            subject->step();
        if (subject->ranks >> own.rank == 1)
            board->times[burst % count][burst / count] = (double)(vb_now() - start) / steps;
    }
    meet();
    for (size_t i = 0; i < count && own.rank == CLIENT; i++) {
        qsort(board->times[i], BURSTS, sizeof(double), compare);
        printf("%.2f%c", board->times[i][BURSTS / 2], i + 1 < count ? ' ' : '\n');
    }
}

static void *map(size_t size, int flags, int file)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, file, 0);

    return need(memory == MAP_FAILED ? NULL : memory, "mmap");
}

static void small(struct side *side)
{
    struct subject subjects[] = {
        {kept_read, AT_CLIENT},  {built_read, AT_CLIENT},  {library_read, AT_CLIENT},
        {kept_write, AT_CLIENT}, {built_write, AT_CLIENT}, {library_write, AT_CLIENT},
        {kept_turn, AT_BOTH},    {library_turn, AT_BOTH},
    };

    pin(side->rank);
    own.memory = map(MEMORY_SIZE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    connect_library(MEMORY_SIZE, RPMA_MR_USAGE_READ_SRC | RPMA_MR_USAGE_READ_DST |
                                     RPMA_MR_USAGE_WRITE_SRC | RPMA_MR_USAGE_WRITE_DST);
    connect_verbs();
    measure(subjects, VB_COUNT(subjects), SMALL_BURST);
}

/* Its blocks are written, so that a sync has no metadata to commit. */
static int new_file(size_t size)
{
    static const char zeros[RECORD];
    char path[4096];

    snprintf(path, sizeof(path), "%s/verbatim-XXXXXX", arguments[4]);

    int file = mkstemp(path);

    if (file < 0 || unlink(path) != 0)
        err(1, "%s", path);
    for (size_t done = 0; done < size; done += RECORD)
        check(write(file, zeros, RECORD) != RECORD);
    check(fsync(file));
    return file;
}

static void append(struct side *side)
{
    struct subject subjects[] = {{grow_file, AT_SERVER},
                                 {fill_file, AT_SERVER},
                                 {fill_mapping, AT_SERVER},
                                 {library_append, AT_CLIENT}};

    pin(side->rank);
    memset(record, 'x', sizeof(record));
    if (own.rank == SERVER) {
        own.memory = map(FILE_SIZE, MAP_SHARED, new_file(FILE_SIZE));
        own.growing = new_file(0);
        own.existing = new_file(FILE_SIZE);
        own.mapped = map(FILE_SIZE, MAP_SHARED, new_file(FILE_SIZE));
        connect_library(FILE_SIZE, RPMA_MR_USAGE_WRITE_DST | RPMA_MR_USAGE_FLUSH_TYPE_PERSISTENT);
    } else {
        own.memory = record;
        connect_library(RECORD, RPMA_MR_USAGE_WRITE_SRC);
    }
    measure(subjects, VB_COUNT(subjects), APPEND_BURST);
}

int main(int argc, char **argv)
{
    arguments = argv;
    board = shared_memory(sizeof(*board));
    if (argc == 4 && !strcmp(argv[1], "small"))
        run_sides(2, small);
    else if (argc == 5 && !strcmp(argv[1], "append"))
        run_sides(2, append);
    else
        errx(2, "give: small CORE CORE, or: append CORE CORE FOLDER");
    return 0;
}
