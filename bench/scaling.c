/*
 * Many streams at once, each from a sending thread to a receiving thread in another process. It
 * prints millions of messages a second, over all the streams.
 *
 *     scaling pairs OPERATION SIZE CORE CORE...      each stream has two processes of its own
 *     scaling threads OPERATION SIZE CORE CORE...    all are between the same two processes
 *
 * Each two cores are a stream's sender and receiver. The operation is `write`, `send`, or `floor`:
 * a copy into plain shared memory, and a count that the receiver follows.
 */
#include <err.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "side.h"

#define MOST_STREAMS 64
#define MOST_BYTES (4 * VB_MIB)
#define DEPTH 256
#define BATCH 32
#define WARM_UP_US 50000
#define MEASURED_US 200000

enum role {
    SENDER,
    RECEIVER
};

struct stream {
    uint32_t qp_numbers[2];
    uint64_t address;
    uint32_t rkey;
    atomic_bool is_over;
    VB_OWN_LINE _Atomic uint64_t produced; /* on the floor only */
    VB_OWN_LINE _Atomic uint64_t consumed;
    VB_OWN_LINE _Atomic uint64_t completed;
};

static struct board {
    _Atomic unsigned running;
    atomic_bool stop;
    struct stream streams[MOST_STREAMS];
} * board;

struct worker {
    struct side side;
    enum role role;
    unsigned index;
    struct stream *stream;
    struct ibv_qp *qp;
    char *buffer;
    pthread_t thread;
};

static unsigned stream_count;
static unsigned streams_per_process;
static uint32_t size;
static char **cores;
static bool is_floor;
static enum ibv_wr_opcode opcode;
static char *floor_buffers;

static bool has_credit(const struct stream *stream, uint64_t sent)
{
    return sent + BATCH - vb_load_acquire(&stream->consumed) <= DEPTH;
}

static char *floor_buffer(const struct worker *worker)
{
    return floor_buffers + (size_t)worker->index * MOST_BYTES;
}

static void send_on_floor(const struct worker *worker)
{
    struct stream *stream = worker->stream;

    for (uint64_t sent = 0; !vb_load_relaxed(&board->stop);) {
        if (!has_credit(stream, sent))
            continue;
        for (unsigned i = 0; i < BATCH; i++) {
            memcpy(floor_buffer(worker), worker->buffer, size);
            atomic_signal_fence(memory_order_seq_cst); /* or the copies could be merged */
        }
        vb_store_release(&stream->produced, sent += BATCH);
        vb_store_relaxed(&stream->completed, sent);
    }
}

static void receive_on_floor(const struct worker *worker)
{
    struct stream *stream = worker->stream;

    for (uint64_t seen = 0; !vb_load_acquire(&stream->is_over); vb_cpu_relax()) {
        if (vb_load_acquire(&stream->produced) - seen >= BATCH)
            vb_store_release(&stream->consumed, seen += BATCH);
    }
}

static unsigned poll_some(const struct worker *worker)
{
    struct ibv_wc completions[BATCH];
    int polled = ibv_poll_cq(worker->side.cq, BATCH, completions);

    if (polled < 0)
        errx(1, "ibv_poll_cq failed");
    for (int i = 0; i < polled; i++) {
        if (completions[i].status != IBV_WC_SUCCESS)
            errx(1, "a request failed: %s", ibv_wc_status_str(completions[i].status));
    }
    return (unsigned)polled;
}

static void post_batch(const struct worker *worker)
{
    struct ibv_sge sge = {(uintptr_t)worker->buffer, size, worker->side.mr->lkey};
    struct ibv_send_wr *bad;
    struct ibv_send_wr wr = {
        .sg_list = &sge,
        .num_sge = 1,
        .opcode = opcode,
        .wr.rdma = {worker->stream->address, worker->stream->rkey},
    };

    for (unsigned i = 1; i <= BATCH; i++) {
        wr.send_flags = i == BATCH ? IBV_SEND_SIGNALED : 0;
        must(ibv_post_send(worker->qp, &wr, &bad), "ibv_post_send");
    }
}

static void send_on_device(const struct worker *worker)
{
    uint64_t sent = 0;
    uint64_t completed = 0;

    for (bool stops = false; !stops || completed < sent; stops = vb_load_relaxed(&board->stop)) {
        if (!stops && sent - completed < DEPTH &&
            (opcode != IBV_WR_SEND || has_credit(worker->stream, sent))) {
            post_batch(worker);
            sent += BATCH;
        }
        completed += (uint64_t)BATCH * poll_some(worker);
        vb_store_relaxed(&worker->stream->completed, completed);
    }
}

static void post_receives(const struct worker *worker, unsigned count)
{
    struct ibv_sge sge = {(uintptr_t)worker->buffer, size, worker->side.mr->lkey};
    struct ibv_recv_wr wr = {.sg_list = &sge, .num_sge = 1};
    struct ibv_recv_wr *bad;

    while (count--)
        must(ibv_post_recv(worker->qp, &wr, &bad), "ibv_post_recv");
}

