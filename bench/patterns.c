/*
 * Work that is shaped like that of real programs. It prints millions of messages a second.
 *
 *     patterns regions N CORE CORE        8-byte WRITEs, each between two of N regions at random
 *     patterns threads N CORE CORE        8-byte SENDs of N threads, each with its own QPs and CQ
 *     patterns worker N CORE CORE         those of one, after the main thread has posted N receives
 *     patterns touched SIZE CORE CORE     SENDs whose bytes are written first, and read afterwards
 *     patterns copied SIZE CORE CORE      the same through plain shared memory, as a floor
 */
#include <err.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "side.h"

#define DEPTH 512
#define BATCH 32
#define SMALL_MESSAGES 3000000
#define MOST_REGIONS 1024
#define REGION_SIZE (16 * VB_KIB)
#define MOST_THREADS 2
#define SLOTS 8
#define TOUCHED_BYTES (1024 * VB_MIB)

static unsigned number;
static char **cores;

static struct board {
    uint32_t qp_numbers[2];
    struct ibv_sge regions[MOST_REGIONS]; /* with rkeys */
    VB_OWN_LINE _Atomic uint64_t produced;
    VB_OWN_LINE _Atomic uint64_t consumed;
} * board;

static char *shared_slots;

static void report(uint64_t messages, uint64_t start)
{
    printf("%f\n", (double)messages * 1e3 / (double)(vb_now() - start));
}

static struct ibv_mr *new_region(const struct side *side, size_t size)
{
    void *memory = memset(need(aligned_alloc(4 * VB_KIB, size), "aligned_alloc"), 0, size);

    return need(
        ibv_reg_mr(side->pd, memory, size, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE),
        "ibv_reg_mr");
}

static struct ibv_qp *connect_sides(struct side *side)
{
    pin_to(cores[side->rank]);
    open_device(side);
    create_shared_objects(side, 2 * DEPTH);

    struct ibv_qp *qp = create_quiet_qp(side, DEPTH);

    board->qp_numbers[side->rank] = qp->qp_num;
    meet();
    connect_qp(side, qp, board->qp_numbers[!side->rank]);
    meet();
    return qp;
}

static void write_at_random(const struct side *side, struct ibv_qp *qp, const struct ibv_sge *own,
                            uint64_t count)
{
    uint64_t random = 1;

    for (uint64_t i = 1; i <= count; i++) {
        random = random * UINT64_C(6364136223846793005) + 1;

        struct ibv_sge source = own[(random >> 48) * number >> 16];
        const struct ibv_sge *target = &board->regions[(uint16_t)(random >> 32) * number >> 16];
        struct ibv_send_wr *bad;
        struct ibv_send_wr wr = {
            .sg_list = &source,
            .num_sge = 1,
            .opcode = IBV_WR_RDMA_WRITE,
            .send_flags = i % BATCH ? 0 : IBV_SEND_SIGNALED,
            .wr.rdma = {target->addr, target->lkey},
        };

        must(ibv_post_send(qp, &wr, &bad), "ibv_post_send");
        if (i % BATCH == 0)
            drain(side, 1);
    }
}

static void use_regions(struct side *side)
{
    static struct ibv_sge own[MOST_REGIONS];
    struct ibv_qp *qp = connect_sides(side);

    for (unsigned i = 0; i < number; i++) {
        struct ibv_mr *mr = new_region(side, REGION_SIZE);
        /* Not all at the start of a page, where they would share one set of the cache. */
        uintptr_t address = (uintptr_t)mr->addr + (size_t)i * VB_CACHE_LINE % REGION_SIZE;

        own[i] = (struct ibv_sge){address, MESSAGE_SIZE, mr->lkey};
        if (side->rank == 0)
            board->regions[i] = (struct ibv_sge){address, MESSAGE_SIZE, mr->rkey};
    }
    meet();
    if (side->rank == 0)
        return;
    write_at_random(side, qp, own, (uint64_t)BATCH * MOST_REGIONS);

    uint64_t start = vb_now();

    write_at_random(side, qp, own, SMALL_MESSAGES);
    report(SMALL_MESSAGES, start);
}

struct worker {
    struct side side;
    struct ibv_qp *sender;
    struct ibv_qp *receiver;
    unsigned receives; /* that are posted before it starts */
    unsigned messages;
    pthread_t thread;
};

static void equip(struct worker *worker, const struct side *side, unsigned receives)
{
    *worker = (struct worker){*side, .receives = receives};
    create_shared_objects(&worker->side, 4 * DEPTH);
    worker->side.mr = new_region(&worker->side, REGION_SIZE);
    worker->sender = create_qp(&worker->side, DEPTH);
    worker->receiver = create_qp(&worker->side, DEPTH);
    connect_qp(side, worker->sender, worker->receiver->qp_num);
    connect_qp(side, worker->receiver, worker->sender->qp_num);
    for (unsigned i = 0; i < receives; i++)
        post_receive(&worker->side, worker->receiver);
}

static void *work(void *argument)
{
    struct worker *worker = argument;

    pin_to(cores[worker->side.rank]);
    for (unsigned i = worker->receives; i < DEPTH; i++)
        post_receive(&worker->side, worker->receiver);
    for (unsigned sent = 0; sent < worker->messages; sent += BATCH) {
        for (unsigned i = 0; i < BATCH; i++)
            post_send(&worker->side, worker->sender);
        drain(&worker->side, 2 * BATCH);
        for (unsigned i = 0; i < BATCH; i++)
            post_receive(&worker->side, worker->receiver);
    }
    return NULL;
}

