/*
 * What the device costs the program that it lives in. Each trial prints one number.
 *
 *   registering DESCRIPTORS THREADS   microseconds to register and deregister 64 KiB
 *   stalling GIB                      the longest wait, in milliseconds, of an atomic on one region
 *                                     while another is registered, forked and deregistered
 *   locking PEERS                     resident bytes under mlockall, with a QP to each peer
 */
#include <err.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "side.h"

#define ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)
#define SMALL_REGION (64 * VB_KIB)
#define REGISTRATIONS 500
#define MOST_PEERS 64
#define THREAD_STACK (256 * VB_KIB)

static unsigned counts[2];

static struct {
    uint32_t numbers[MOST_PEERS + 1][2];
    uint64_t address;
    uint32_t rkey;
    atomic_bool is_over;
} * board;

static void *touched(size_t length)
{
    void *pages = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    return memset(need(pages == MAP_FAILED ? NULL : pages, "mmap"), 1, length);
}

/* Rank 0 and `peer` each get a QP to the other, and a message crosses each way. */
static struct ibv_qp *join(const struct side *side, unsigned peer)
{
    bool takes_part = side->rank == 0 || side->rank == peer;
    struct ibv_qp *qp = takes_part ? create_qp(side, 16) : NULL;

    if (qp)
        board->numbers[peer][side->rank != 0] = qp->qp_num;
    meet();
    if (qp) {
        connect_qp(side, qp, board->numbers[peer][side->rank == 0]);
        post_receive(side, qp);
    }
    meet();
    if (qp) {
        post_send(side, qp);
        drain(side, 2);
    }
    return qp;
}

static struct ibv_qp *start_pair(struct side *side)
{
    open_device(side);
    create_shared_objects(side, 64);
    return join(side, 1);
}

static void *sleep_for_good(void *unused)
{
    for (;;)
        pause();
    return NULL;
}

static void add_company(unsigned descriptors, unsigned threads)
{
    pthread_attr_t attributes;
    struct rlimit limit;
    pthread_t thread;

    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    while (descriptors--) {
        if (socket(AF_UNIX, SOCK_DGRAM, 0) < 0)
            err(1, "socket");
    }
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, THREAD_STACK);
    while (threads--)
        must(pthread_create(&thread, &attributes, sleep_for_good, NULL), "pthread_create");
    vb_sleep(100 * VB_MILLISECOND);
}

static void registering(struct side *side)
{
    start_pair(side);
    if (side->rank != 0)
        return;
    add_company(counts[0], counts[1]);

    void *pages = touched(SMALL_REGION);
    uint64_t start = vb_now();

    for (unsigned i = 0; i < REGISTRATIONS; i++)
        must(ibv_dereg_mr(need(ibv_reg_mr(side->pd, pages, SMALL_REGION, ACCESS), "ibv_reg_mr")),
             "ibv_dereg_mr");
    printf("%.1f\n", (double)(vb_now() - start) / REGISTRATIONS / VB_MICROSECOND);
}

static void time_atomics(const struct side *side, struct ibv_qp *qp)
{
    struct ibv_sge sge = {(uintptr_t)side->mr->addr, sizeof(uint64_t), side->mr->lkey};
    struct ibv_send_wr add = {.sg_list = &sge,
                              .num_sge = 1,
                              .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
                              .send_flags = IBV_SEND_SIGNALED,
                              .wr.atomic = {board->address, 1, 0, board->rkey}};
    struct ibv_send_wr *refused;
    uint64_t longest = 0;

    while (!board->is_over) {
        uint64_t start = vb_now();

        must(ibv_post_send(qp, &add, &refused), "ibv_post_send");
        drain(side, 1);

        uint64_t waited = vb_now() - start;

        longest = VB_MAX(longest, waited);
        vb_sleep(VB_MILLISECOND);
    }
    printf("%.1f\n", (double)longest / VB_MILLISECOND);
}

/* The word fills no page, so its atomics go as messages, which the busy process must serve. */
static void stalling(struct side *side)
{
    static uint64_t word;
    struct ibv_qp *qp = start_pair(side);
    size_t length = counts[0] * VB_GIB;
    void *pages = side->rank == 0 ? touched(length) : NULL;

    if (side->rank == 0) {
        struct ibv_mr *mr = need(ibv_reg_mr(side->pd, &word, sizeof(word), ACCESS), "ibv_reg_mr");

        must(ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_access_flags = ACCESS},
                           IBV_QP_ACCESS_FLAGS),
             "ibv_modify_qp");
        board->address = (uintptr_t)&word;
        board->rkey = mr->rkey;
    }
    meet();
    if (side->rank != 0) {
        time_atomics(side, qp);
        return;
    }

    struct ibv_mr *large = need(ibv_reg_mr(side->pd, pages, length, ACCESS), "ibv_reg_mr");
    pid_t child = fork();

    if (child == 0)
        _exit(0);
    if (child < 0 || waitpid(child, NULL, 0) < 0)
        err(1, "fork");
    must(ibv_dereg_mr(large), "ibv_dereg_mr");
    board->is_over = true;
}

static void locking(struct side *side)
{
    if (side->rank == 0 && mlockall(MCL_CURRENT | MCL_FUTURE) != 0)
        err(1, "mlockall");
    open_device(side);
    create_shared_objects(side, 64);
    for (unsigned peer = 1; peer <= counts[0]; peer++)
        join(side, peer);
    if (side->rank == 0)
        printf("%ld\n", resident_bytes());
}

int main(int argc, char **argv)
{
    const char *trial = argc > 2 ? argv[1] : "";

    for (int i = 2; i < VB_MIN(argc, 4); i++)
        counts[i - 2] = (unsigned)strtoul(argv[i], NULL, 10);
    board = shared_memory(sizeof(*board));
    if (strcmp(trial, "registering") == 0)
        run_sides(2, registering);
    else if (strcmp(trial, "stalling") == 0)
        run_sides(2, stalling);
    else if (strcmp(trial, "locking") == 0 && counts[0] <= MOST_PEERS)
        run_sides(counts[0] + 1, locking);
    else
        errx(2, "usage: registering DESCRIPTORS THREADS | stalling GIB | locking PEERS");
    return 0;
}
