#include "raw/qp.h"

#include <stdlib.h>

#include "link/progress.h"
#include "qp/post.h"
#include "raw/cq.h"
#include "raw/decode.h"
#include "raw/engine.h"

#define BLOCK MLX5_SEND_WQE_BB
/* A turn of one queue pair ends after this many WQEs, or as many pieces of a long one. */
#define BUDGET 32
#define BYTES_PER_PIECE (32 * VB_KIB)

void vb_raw_qp_read(const struct vb_raw_qp *raw, uint16_t block, void *to, size_t size)
{
    for (size_t done = 0; done < size; done += BLOCK, block++)
        vb_area_read(&raw->blocks, (size_t)(block & (raw->block_count - 1)) * BLOCK,
                     (char *)to + done, BLOCK);
}

/* Only the ring bounds what a program posts, so the ordinary queue's slots are free once done. */
static bool make_room(struct vb_send_queue *sq)
{
    uint32_t polled = vb_load_acquire(&sq->polled);

    if (vb_likely(sq->posted - polled < sq->capacity))
        return true;
    /* A completion that is still in its CQ would take `polled` back. */
    if ((int32_t)(sq->signalled - polled) > 0)
        return false;
    sq->signalled = sq->completed;
    vb_store_release(&sq->polled, sq->completed);
    return sq->posted - sq->completed < sq->capacity;
}

/* Decodes the next WQE, of which `posted` blocks or more have been counted. Gives its blocks. */
static uint16_t decode_next(const struct vb_raw_qp *raw, uint16_t posted,
                            struct vb_vendor_request *request)
{
    const struct mlx5_wqe_ctrl_seg *control = (const void *)request->wqe;

    vb_raw_qp_read(raw, raw->fetched, request->wqe, BLOCK);
    request->wr.wr_id = raw->fetched;
    request->wr.send_flags = 0;

    uint16_t blocks = (uint16_t)VB_MAX(vb_round_up(vb_wqe_size(control), BLOCK) / BLOCK, 1);
    uint16_t index = (uint16_t)(be32toh(control->opmod_idx_opcode) >> 8);

    if (vb_unlikely(posted > raw->block_count)) {
        vb_wqe_reject(request, "the doorbell record counts %u more blocks, and the queue has %u",
                      posted, raw->block_count);
        return posted;
    }
    if (vb_unlikely(blocks > posted)) {
        vb_wqe_reject(request, "its ds makes it %u blocks long, and the doorbell record counts %u",
                      blocks, posted);
        return posted;
    }
    vb_raw_qp_read(raw, raw->fetched + 1, request->wqe + BLOCK, (size_t)(blocks - 1) * BLOCK);
    if (vb_unlikely(index != raw->fetched))
        vb_wqe_reject(request, "its wqe_index is %u, and it lies at block %u", index, raw->fetched);
    else
        vb_wqe_decode(raw->qp, request);
    return blocks;
}

/* Returns what it has cost, or 0 if there is no room. */
static uint32_t fetch_one(struct vb_raw_qp *raw, uint16_t posted)
{
    struct vb_qp *qp = raw->qp;
    struct vb_vendor_request request;

    vb_lock(&qp->qpc.lock);

    bool has_room = make_room(vb_qp_sq(qp));

    /* Only the provider knows of sq_sig_all, and it has had no part in these. */
    vb_qp_sq(qp)->signals_all = false;
    vb_unlock(&qp->qpc.lock);
    if (!has_room)
        return 0;
    vb_observe(wqe_fetching, qp);
    raw->is_used = true;
    raw->fetched += decode_next(raw, posted - raw->fetched, &request);
    vb_lock(&qp->qpc.lock);
    vb_post_fetched(qp, &request.wr);
    vb_unlock(&qp->qpc.lock);
    return 1 + (uint32_t)VB_MIN(vb_sges_length(vb_sges_of(&request.wr)) / BYTES_PER_PIECE, BUDGET);
}