/* The target of WRITEs polls too, as a server does. */
static void receive_on_device(const struct worker *worker)
{
    uint64_t received = 0;

    for (uint64_t credited = 0; !vb_load_acquire(&worker->stream->is_over);) {
        received += poll_some(worker);
        if (received - credited >= BATCH) {
            post_receives(worker, BATCH);
            vb_store_release(&worker->stream->consumed, credited += BATCH);
        }
    }
}

static void check_arrival(const struct worker *worker)
{
    const char *bytes = is_floor ? floor_buffer(worker) : worker->buffer;

    if (bytes[0] != (char)(worker->index + 1) || memcmp(bytes, bytes + 1, size - 1) != 0)
        errx(1, "the wrong bytes arrived on stream %u", worker->index);
}

static void *work(void *argument)
{
    const struct worker *worker = argument;

    pin_to(cores[2 * worker->index + worker->role]);
    board->running++;
    if (worker->role == SENDER) {
        (is_floor ? send_on_floor : send_on_device)(worker);
        vb_store_release(&worker->stream->is_over, true);
    } else {
        (is_floor ? receive_on_floor : receive_on_device)(worker);
        check_arrival(worker);
    }
    return NULL;
}

/* Each has a PD, a CQ and a region of its own. */
static void equip(struct worker *worker, const struct side *side, unsigned index)
{
    size_t length = vb_round_up(size, 4 * VB_KIB);

    *worker = (struct worker){*side, side->rank % 2, index, &board->streams[index]};
    worker->buffer = need(aligned_alloc(4 * VB_KIB, length), "aligned_alloc");
    memset(worker->buffer, worker->role == SENDER ? (int)index + 1 : 0, length);
    create_shared_objects(&worker->side, 2 * DEPTH);
    worker->side.mr = need(ibv_reg_mr(worker->side.pd, worker->buffer, length,
                                      IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE),
                           "ibv_reg_mr");
    worker->qp = create_quiet_qp(&worker->side, DEPTH);
    worker->stream->qp_numbers[worker->role] = worker->qp->qp_num;
    if (worker->role == RECEIVER) {
        worker->stream->address = (uintptr_t)worker->buffer;
        worker->stream->rkey = worker->side.mr->rkey;
    }
}

static uint64_t completed_so_far(void)
{
    uint64_t sum = 0;

    for (unsigned i = 0; i < stream_count; i++)
        sum += board->streams[i].completed;
    return sum;
}

/* One window for all the streams, so that none is counted while another has not begun. */
static void measure(void)
{
    do
        usleep(WARM_UP_US);
    while (board->running < 2 * stream_count);

    uint64_t start = vb_now();
    uint64_t before = completed_so_far();

    usleep(MEASURED_US);

    uint64_t messages = completed_so_far() - before;

    printf("%f\n", (double)messages * 1e3 / (double)(vb_now() - start));
    board->stop = true;
}

static void run_process(struct side *side)
{
    static struct worker workers[MOST_STREAMS];
    const struct worker *end = workers + streams_per_process;

    open_device(side);
    for (unsigned i = 0; i < streams_per_process; i++)
        equip(&workers[i], side, side->rank / 2 + i);
    meet();
    for (struct worker *each = workers; each < end; each++) {
        connect_qp(&each->side, each->qp, each->stream->qp_numbers[!each->role]);
        post_receives(each, each->role == RECEIVER ? DEPTH : 0);
    }
    meet();
    for (struct worker *each = workers; each < end; each++)
        must(pthread_create(&each->thread, NULL, work, each), "pthread_create");
    if (side->rank == 0)
        measure();
    for (struct worker *each = workers; each < end; each++)
        pthread_join(each->thread, NULL);
}

int main(int argc, char **argv)
{
    if (argc < 6 || argc % 2 || (strcmp(argv[1], "pairs") != 0 && strcmp(argv[1], "threads") != 0))
        errx(2, "usage: scaling pairs|threads write|send|floor SIZE CORE CORE...");

    unsigned long bytes = strtoul(argv[3], NULL, 10);

    is_floor = !strcmp(argv[2], "floor");
    opcode = strcmp(argv[2], "send") ? IBV_WR_RDMA_WRITE : IBV_WR_SEND;
    if (!is_floor && opcode != IBV_WR_SEND && strcmp(argv[2], "write") != 0)
        errx(2, "the operation is write, send or floor, and not %s", argv[2]);
    stream_count = (unsigned)(argc - 4) / 2;
    if (bytes == 0 || bytes > MOST_BYTES || stream_count > MOST_STREAMS)
        errx(2, "it takes up to %d streams, and 1 to %zu bytes", MOST_STREAMS, (size_t)MOST_BYTES);
    size = (uint32_t)bytes;
    cores = &argv[4];
    streams_per_process = strcmp(argv[1], "pairs") ? stream_count : 1;
    board = shared_memory(sizeof(*board));
    floor_buffers = shared_memory((size_t)stream_count * MOST_BYTES);
    run_sides(2 * stream_count / streams_per_process, run_process);
    return 0;
}