static void run_workers(struct side *side, unsigned count, unsigned receives, unsigned messages)
{
    struct worker workers[MOST_THREADS];

    open_device(side);
    create_shared_objects(side, 1);
    for (unsigned i = 0; i < count; i++) {
        equip(&workers[i], side, receives);
        workers[i].side.rank = i;
        workers[i].messages = messages;
    }

    uint64_t start = vb_now();

    for (unsigned i = 0; i < count; i++)
        must(pthread_create(&workers[i].thread, NULL, work, &workers[i]), "pthread_create");
    for (unsigned i = 0; i < count; i++)
        pthread_join(workers[i].thread, NULL);
    report((uint64_t)count * messages, start);
}

static void use_threads(struct side *side)
{
    run_workers(side, number, 0, SMALL_MESSAGES / 10);
}

static void use_a_worker(struct side *side)
{
    run_workers(side, 1, number, SMALL_MESSAGES / 2);
}

static void produce(char *bytes, uint64_t message)
{
    memset(bytes, (uint8_t)message, number);
}

static void consume(const char *bytes, uint64_t message)
{
    if (bytes[0] != (char)message || memcmp(bytes, bytes + 1, number - 1) != 0)
        errx(1, "the wrong bytes arrived");
}

static void post_slot(struct ibv_qp *qp, const struct ibv_mr *mr, uint64_t slot)
{
    struct ibv_sge sge = {(uintptr_t)mr->addr + slot * number, number, mr->lkey};
    struct ibv_recv_wr *bad;

    must(ibv_post_recv(qp, &(struct ibv_recv_wr){.sg_list = &sge, .num_sge = 1}, &bad),
         "ibv_post_recv");
}

/* Both kinds count their credits in the same way, so that only the transport differs. */
static void await_credit(uint64_t message)
{
    while (message - vb_load_acquire(&board->consumed) >= SLOTS)
        vb_cpu_relax();
}

static void send_touched(struct side *side)
{
    struct ibv_qp *qp = connect_sides(side);
    struct ibv_mr *mr = new_region(side, (size_t)SLOTS * number);
    struct ibv_sge sge = {(uintptr_t)mr->addr, number, mr->lkey};
    struct ibv_send_wr *bad;
    struct ibv_send_wr wr = {
        .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED};

    for (unsigned slot = 0; side->rank == 0 && slot < SLOTS; slot++)
        post_slot(qp, mr, slot);
    meet();

    uint64_t start = vb_now();

    for (uint64_t message = 0; message < TOUCHED_BYTES / number; message++) {
        if (side->rank == 1) {
            produce(mr->addr, message);
            await_credit(message);
            must(ibv_post_send(qp, &wr, &bad), "ibv_post_send");
        }
        drain(side, 1);
        if (side->rank == 0) {
            consume((char *)mr->addr + message % SLOTS * number, message);
            post_slot(qp, mr, message % SLOTS);
            vb_store_release(&board->consumed, message + 1);
        }
    }
    if (side->rank == 0)
        report(TOUCHED_BYTES / number, start);
}

static void copy_touched(struct side *side)
{
    char *own = need(aligned_alloc(4 * VB_KIB, number), "aligned_alloc");

    pin_to(cores[side->rank]);
    meet();

    uint64_t start = vb_now();

    for (uint64_t message = 0; message < TOUCHED_BYTES / number; message++) {
        char *slot = shared_slots + message % SLOTS * number;

        if (side->rank == 1) {
            produce(own, message);
            await_credit(message);
            memcpy(slot, own, number);
            vb_store_release(&board->produced, message + 1);
            continue;
        }
        while (vb_load_acquire(&board->produced) == message)
            vb_cpu_relax();
        consume(slot, message);
        vb_store_release(&board->consumed, message + 1);
    }
    if (side->rank == 0)
        report(TOUCHED_BYTES / number, start);
    free(own);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*work)(struct side *side);
        unsigned sides;
        unsigned least;
        unsigned most;
    } patterns[] = {
        {"regions", use_regions, 2, 1, MOST_REGIONS},
        {"threads", use_threads, 1, 1, MOST_THREADS},
        {"worker", use_a_worker, 1, 0, DEPTH},
        {"touched", send_touched, 2, 4 * VB_KIB, 16 * VB_MIB},
        {"copied", copy_touched, 2, 4 * VB_KIB, 16 * VB_MIB},
    };

    for (size_t i = 0; argc == 5 && i < VB_COUNT(patterns); i++) {
        number = (unsigned)strtoul(argv[2], NULL, 10);
        if (strcmp(argv[1], patterns[i].name) != 0)
            continue;
        if (number < patterns[i].least || number > patterns[i].most)
            errx(2, "%s takes %u to %u", argv[1], patterns[i].least, patterns[i].most);
        cores = &argv[3];
        board = shared_memory(sizeof(*board));
        shared_slots = shared_memory((size_t)SLOTS * number + 1);
        run_sides(patterns[i].sides, patterns[i].work);
        return 0;
    }
    errx(2, "usage: patterns regions|threads|worker|touched|copied NUMBER CORE CORE");
}
