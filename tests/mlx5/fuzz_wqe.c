/*
 * A libFuzzer target for the decoder of WQEs, linked with the built libraries.
 *
 * An input is a byte that picks a type of QP, a receive WQE and a send WQE. The decoded request
 * must be one that the core can take. The WQEs are then posted, and the queue must come through.
 */
#include <stdlib.h>

#include "raw/decode.h"

#define require(condition) ((condition) ? (void)0 : abort())

#define RECEIVE_SIZE 32
#define BUFFER_SIZE 65536
#define REMOTE_RIGHTS (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)
/* These words of an input stand for the keys, which differ from run to run. */
#define REGION_WORD 0x52525252
#define MKEY_WORD 0x4d4d4d4d

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define PORT (IBV_QP_PKEY_INDEX | IBV_QP_PORT)
#define PATH (IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN)
#define RESPONDER (IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)
#define REQUESTER                                                                                  \
    (IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC)

static struct queue {
    enum ibv_qp_type type;
    int masks[IBV_QPS_RTS + 1]; /* of the step to each state */
    struct ibv_qp *qp;
    struct mlx5dv_qp dv;
    uint16_t sent;
} queues[] = {
    {IBV_QPT_RC, {0, PORT | IBV_QP_ACCESS_FLAGS, PATH | RESPONDER, REQUESTER}},
    {IBV_QPT_UC, {0, PORT | IBV_QP_ACCESS_FLAGS, PATH, IBV_QP_SQ_PSN}},
    {IBV_QPT_UD, {0, PORT | IBV_QP_QKEY, 0, IBV_QP_SQ_PSN}},
    {IBV_QPT_DRIVER, {0, PORT, IBV_QP_PATH_MTU, REQUESTER}},
};

static struct queue target = {
    IBV_QPT_DRIVER,
    {0, PORT | IBV_QP_ACCESS_FLAGS, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_MIN_RNR_TIMER}};

static struct ibv_cq *cq;
static struct ibv_mr *mr;
static struct mlx5dv_mkey *mkey;
static uint16_t lid;
static union ibv_gid gid;

static void move(struct queue *queue, enum ibv_qp_state from, enum ibv_qp_state to)
{
    struct ibv_qp_attr attr = {
        .qp_state = from,
        .path_mtu = IBV_MTU_1024,
        .dest_qp_num = queue->qp->qp_num,
        .qp_access_flags = REMOTE_RIGHTS,
        .ah_attr = {.dlid = lid, .port_num = 1},
        .max_rd_atomic = 1,
        .max_dest_rd_atomic = 1,
        .port_num = 1,
        .timeout = 1,
    };

    for (; attr.qp_state <= to; attr.qp_state++)
        require(ibv_modify_qp(queue->qp, &attr, IBV_QP_STATE | queue->masks[attr.qp_state]) == 0);
}

static void start_over(struct queue *queue)
{
    move(queue, IBV_QPS_RESET, IBV_QPS_RTS);
    while (ibv_poll_cq(cq, 1, &(struct ibv_wc){0}) > 0)
        continue;
    queue->sent = 0;
}

static void create_qp(struct queue *queue, struct ibv_srq *srq)
{
    struct ibv_qp_init_attr_ex attr = {
        NULL, cq, cq, srq, {64, 4, 1, 2}, queue->type, .comp_mask = IBV_QP_INIT_ATTR_PD, mr->pd};
    struct mlx5dv_qp_init_attr dc = {
        MLX5DV_QP_INIT_ATTR_MASK_DC, 0, {srq ? MLX5DV_DCTYPE_DCT : MLX5DV_DCTYPE_DCI}};

    queue->qp = mlx5dv_create_qp(cq->context, &attr, queue->type == IBV_QPT_DRIVER ? &dc : NULL);
    require(queue->qp);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    setenv("VERBATIM_DEVICE", "mlx5", 1);

    struct ibv_device **devices = ibv_get_device_list(NULL);
    struct ibv_context *context = ibv_open_device(devices[0]);
    struct ibv_pd *pd = ibv_alloc_pd(context);
    struct ibv_port_attr port;

    ibv_free_device_list(devices);
    mr = ibv_reg_mr_iova(pd, aligned_alloc(BUFFER_SIZE, BUFFER_SIZE), BUFFER_SIZE, 0,
                         IBV_ACCESS_LOCAL_WRITE | REMOTE_RIGHTS);
    mkey = mlx5dv_create_mkey(
        &(struct mlx5dv_mkey_init_attr){pd, MLX5DV_MKEY_INIT_ATTR_FLAGS_REMOTE_INVALIDATE, 8});
    cq = ibv_create_cq(context, 64, NULL, NULL, 0);
    require(mr && mkey && cq && ibv_query_port(context, 1, &port) == 0 &&
            ibv_query_gid(context, 1, 0, &gid) == 0);
    require(
        !mlx5dv_init_obj(&(struct mlx5dv_obj){.cq = {cq, &(struct mlx5dv_cq){0}}}, MLX5DV_OBJ_CQ));
    lid = port.lid;
    create_qp(&target, ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {1, 1}}));
    move(&target, IBV_QPS_INIT, IBV_QPS_RTR);
    for (struct queue *queue = queues; queue < queues + VB_COUNT(queues); queue++) {
        create_qp(queue, NULL);
        require(!mlx5dv_init_obj(&(struct mlx5dv_obj){{queue->qp, &queue->dv}}, MLX5DV_OBJ_QP));
        start_over(queue);
    }
    return 0;
}