/* Before RTS an adapter answers no doorbell. Only the progress lock's holder gets it there. */
static bool may_send(const struct vb_raw_qp *raw)
{
    return raw->block_count &&
           __atomic_load_n(&raw->qp->qpc.state, __ATOMIC_RELAXED) >= IBV_QPS_RTS;
}

bool vb_raw_qp_fetch(struct vb_raw_qp *raw)
{
    uint16_t posted = (uint16_t)vb_record_load(&raw->record, MLX5_SND_DBR);
    uint32_t spent = 0;

    if (!may_send(raw))
        posted = raw->fetched;
    for (uint32_t cost;
         raw->fetched != posted && spent < BUDGET && (cost = fetch_one(raw, posted));)
        spent += cost;
    vb_engine_retry(&raw->to_retry, raw->fetched != posted);
    /* A receive for the answer is usually posted just before. */
    if (spent && raw->rq.qp)
        vb_engine_refill(&raw->rq, true);
    return spent;
}

static void deliver_all(struct vb_cq *cq)
{
    while (cq && cq->raw && vb_raw_cq_deliver(cq->raw) == VB_CQES_PER_TURN)
        continue;
}

/* An adapter would have done all this by now, and a reset must not take the CQEs away. */
void vb_raw_qp_catch_up(struct vb_qp *qp)
{
    while (qp->raw && qp->raw->uar && vb_raw_qp_fetch(qp->raw))
        deliver_all(vb_qp_sq(qp)->cq);
    deliver_all(vb_qp_sq(qp)->cq);
    deliver_all(qp->lane.cq);
}

/* A doorbell of another queue pair has this one's record read too, so it must not be stale. */
static void start_over(struct vb_raw_qp *raw)
{
    vb_record_swap(&raw->record, MLX5_SND_DBR, 0);
    vb_record_swap(&raw->record, MLX5_RCV_DBR, 0);
    vb_engine_retry(&raw->to_retry, false);
    raw->fetched = 0;
    vb_lock(&raw->qp->qpc.lock);
    raw->base = vb_qp_sq(raw->qp)->posted;
    raw->rq.fetched = raw->rq.next = 0;
    vb_unlock(&raw->qp->qpc.lock);
}

void vb_raw_qp_follow_state(struct vb_qp *qp)
{
    struct vb_raw_rq *rq = vb_raw_rq_of(qp);

    if (qp->raw && qp->raw->uar && qp->qpc.state == IBV_QPS_RESET)
        start_over(qp->raw);
    else if (rq)
        vb_raw_rq_refill(rq);
    /* It has to poll the record from now on. */
    if (rq && qp->qpc.state == IBV_QPS_ERR)
        vb_progress_wake();
}

struct vb_raw_habits vb_raw_habits_of(const struct vb_qp *qp)
{
    const struct vb_srq *srq = qp->receiver.responder.executor.srq;
    bool scatters = !(qp->lane.format & VB_FORMAT_NO_PAYLOAD);

    return (struct vb_raw_habits){
        .user_index = srq ? srq->number : 0,
        .receive_scatter = scatters ? VB_WIDE_PAYLOAD : 0,
        .response_scatter = qp->options.scattering == VB_SCATTER_ALWAYS ? VB_WIDE_PAYLOAD : 0,
    };
}

static struct vb_raw_qp_plan plan_of(const struct vb_qp *qp)
{
    const struct ibv_qp_cap *cap = &qp->qpc.attr.cap;

    return (struct vb_raw_qp_plan){
        .habits = vb_raw_habits_of(qp),
        .has_rings = true,
        .block_count = qp->block_count,
        .rq = {(uint8_t)vb_log2_ceil(VB_MAX(cap->max_recv_wr, 1)),
               (uint8_t)vb_log2_ceil(VB_MAX(cap->max_recv_sge, 1) *
                                     sizeof(struct mlx5_wqe_data_seg))},
        .uar = VB_DEVICE_UAR,
    };
}

