/* A completion as a ConnectX's CQE. */
#include "raw/cq.h"
#include "raw/decode.h"
#include "raw/engine.h"
#include "raw/qp.h"

#define SOLICITED_BIT 2
#define NOT_THE_DATA 0xdb
#define GRH_IN_BUFFER (UINT32_C(1) << 28)
/* For what the adapter has no syndrome for. Providers take any unknown one for a general error. */
#define GENERAL_SYNDROME 0xff

static const uint8_t syndromes[IBV_WC_GENERAL_ERR + 1] = {
    [IBV_WC_LOC_LEN_ERR] = MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR,
    [IBV_WC_LOC_QP_OP_ERR] = MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR,
    [IBV_WC_LOC_PROT_ERR] = MLX5_CQE_SYNDROME_LOCAL_PROT_ERR,
    [IBV_WC_WR_FLUSH_ERR] = MLX5_CQE_SYNDROME_WR_FLUSH_ERR,
    [IBV_WC_MW_BIND_ERR] = MLX5_CQE_SYNDROME_MW_BIND_ERR,
    [IBV_WC_BAD_RESP_ERR] = MLX5_CQE_SYNDROME_BAD_RESP_ERR,
    [IBV_WC_LOC_ACCESS_ERR] = MLX5_CQE_SYNDROME_LOCAL_ACCESS_ERR,
    [IBV_WC_REM_INV_REQ_ERR] = MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR,
    [IBV_WC_REM_ACCESS_ERR] = MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR,
    [IBV_WC_REM_OP_ERR] = MLX5_CQE_SYNDROME_REMOTE_OP_ERR,
    [IBV_WC_RETRY_EXC_ERR] = MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR,
    [IBV_WC_RNR_RETRY_EXC_ERR] = MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR,
    [IBV_WC_REM_ABORT_ERR] = MLX5_CQE_SYNDROME_REMOTE_ABORTED_ERR,
};

/* What goes into one entry, and what it is about. */
struct encoding {
    const struct vb_raw_cq *cq;
    const struct vb_qp *qp;
    const struct ibv_wc *wc;
    struct vb_raw_habits habits;
    struct vb_raw_cqe *entry;
};

/* Copies a short message or response from where it has been placed, and gives the flag for that. */
static uint8_t scatter(const struct encoding *encoding, struct vb_sges sges, uint32_t domain)
{
    uint32_t length = encoding->wc->byte_len;
    /* A DC message's address takes the room of the short form. */
    bool is_short = length <= VB_LANE_PAYLOAD && encoding->qp->type->transport.transport != VB_DCT;
    char *to = is_short ? (char *)&encoding->entry->cqe : encoding->entry->scattered;
    char why[VB_SENTENCE_MAX];
    char bytes[VB_WIDE_PAYLOAD] = {0};

    if ((!is_short && !encoding->cq->shape.is_wide) || length > vb_sges_length(sges) ||
        !vb_sges_load(sges, domain, (struct vb_piece){length, 0, length}, &(struct vb_pace){0},
                      bytes, why))
        return 0;
    memcpy(to, bytes, is_short ? VB_LANE_PAYLOAD : VB_WIDE_PAYLOAD);
    /* An adapter leaves the buffer as it was, so a program must not find the data there. */
    if (vb_settings()->checks) {
        memset(bytes, NOT_THE_DATA, length);
        vb_sges_store(sges, domain, (struct vb_piece){length, 0, length}, bytes, why);
    }
    return is_short ? MLX5_INLINE_SCATTER_32 : MLX5_INLINE_SCATTER_64;
}

static uint8_t scatter_response(const struct encoding *encoding, uint16_t index)
{
    struct vb_vendor_request request;
    const struct mlx5_wqe_ctrl_seg *control = (const void *)request.wqe;

    vb_raw_qp_read(encoding->qp->raw, index, request.wqe, MLX5_SEND_WQE_BB);
    vb_raw_qp_read(encoding->qp->raw, index, request.wqe, vb_wqe_size(control));
    request.wr.send_flags = 0;
    vb_wqe_decode(encoding->qp, &request);
    if (request.wr.send_flags & (IBV_SEND_INLINE | VB_SEND_MIXED))
        return 0;

    uint8_t flag = scatter(encoding, vb_sges_of(&request.wr), encoding->qp->qpc.domain);
    uint64_t word;

    /* An atomic's response is big-endian in a CQE, whatever it is in memory. */
    if (flag && encoding->wc->opcode != IBV_WC_RDMA_READ &&
        encoding->wc->byte_len == sizeof(word)) {
        memcpy(&word, &encoding->entry->cqe, sizeof(word));
        memcpy(&encoding->entry->cqe, &(uint64_t){htobe64(word)}, sizeof(word));
    }
    return flag;
}

/* For a request that was posted by the verbs, and so is not in the ring. */
static uint8_t wqe_opcode_of(enum ibv_wc_opcode opcode)
{
    switch (opcode) {
    case IBV_WC_SEND:
        return MLX5_OPCODE_SEND;
    case IBV_WC_RDMA_WRITE:
        return MLX5_OPCODE_RDMA_WRITE;
    case IBV_WC_RDMA_READ:
        return MLX5_OPCODE_RDMA_READ;
    case IBV_WC_COMP_SWAP:
        return MLX5_OPCODE_ATOMIC_CS;
    case IBV_WC_FETCH_ADD:
        return MLX5_OPCODE_ATOMIC_FA;
    case IBV_WC_BIND_MW:
    case IBV_WC_LOCAL_INV:
    case IBV_WC_DRIVER1:
        return MLX5_OPCODE_UMR;
    case IBV_WC_DRIVER3:
        return MLX5_OPCODE_MMO;
    default:
        return MLX5_OPCODE_NOP;
    }
}