static bool lies_in(const struct vb_vendor_request *request, const struct ibv_sge *sge)
{
    return sge->addr >= (uintptr_t)request && sge->addr + sge->length <= (uintptr_t)(request + 1);
}

static void check_decoded(const struct vb_qp *qp, const void *wqe)
{
    struct vb_vendor_request *request = calloc(1, sizeof(*request));
    const struct ibv_send_wr *wr = &request->wr;

    memcpy(request->wqe, wqe, sizeof(request->wqe));
    vb_wqe_decode(qp, request);
    require(vb_opcode_is_in(vb_with_vendor_opcodes(qp->type->transport.opcodes), wr->opcode));
    require(wr->num_sge >= 0 && wr->num_sge <= VB_MAX_SGE);
    for (int i = 0; i < wr->num_sge; i++) {
        if (!wr->sg_list[i].lkey)
            require(lies_in(request, &wr->sg_list[i]) &&
                    (wr->send_flags & (IBV_SEND_INLINE | VB_SEND_MIXED)));
        else
            require(!(wr->send_flags & IBV_SEND_INLINE));
    }
    if (wr->opcode == (enum ibv_wr_opcode)VB_WR_CHANGE_MKEY)
        require(vb_vendor_umr(request)->count <= VB_MAX_UMR_ENTRIES);
    free(request);
}

static void copy_to_ring(struct queue *queue, struct mlx5_wqe_ctrl_seg *wqe)
{
    wqe->opmod_idx_opcode &= htobe32(0xff0000ff);
    wqe->opmod_idx_opcode |= htobe32((uint32_t)queue->sent << 8);
    for (size_t done = 0; done < VB_MAX(vb_wqe_size(wqe), 1); done += MLX5_SEND_WQE_BB) {
        size_t block = queue->sent++ % queue->dv.sq.wqe_cnt;

        memcpy((char *)queue->dv.sq.buf + block * MLX5_SEND_WQE_BB, (char *)wqe + done,
               MLX5_SEND_WQE_BB);
    }
}

/* Nothing is ever sent to another process. A wrong DC key would only cost a time-out. */
static void aim_home(const struct queue *queue, struct mlx5_wqe_av *av)
{
    av->dqp_dct &= htobe32(MLX5_EXTENDED_UD_AV);
    if (av->dqp_dct)
        memcpy(av->rgid, &gid, sizeof(gid));
    av->dqp_dct |= htobe32((queue->type == IBV_QPT_UD ? queue : &target)->qp->qp_num);
    av->rlid = htobe16(lid);
    if (queue->type == IBV_QPT_DRIVER)
        av->key.dc_key = 0;
}

/* A NOP follows the WQE, and must complete in one way or another. */
static void post(struct queue *queue, const void *receive, struct mlx5_wqe_ctrl_seg *wqe)
{
    struct mlx5_wqe_ctrl_seg nop[MLX5_SEND_WQE_BB / VB_SEGMENT_SIZE] = {0};
    struct ibv_wc wc = {0};

    if (queue->dv.rq.wqe_cnt)
        memcpy(queue->dv.rq.buf, receive, RECEIVE_SIZE);
    __atomic_store_n(&queue->dv.dbrec[MLX5_RCV_DBR], htobe32(1), __ATOMIC_RELEASE);
    mlx5dv_set_ctrl_seg(nop, 0, MLX5_OPCODE_NOP, 0, queue->qp->qp_num, MLX5_WQE_CTRL_CQ_UPDATE, 1,
                        0, 0);
    copy_to_ring(queue, wqe);

    uint16_t last = queue->sent;

    copy_to_ring(queue, nop);
    __atomic_store_n(&queue->dv.dbrec[MLX5_SND_DBR], htobe32(queue->sent), __ATOMIC_RELEASE);
    __atomic_store_n((uint64_t *)queue->dv.bf.reg, 1, __ATOMIC_RELEASE);
    while (wc.wr_id != last)
        require(ibv_poll_cq(cq, 1, &wc) >= 0);
    start_over(queue);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    __be32 words[(RECEIVE_SIZE + VB_MAX_RAW_WQE) / sizeof(__be32)] = {0};
    struct mlx5_wqe_ctrl_seg *wqe = (void *)((char *)words + RECEIVE_SIZE);

    if (!size)
        return 0;

    struct queue *queue = &queues[data[0] % VB_COUNT(queues)];

    memcpy(words, data + 1, VB_MIN(size - 1, sizeof(words)));
    for (__be32 *word = words; word < words + VB_COUNT(words); word++) {
        if (*word == REGION_WORD || *word == MKEY_WORD)
            *word = htobe32(*word == REGION_WORD ? mr->lkey : mkey->lkey);
    }
    wqe->qpn_ds ^= htobe32(queue->qp->qp_num << 8);
    check_decoded(vb_qp_of(queue->qp), wqe);
    if (queue->type == IBV_QPT_UD || queue->type == IBV_QPT_DRIVER)
        aim_home(queue, (void *)(wqe + 1));
    post(queue, words, wqe);
    return 0;
}
