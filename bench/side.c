#include "side.h"

#include <err.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define PORT 1

static pthread_barrier_t *barrier;

void *need(void *object, const char *call)
{
    if (!object)
        err(1, "%s", call);
    return object;
}

void must(int error, const char *call)
{
    if (error)
        errx(1, "%s: %s", call, strerror(error));
}

long resident_bytes(void)
{
    FILE *file = need(fopen("/proc/self/smaps_rollup", "r"), "smaps_rollup");
    char line[256];
    long kib = 0;

    while (fgets(line, sizeof(line), file)) {
        if (!strncmp(line, "Rss:", 4))
            kib = strtol(line + 4, NULL, 10);
    }
    fclose(file);
    if (kib == 0)
        errx(1, "smaps_rollup has no Rss line");
    return kib * (long)VB_KIB;
}

void *shared_memory(size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    return need(memory == MAP_FAILED ? NULL : memory, "mmap");
}

void run_sides(unsigned count, void (*work)(struct side *side))
{
    pthread_barrierattr_t sharing;
    int status;

    barrier = shared_memory(sizeof(*barrier));
    pthread_barrierattr_init(&sharing);
    pthread_barrierattr_setpshared(&sharing, PTHREAD_PROCESS_SHARED);
    must(pthread_barrier_init(barrier, &sharing, count), "pthread_barrier_init");
    for (unsigned rank = 0; rank < count; rank++) {
        pid_t child = fork();

        if (child < 0)
            err(1, "fork");
        if (child == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            work(&(struct side){.rank = rank});
            meet();
            exit(0);
        }
    }
    while (count--) {
        if (wait(&status) < 0 || status != 0)
            errx(1, "one of the processes failed");
    }
}

void pin_to(const char *core)
{
    cpu_set_t set;

    CPU_ZERO(&set);
    CPU_SET(strtoul(core, NULL, 10), &set);
    if (sched_setaffinity(0, sizeof(set), &set) != 0)
        err(1, "core %s", core);
}

void meet(void)
{
    pthread_barrier_wait(barrier);
}

void open_device(struct side *side)
{
    struct ibv_device **devices = need(ibv_get_device_list(NULL), "ibv_get_device_list");

    if (!devices[0])
        errx(1, "there is no RDMA device");
    side->context = need(ibv_open_device(devices[0]), "ibv_open_device");
    ibv_free_device_list(devices);
}

void create_shared_objects(struct side *side, int cq_size)
{
    static char buffer[2 * MESSAGE_SIZE];
    struct ibv_port_attr port;

    must(ibv_query_port(side->context, PORT, &port), "ibv_query_port");
    side->lid = port.lid;
    side->pd = need(ibv_alloc_pd(side->context), "ibv_alloc_pd");
    side->cq = need(ibv_create_cq(side->context, cq_size, NULL, NULL, 0), "ibv_create_cq");
    side->mr =
        need(ibv_reg_mr(side->pd, buffer, sizeof(buffer), IBV_ACCESS_LOCAL_WRITE), "ibv_reg_mr");
}

static struct ibv_qp *make_qp(const struct side *side, uint32_t depth, bool signals_all)
{
    struct ibv_qp_init_attr init = {
        .send_cq = side->cq,
        .recv_cq = side->cq,
        .cap = {.max_send_wr = depth, .max_recv_wr = depth, .max_send_sge = 1, .max_recv_sge = 1},
        .qp_type = IBV_QPT_RC,
        .sq_sig_all = signals_all,
    };

    return need(ibv_create_qp(side->pd, &init), "ibv_create_qp");
}

struct ibv_qp *create_qp(const struct side *side, uint32_t depth)
{
    return make_qp(side, depth, true);
}

struct ibv_qp *create_quiet_qp(const struct side *side, uint32_t depth)
{
    return make_qp(side, depth, false);
}

void connect_qp(const struct side *side, struct ibv_qp *qp, uint32_t peer)
{
    static const struct {
        enum ibv_qp_state state;
        int mask;
    } steps[] = {
        {IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS},
        {IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                          IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER},
        {IBV_QPS_RTS, IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                          IBV_QP_MAX_QP_RD_ATOMIC},
    };
    struct ibv_qp_attr attr = {
        .port_num = PORT,
        .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
        .ah_attr = {.dlid = side->lid, .port_num = PORT},
        .path_mtu = IBV_MTU_4096,
        .dest_qp_num = peer,
        .max_rd_atomic = 1,
        .max_dest_rd_atomic = 1,
        .min_rnr_timer = 12,
        .timeout = 18,
        .retry_cnt = 7,
        .rnr_retry = 7,
    };

    for (size_t i = 0; i < VB_COUNT(steps); i++) {
        attr.qp_state = steps[i].state;
        must(ibv_modify_qp(qp, &attr, IBV_QP_STATE | steps[i].mask), "ibv_modify_qp");
    }
}

void post_receive(const struct side *side, struct ibv_qp *qp)
{
    struct ibv_sge in = {(uintptr_t)side->mr->addr, MESSAGE_SIZE, side->mr->lkey};
    struct ibv_recv_wr receive = {.sg_list = &in, .num_sge = 1};
    struct ibv_recv_wr *bad;

    must(ibv_post_recv(qp, &receive, &bad), "ibv_post_recv");
}

void post_send(const struct side *side, struct ibv_qp *qp)
{
    struct ibv_sge out = {(uintptr_t)side->mr->addr + MESSAGE_SIZE, MESSAGE_SIZE, side->mr->lkey};
    struct ibv_send_wr send = {.sg_list = &out, .num_sge = 1, .opcode = IBV_WR_SEND};
    struct ibv_send_wr *bad;

    must(ibv_post_send(qp, &send, &bad), "ibv_post_send");
}

void drain(const struct side *side, unsigned completions)
{
    while (completions) {
        struct ibv_wc completion;
        int polled = ibv_poll_cq(side->cq, 1, &completion);

        if (polled < 0)
            errx(1, "ibv_poll_cq failed");
        if (polled && completion.status != IBV_WC_SUCCESS)
            errx(1, "a request failed: %s", ibv_wc_status_str(completion.status));
        completions -= (unsigned)polled;
    }
}
