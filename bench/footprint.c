/*
 * Resident memory, shared pages included. Prints two numbers of bytes: what opening the device
 * adds to a process, and what each idle queue pair adds. The queue pairs are connected to another
 * process, and have been round their queues once, so that every page they can touch is counted.
 */
#include <err.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/compiler.h"

#define QP_COUNT 64
#define DEPTH 128
#define MESSAGE_SIZE 8
#define PORT 1

struct side {
    int peer; /* a socket */
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_cq *cq;
    struct ibv_mr *mr;
    uint16_t lid;
};

static void *need(void *object, const char *call)
{
    if (!object)
        err(1, "%s", call);
    return object;
}

static void must(int error, const char *call)
{
    if (error)
        errx(1, "%s: %s", call, strerror(error));
}

static long resident_bytes(void)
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

/* Also a barrier. */
static uint32_t exchange(const struct side *side, uint32_t value)
{
    if (write(side->peer, &value, sizeof(value)) != sizeof(value) ||
        read(side->peer, &value, sizeof(value)) != sizeof(value))
        errx(1, "the other process has gone");
    return value;
}

static void open_device(struct side *side)
{
    struct ibv_device **devices = need(ibv_get_device_list(NULL), "ibv_get_device_list");

    if (!devices[0])
        errx(1, "there is no RDMA device");
    side->context = need(ibv_open_device(devices[0]), "ibv_open_device");
    ibv_free_device_list(devices);
}

static void create_shared_objects(struct side *side)
{
    static char buffer[2 * MESSAGE_SIZE];
    struct ibv_port_attr port;

    must(ibv_query_port(side->context, PORT, &port), "ibv_query_port");
    side->lid = port.lid;
    side->pd = need(ibv_alloc_pd(side->context), "ibv_alloc_pd");
    side->cq = need(ibv_create_cq(side->context, 2 * DEPTH, NULL, NULL, 0), "ibv_create_cq");
    side->mr =
        need(ibv_reg_mr(side->pd, buffer, sizeof(buffer), IBV_ACCESS_LOCAL_WRITE), "ibv_reg_mr");
}

static void connect_qp(const struct side *side, struct ibv_qp *qp)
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
        .ah_attr = {.dlid = side->lid, .port_num = PORT},
        .path_mtu = IBV_MTU_4096,
        .dest_qp_num = exchange(side, qp->qp_num),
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

static void drain(const struct side *side, unsigned count)
{
    while (count) {
        struct ibv_wc completion;
        int polled = ibv_poll_cq(side->cq, 1, &completion);

        if (polled < 0)
            errx(1, "ibv_poll_cq failed");
        if (polled && completion.status != IBV_WC_SUCCESS)
            errx(1, "a request failed: %s", ibv_wc_status_str(completion.status));
        count -= (unsigned)polled;
    }
}

static void fill_queues_once(const struct side *side, struct ibv_qp *qp)
{
    struct ibv_sge in = {(uintptr_t)side->mr->addr, MESSAGE_SIZE, side->mr->lkey};
    struct ibv_sge out = {in.addr + MESSAGE_SIZE, MESSAGE_SIZE, in.lkey};
    struct ibv_recv_wr receive = {.sg_list = &in, .num_sge = 1};
    struct ibv_send_wr send = {.sg_list = &out, .num_sge = 1, .opcode = IBV_WR_SEND};
    struct ibv_recv_wr *bad_receive;
    struct ibv_send_wr *bad_send;

    for (unsigned i = 0; i < DEPTH; i++)
        must(ibv_post_recv(qp, &receive, &bad_receive), "ibv_post_recv");
    exchange(side, 0);
    for (unsigned i = 0; i < DEPTH; i++)
        must(ibv_post_send(qp, &send, &bad_send), "ibv_post_send");
    drain(side, 2 * DEPTH);
}

static void add_qp(const struct side *side)
{
    struct ibv_qp_init_attr init = {
        .send_cq = side->cq,
        .recv_cq = side->cq,
        .cap = {.max_send_wr = DEPTH, .max_recv_wr = DEPTH, .max_send_sge = 1, .max_recv_sge = 1},
        .qp_type = IBV_QPT_RC,
        .sq_sig_all = 1,
    };
    struct ibv_qp *qp = need(ibv_create_qp(side->pd, &init), "ibv_create_qp");

    connect_qp(side, qp);
    fill_queues_once(side, qp);
}

/* What the two processes need once, such as their link, is shared out among the queue pairs. */
static void measure(struct side *side, long *opening, long *each_qp)
{
    resident_bytes(); /* brings in the pages that measuring takes */

    long before = resident_bytes();

    open_device(side);
    *opening = resident_bytes() - before;
    create_shared_objects(side);
    before = resident_bytes();
    for (unsigned i = 0; i < QP_COUNT; i++)
        add_qp(side);
    exchange(side, 0);
    *each_qp = (resident_bytes() - before) / QP_COUNT;
    exchange(side, 0);
}

int main(void)
{
    int sockets[2];
    long opening;
    long each_qp;
    int status;

    if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets) != 0)
        err(1, "socketpair");

    pid_t child = fork();

    if (child < 0)
        err(1, "fork");
    if (child == 0)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    close(sockets[child != 0]);
    measure(&(struct side){.peer = sockets[child == 0]}, &opening, &each_qp);
    if (child == 0)
        return 0;
    if (waitpid(child, &status, 0) != child || status != 0)
        errx(1, "the other process failed");
    printf("%ld %ld\n", opening, each_qp);
    return 0;
}