static void encode_request(const struct encoding *encoding, uint32_t completed)
{
    const struct vb_raw_qp *raw = encoding->qp->raw;
    const struct ibv_wc *wc = encoding->wc;
    struct mlx5_cqe64 *cqe = &encoding->entry->cqe;
    bool is_raw = raw && raw->is_used;
    uint16_t index = (uint16_t)(is_raw ? wc->wr_id : completed - 1 - (raw ? raw->base : 0));
    uint32_t opcode = wqe_opcode_of(wc->opcode);
    bool fetches = wc->opcode >= IBV_WC_RDMA_READ && wc->opcode <= IBV_WC_FETCH_ADD;

    if (is_raw) {
        struct mlx5_wqe_ctrl_seg block[MLX5_SEND_WQE_BB / sizeof(struct mlx5_wqe_ctrl_seg)];

        vb_raw_qp_read(raw, index, block, sizeof(block));
        opcode = be32toh(block->opmod_idx_opcode) & UINT8_MAX;
    }
    cqe->sop_drop_qpn = htobe32(opcode << 24 | wc->qp_num);
    cqe->wqe_counter = htobe16(index);
    cqe->op_own = (wc->status ? MLX5_CQE_REQ_ERR : MLX5_CQE_REQ) << 4;
    if (is_raw && !wc->status && fetches && wc->byte_len &&
        wc->byte_len <= encoding->habits.response_scatter)
        cqe->op_own |= scatter_response(encoding, index);
}

static uint8_t receive_opcode_of(const struct ibv_wc *wc)
{
    if (wc->status)
        return MLX5_CQE_RESP_ERR;
    if (wc->opcode == IBV_WC_RECV_RDMA_WITH_IMM)
        return MLX5_CQE_RESP_WR_IMM;
    if (wc->wc_flags & IBV_WC_WITH_INV)
        return MLX5_CQE_RESP_SEND_INV;
    return wc->wc_flags & IBV_WC_WITH_IMM ? MLX5_CQE_RESP_SEND_IMM : MLX5_CQE_RESP_SEND;
}

static uint8_t scatter_message(const struct encoding *encoding, const struct vb_raw_rq *rq)
{
    const struct ibv_wc *wc = encoding->wc;
    struct ibv_sge sges[VB_MAX_SGE];

    if (wc->status || wc->opcode != IBV_WC_RECV || !wc->byte_len ||
        wc->byte_len > encoding->habits.receive_scatter ||
        encoding->qp->type->transport.is_datagram)
        return 0;
    return scatter(encoding, (struct vb_sges){sges, vb_raw_rq_read(rq, (uint16_t)wc->wr_id, sges)},
                   rq->srq ? rq->srq->domain : encoding->qp->qpc.domain);
}

static void encode_receive(const struct encoding *encoding, const struct vb_completion *completion)
{
    struct vb_raw_rq *rq = vb_raw_rq_of(encoding->qp);
    const struct ibv_wc *wc = encoding->wc;
    struct mlx5_cqe64 *cqe = &encoding->entry->cqe;
    bool is_raw = rq && vb_load_relaxed(&rq->is_used);

    cqe->ml_path = wc->dlid_path_bits;
    cqe->slid = htobe16(wc->slid);
    cqe->flags_rqpn = htobe32((wc->wc_flags & IBV_WC_GRH ? GRH_IN_BUFFER : 0) |
                              (wc->sl & 0xfU) << 24 | wc->src_qp);
    cqe->imm_inval_pkey =
        wc->wc_flags & IBV_WC_WITH_INV ? htobe32(wc->invalidated_rkey) : wc->imm_data;
    cqe->sop_drop_qpn = htobe32(wc->qp_num);
    cqe->wqe_counter = htobe16((uint16_t)(is_raw ? wc->wr_id : completion->polled - 1));
    cqe->op_own = (uint8_t)(receive_opcode_of(wc) << 4);
    if (!wc->status && (completion->answers & VB_ARMED_FOR_SOLICITED))
        cqe->op_own |= SOLICITED_BIT;
    if (is_raw) {
        cqe->op_own |= scatter_message(encoding, rq);
        vb_engine_refill(rq, true);
    }
}

/* A queue pair's completions go when it does, so each has one, or had an XRC target. */
void vb_cqe_encode(const struct vb_raw_cq *raw, const struct vb_completion *completion,
                   struct vb_raw_cqe *entry)
{
    static const struct vb_qp stranger;
    const struct ibv_wc *wc = &completion->wc;
    const struct vb_qp *qp = vb_qp_find(wc->qp_num) ?: &stranger;
    struct encoding encoding = {raw, qp, wc, qp->raw ? qp->raw->habits : vb_raw_habits_of(qp),
                                entry};

    entry->cqe = (struct mlx5_cqe64){
        .srqn_uidx = htobe32(encoding.habits.user_index),
        .byte_cnt = htobe32(wc->byte_len),
        .timestamp = wc->status ? 0 : htobe64(completion->timestamp),
    };
    /* A failed one does not say what it was. */
    if (completion->frees == &vb_qp_sq(qp)->polled)
        encode_request(&encoding, completion->polled);
    else
        encode_receive(&encoding, completion);
    if (vb_unlikely(wc->status)) {
        struct mlx5_err_cqe *failure = (struct mlx5_err_cqe *)&entry->cqe;

        failure->vendor_err_synd = (uint8_t)wc->vendor_err;
        failure->syndrome = syndromes[VB_MIN(wc->status, IBV_WC_GENERAL_ERR)] ?: GENERAL_SYNDROME;
    }
}