static int open_rings(struct vb_raw_qp *raw, const struct vb_raw_qp_plan *plan, bool is_placed)
{
    struct vb_qp *qp = raw->qp;
    struct ibv_context *context = qp->public.qp.context;
    size_t rq_size =
        qp->lane.receives.depth ? (size_t)1 << (plan->rq.log_count + plan->rq.log_stride) : 0;
    struct vb_area_place after = {plan->entries.memory,
                                  plan->entries.offset + vb_round_up(rq_size, BLOCK)};
    int error = vb_area_open(&raw->record, context, is_placed ? &plan->record : NULL,
                             VB_RECORD_SIZE, "the doorbell record of a QP");

    if (!error && rq_size) {
        raw->rq = (struct vb_raw_rq){.shape = plan->rq, .record = &raw->record, .qp = qp};
        error = vb_area_open(&raw->rq.entries, context, is_placed ? &plan->entries : NULL, rq_size,
                             "the receive queue of a QP");
    }
    if (!error && plan->block_count)
        error = vb_area_open(&raw->blocks, context, is_placed ? &after : NULL,
                             (size_t)plan->block_count * BLOCK, "the send queue of a QP");
    raw->block_count = plan->block_count;
    return error ?: vb_qp_widen(qp, "a raw QP") ?: vb_uar_hold(context, plan->uar, &raw->uar);
}

static void release(struct vb_raw_qp *raw)
{
    vb_uar_release(raw->uar);
    vb_area_close(&raw->blocks);
    vb_area_close(&raw->rq.entries);
    vb_area_close(&raw->record);
    free(raw);
}

/* Holds the progress lock. */
static int attach(struct vb_raw_qp *raw)
{
    struct vb_qp *qp = raw->qp;

    if (raw->uar && vb_table_add(&raw->uar->qps, raw, &raw->index) != 0)
        return vb_refuse_memory("a raw QP");
    if (raw->uar)
        vb_record_swap(&raw->record, MLX5_SND_DBR, 0);
    vb_lock(&qp->qpc.lock);
    qp->raw = raw;
    if (raw->rq.qp)
        vb_raw_rq_attach(&raw->rq);
    vb_unlock(&qp->qpc.lock);
    return 0;
}

int vb_raw_qp_open(struct vb_qp *qp, const struct vb_raw_qp_plan *plan, struct vb_raw_qp **raw)
{
    int error = vb_object_check(&qp->object, "mlx5dv_init_obj");

    *raw = qp->raw;
    if (error || *raw)
        return error;
    if (qp->type->create)
        return vb_refuse(EOPNOTSUPP,
                         "mlx5dv_init_obj was refused: an XRC receive QP has no queues");

    const struct vb_raw_qp_plan wanted = plan ? *plan : plan_of(qp);
    struct vb_raw_qp *made = calloc(1, sizeof(*made));

    if (!made)
        return vb_refuse_memory("a raw QP");
    *made = (struct vb_raw_qp){qp, wanted.habits};
    vb_engine_prepare();
    error = wanted.has_rings ? open_rings(made, &wanted, plan) : 0;
    vb_progress_lock();
    if (!error && !qp->raw)
        error = attach(made);
    *raw = qp->raw;
    vb_progress_unlock();
    if (*raw != made)
        release(made);
    return error;
}

void vb_raw_qp_close(struct vb_qp *qp)
{
    struct vb_raw_qp *raw = qp->raw;

    vb_progress_lock();
    vb_raw_qp_catch_up(qp);
    if (raw) {
        /* Nothing may complete once there are no rings to describe it by. */
        vb_qp_reset(qp);
        vb_engine_retry(&raw->to_retry, false);
        vb_engine_refill(&raw->rq, false);
        vb_engine_watch(&raw->rq, false);
        if (raw->uar)
            vb_table_remove(&raw->uar->qps, raw->index);
        qp->lane.receives.source = NULL;
        qp->raw = NULL;
    }
    vb_progress_unlock();
    if (raw)
        release(raw);
}
