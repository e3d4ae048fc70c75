/*
 * The mlx5 direct verbs: one DC initiator greets two DC targets, which share a receive queue.
 *
 *     cc direct_verbs.c -libverbs -lmlx5 -o direct_verbs
 *     verbatim run --device mlx5 ./direct_verbs
 *
 * Closing the device destroys what was made on it.
 */
#include <err.h>
#include <infiniband/mlx5dv.h>
#include <stdio.h>
#include <string.h>

#define PORT 1
#define TARGETS 2
#define ACCESS_KEY 0x5eed

static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_ah_attr here = {.port_num = PORT};
static char inbox[TARGETS][64];

static void *need(void *object, const char *what)
{
    if (!object)
        err(1, "%s", what);
    return object;
}

static void must(int error, const char *what)
{
    if (error)
        errx(1, "%s: %s", what, strerror(error));
}

static void move(struct ibv_qp *qp, enum ibv_qp_state state, int mask)
{
    struct ibv_qp_attr attr = {
        .qp_state = state,
        .port_num = PORT,
        .ah_attr = here,
        .path_mtu = IBV_MTU_1024,
        .min_rnr_timer = 12,
        .timeout = 14,
        .retry_cnt = 7,
        .rnr_retry = 7,
    };

    must(ibv_modify_qp(qp, &attr, IBV_QP_STATE | mask), "ibv_modify_qp");
}

static struct ibv_qp *create_target(struct ibv_cq *cq, struct ibv_srq *srq)
{
    struct ibv_qp_init_attr_ex attr = {.send_cq = cq,
                                       .recv_cq = cq,
                                       .srq = srq,
                                       .qp_type = IBV_QPT_DRIVER,
                                       .comp_mask = IBV_QP_INIT_ATTR_PD,
                                       .pd = pd};
    struct mlx5dv_qp_init_attr dv = {
        .comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC,
        .dc_init_attr = {MLX5DV_DCTYPE_DCT, .dct_access_key = ACCESS_KEY},
    };
    struct ibv_qp *qp = need(mlx5dv_create_qp(context, &attr, &dv), "mlx5dv_create_qp");

    move(qp, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    move(qp, IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_MIN_RNR_TIMER);
    return qp; /* only now does it have a number */
}

static struct ibv_qp_ex *create_initiator(struct ibv_cq *cq)
{
    struct ibv_qp_init_attr_ex attr = {
        .send_cq = cq,
        .recv_cq = cq,
        .cap = {.max_send_wr = TARGETS, .max_send_sge = 1, .max_inline_data = sizeof(inbox[0])},
        .qp_type = IBV_QPT_DRIVER,
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
        .pd = pd,
        .send_ops_flags = IBV_QP_EX_WITH_SEND,
    };
    struct mlx5dv_qp_init_attr dv = {.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC,
                                     .dc_init_attr.dc_type = MLX5DV_DCTYPE_DCI};
    struct ibv_qp *qp = need(mlx5dv_create_qp(context, &attr, &dv), "mlx5dv_create_qp");

    move(qp, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT);
    move(qp, IBV_QPS_RTR, IBV_QP_PATH_MTU);
    move(qp, IBV_QPS_RTS,
         IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
             IBV_QP_MAX_QP_RD_ATOMIC);
    return ibv_qp_to_qp_ex(qp);
}

static struct ibv_srq *create_srq_with_receives(const struct ibv_mr *mr)
{
    struct ibv_srq_init_attr attr = {.attr = {.max_wr = TARGETS, .max_sge = 1}};
    struct ibv_srq *srq = need(ibv_create_srq(pd, &attr), "ibv_create_srq");

    for (unsigned i = 0; i < TARGETS; i++) {
        struct ibv_sge sge = {(uintptr_t)inbox[i], sizeof(inbox[i]), mr->lkey};
        struct ibv_recv_wr receive = {.wr_id = i, .sg_list = &sge, .num_sge = 1};
        struct ibv_recv_wr *bad;

        must(ibv_post_srq_recv(srq, &receive, &bad), "ibv_post_srq_recv");
    }
    return srq;
}

static void open_device(void)
{
    struct ibv_device **devices = need(ibv_get_device_list(NULL), "ibv_get_device_list");
    struct ibv_port_attr port;

    if (!devices[0] || !mlx5dv_is_supported(devices[0]))
        errx(1, "there is no mlx5 device: try `verbatim run --device mlx5`");
    context = need(ibv_open_device(devices[0]), "ibv_open_device");
    ibv_free_device_list(devices);
    pd = need(ibv_alloc_pd(context), "ibv_alloc_pd");
    must(ibv_query_port(context, PORT, &port), "ibv_query_port");
    here.dlid = port.lid;
}

int main(void)
{
    open_device();

    struct ibv_cq *cq = need(ibv_create_cq(context, 16, NULL, NULL, 0), "ibv_create_cq");
    struct ibv_mr *mr =
        need(ibv_reg_mr(pd, inbox, sizeof(inbox), IBV_ACCESS_LOCAL_WRITE), "ibv_reg_mr");
    struct ibv_srq *srq = create_srq_with_receives(mr);
    struct ibv_ah *ah = need(ibv_create_ah(pd, &here), "ibv_create_ah");
    struct ibv_qp_ex *initiator = create_initiator(cq);
    struct ibv_qp *targets[TARGETS];

    for (unsigned i = 0; i < TARGETS; i++) {
        targets[i] = create_target(cq, srq);

        uint32_t target = targets[i]->qp_num;
        char text[sizeof(inbox[0])];
        int length = snprintf(text, sizeof(text), "hello, DCT %#x", target);

        ibv_wr_start(initiator);
        initiator->wr_flags = 0;
        ibv_wr_send(initiator);
        mlx5dv_wr_set_dc_addr(mlx5dv_qp_ex_from_ibv_qp_ex(initiator), ah, target, ACCESS_KEY);
        ibv_wr_set_inline_data(initiator, text, (size_t)length + 1);
        must(ibv_wr_complete(initiator), "ibv_wr_complete");
    }
    for (unsigned received = 0; received < TARGETS;) {
        struct ibv_wc wc;
        int count = ibv_poll_cq(cq, 1, &wc);

        if (count < 0 || (count && wc.status != IBV_WC_SUCCESS))
            errx(1, "%s", count < 0 ? "ibv_poll_cq failed" : ibv_wc_status_str(wc.status));
        if (count)
            printf("DCT %#x got \"%s\" from DCI %#x\n", wc.qp_num, inbox[wc.wr_id], wc.src_qp);
        received += (unsigned)count;
    }
    for (unsigned i = 0; i < TARGETS; i++)
        must(ibv_destroy_qp(targets[i]), "ibv_destroy_qp");
    return ibv_destroy_qp(&initiator->qp_base) || ibv_destroy_ah(ah) || ibv_destroy_srq(srq) ||
           ibv_dereg_mr(mr) || ibv_destroy_cq(cq) || ibv_dealloc_pd(pd) ||
           ibv_close_device(context);
}
