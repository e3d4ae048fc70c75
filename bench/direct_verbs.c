/*
 * 8-byte SENDs between two pinned processes, with one of the direct verbs' options or none.
 *
 * Usage: direct_verbs rate|latency|idle plain|compressed|unscattered CORE CORE
 * Prints millions of receives a second, nanoseconds one way, or the percentage of a core that one
 * side uses while it sleeps with raw queues.
 */
#include <err.h>
#include <infiniband/mlx5dv.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "side.h"

#define DEPTH 512
#define BATCH 32
#define SENDS_PER_SIGNAL 64
#define MESSAGES 4000000
#define ROUND_TRIPS 300000
#define IDLE_SECONDS 3
/* Whole pages, so that a sender which places the bytes itself can map them. */
#define BUFFER_SIZE (64 * VB_KIB)

static const char *option;
static char **cores;
static uint32_t *numbers;

static struct ibv_qp *set_up(struct side *side)
{
    bool compresses = !strcmp(option, "compressed");
    struct mlx5dv_cq_init_attr cq_options = {
        compresses ? MLX5DV_CQ_INIT_ATTR_MASK_COMPRESSED_CQE : 0, MLX5DV_CQE_RES_FORMAT_HASH};
    struct ibv_cq_init_attr_ex cq_attr = {.cqe = 2 * DEPTH};
    void *buffer = need(aligned_alloc(BUFFER_SIZE, BUFFER_SIZE), "aligned_alloc");

    pin_to(cores[side->rank]);
    open_device(side);
    create_shared_objects(side, 1);
    side->cq = need(mlx5dv_create_cq(side->context, &cq_attr, &cq_options), "mlx5dv_create_cq");
    side->mr = need(
        ibv_reg_mr(side->pd, memset(buffer, 0, BUFFER_SIZE), BUFFER_SIZE, IBV_ACCESS_LOCAL_WRITE),
        "ibv_reg_mr");

    struct ibv_qp_init_attr_ex attr = {
        .send_cq = side->cq,
        .recv_cq = side->cq,
        .cap = {DEPTH, DEPTH, .max_send_sge = 1, .max_recv_sge = 1},
        .qp_type = IBV_QPT_RC,
        .comp_mask = IBV_QP_INIT_ATTR_PD,
        .pd = side->pd,
    };
    struct mlx5dv_qp_init_attr qp_options = {MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS,
                                             strcmp(option, "unscattered")
                                                 ? MLX5DV_QP_CREATE_ALLOW_SCATTER_TO_CQE
                                                 : MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE};
    struct ibv_qp *qp =
        need(mlx5dv_create_qp(side->context, &attr, &qp_options), "mlx5dv_create_qp");

    numbers[side->rank] = qp->qp_num;
    meet();
    connect_qp(side, qp, numbers[!side->rank]);
    for (unsigned i = 0; i < DEPTH; i++)
        post_receive(side, qp);
    meet();
    return qp;
}

static void send_value(struct ibv_qp *qp, uint64_t value)
{
    struct ibv_sge sge = {(uintptr_t)&value, sizeof(value)};
    struct ibv_send_wr *bad;
    struct ibv_send_wr wr = {
        .sg_list = &sge,
        .num_sge = 1,
        .opcode = IBV_WR_SEND,
        .send_flags = IBV_SEND_INLINE | (value % SENDS_PER_SIGNAL ? 0 : IBV_SEND_SIGNALED),
    };

    must(ibv_post_send(qp, &wr, &bad), "ibv_post_send");
}

/* Returns how many receives had completed. */
static unsigned poll_receives(const struct side *side)
{
    struct ibv_wc wcs[BATCH];
    int count = ibv_poll_cq(side->cq, BATCH, wcs);
    unsigned receives = 0;

    if (count < 0)
        errx(1, "ibv_poll_cq failed");
    for (int i = 0; i < count; i++) {
        if (wcs[i].status != IBV_WC_SUCCESS)
            errx(1, "a request failed: %s", ibv_wc_status_str(wcs[i].status));
        receives += wcs[i].opcode == IBV_WC_RECV;
    }
    return receives;
}

static void expect_value(const struct side *side, uint64_t value)
{
    if (*(volatile uint64_t *)side->mr->addr != value)
        errx(1, "the wrong bytes arrived");
}

static void measure_rate(struct side *side)
{
    struct ibv_qp *qp = set_up(side);
    uint64_t start = vb_now();

    if (side->rank == 1) {
        for (uint64_t value = 1; value <= MESSAGES; value++) {
            send_value(qp, value);
            if (value % SENDS_PER_SIGNAL == 0 && value >= DEPTH)
                drain(side, 1);
        }
        drain(side, DEPTH / SENDS_PER_SIGNAL - 1);
        return;
    }
    for (unsigned received = 0; received < MESSAGES;) {
        for (unsigned count = poll_receives(side); count; count--, received++)
            post_receive(side, qp);
    }
    expect_value(side, MESSAGES);
    printf("%.2f\n", MESSAGES * 1e3 / (double)(vb_now() - start));
}

/* Each side reads the bytes before it answers, as a program would. */
static void measure_latency(struct side *side)
{
    struct ibv_qp *qp = set_up(side);
    uint64_t start = vb_now();

    for (uint64_t value = 1; value <= ROUND_TRIPS; value++) {
        if (side->rank == 0) {
            send_value(qp, value);
            if (value > 1)
                post_receive(side, qp);
        }
        while (!poll_receives(side))
            continue;
        expect_value(side, value);
        if (side->rank == 1) {
            send_value(qp, value);
            post_receive(side, qp);
        }
    }
    if (side->rank == 0)
        printf("%.1f\n", (double)(vb_now() - start) / (2.0 * ROUND_TRIPS));
}

static void measure_idleness(struct side *side)
{
    struct mlx5dv_qp qp = {0};
    struct mlx5dv_cq cq = {0};
    struct ibv_qp *made = set_up(side);
    struct mlx5dv_obj objects = {{made, &qp}, {made->recv_cq, &cq}};

    if (mlx5dv_init_obj(&objects, MLX5DV_OBJ_QP | MLX5DV_OBJ_CQ) != 0)
        errx(1, "mlx5dv_init_obj failed");

    clock_t before = clock();

    sleep(IDLE_SECONDS);
    if (side->rank == 0)
        printf("%.4f\n", 100.0 * (double)(clock() - before) / CLOCKS_PER_SEC / IDLE_SECONDS);
}

int main(int argc, char **argv)
{
    if (argc != 5)
        errx(2, "usage: direct_verbs rate|latency|idle plain|compressed|unscattered CORE CORE");
    option = argv[2];
    cores = &argv[3];
    numbers = shared_memory(2 * sizeof(*numbers));
    run_sides(2, !strcmp(argv[1], "rate")   ? measure_rate
                 : !strcmp(argv[1], "idle") ? measure_idleness
                                            : measure_latency);
    return 0;
}
