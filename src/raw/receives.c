#include "raw/receives.h"

#include <stdlib.h>

#include "link/progress.h"
#include "raw/decode.h"
#include "raw/engine.h"

#define SEGMENT sizeof(struct mlx5_wqe_data_seg)

/* Under the progress lock. */
static struct vb_list srqs;

static void forget_srqs(void)
{
    vb_disown(srqs);
}

static const struct vb_receives *receives_of(const struct vb_raw_rq *rq)
{
    return rq->srq ? &rq->srq->receives : &rq->qp->lane.receives;
}

static size_t offset_of(const struct vb_raw_rq *rq, uint16_t index)
{
    return (size_t)(index & ((1U << rq->shape.log_count) - 1)) << rq->shape.log_stride;
}

uint32_t vb_raw_rq_read(const struct vb_raw_rq *rq, uint16_t index, struct ibv_sge sges[VB_MAX_SGE])
{
    uint32_t room = (uint32_t)((1U << rq->shape.log_stride) / SEGMENT) - rq->shape.has_links;
    size_t first = offset_of(rq, index) + rq->shape.has_links * SEGMENT;
    uint32_t count = 0;

    for (; count < VB_MIN(room, receives_of(rq)->max_sge); count++) {
        struct mlx5_wqe_data_seg segment;

        vb_area_read(&rq->entries, first + count * SEGMENT, &segment, SEGMENT);
        if (be32toh(segment.lkey) == MLX5_INVALID_LKEY)
            break;
        sges[count] = vb_sge_decode(&segment);
    }
    return count;
}

static uint16_t successor_of(const struct vb_raw_rq *rq, uint16_t index)
{
    struct mlx5_wqe_srq_next_seg link;

    if (!rq->shape.is_linked)
        return index + 1;
    vb_area_read(&rq->entries, offset_of(rq, index), &link, sizeof(link));
    return be16toh(link.next_wqe_index) & ((1U << rq->shape.log_count) - 1);
}

static bool post(const struct vb_raw_rq *rq, const struct ibv_recv_wr *wr)
{
    if (rq->srq)
        return vb_srq_try_to_post(rq->srq, wr);

    struct vb_lane *lane = &rq->qp->lane;
    uint32_t held = vb_rq_held(lane);

    if (held >= lane->receives.depth || rq->qp->qpc.state == IBV_QPS_RESET)
        return false;
    vb_rq_post(lane, wr, held);
    return true;
}

/* Holds the lock of its queue pair or SRQ. */
static void fetch(struct vb_raw_rq *rq)
{
    uint16_t posted = (uint16_t)vb_record_load(rq->record, MLX5_RCV_DBR);
    uint16_t waiting = posted - rq->fetched;

    if (vb_unlikely(waiting > 1U << rq->shape.log_count)) {
        vb_explain("the doorbell record of a receive queue is ignored: it counts %u WQEs, of which "
                   "%u have been fetched, and the queue has room for %u",
                   posted, rq->fetched, 1U << rq->shape.log_count);
        return;
    }
    for (; rq->fetched != posted; rq->fetched++) {
        struct ibv_sge sges[VB_MAX_SGE];
        struct ibv_recv_wr wr = {rq->next, NULL, sges, (int)vb_raw_rq_read(rq, rq->next, sges)};

        vb_store_relaxed(&rq->is_used, true);
        if (!post(rq, &wr))
            break;
        rq->next = successor_of(rq, rq->next);
    }
}

static bool is_empty(const struct vb_raw_rq *rq)
{
    return receives_of(rq)->posted == receives_of(rq)->taken;
}

/* The next turn finds out whether anything waits. */
static void fetch_on_demand(struct vb_raw_rq *rq)
{
    fetch(rq);
    if (!is_empty(rq) || rq->is_starving)
        return;
    rq->is_starving = true;
    vb_engine_watch(rq, true);
    vb_progress_wake();
}

static void refill_own(struct vb_receive_source *source)
{
    fetch_on_demand(vb_container_of(source, struct vb_raw_rq, source));
}

static void refill_shared(struct vb_receive_source *source)
{
    struct vb_raw_rq *rq = vb_container_of(source, struct vb_raw_rq, source);

    vb_lock(&rq->srq->lock);
    fetch_on_demand(rq);
    vb_unlock(&rq->srq->lock);
    /* Those who wait are resumed from there, and observers told. */
    vb_engine_refill(rq, true);
}

void vb_raw_rq_refill(struct vb_raw_rq *rq)
{
    struct vb_lock *lock = rq->srq ? &rq->srq->lock : &rq->qp->qpc.lock;
    bool *is_awaited = rq->srq ? &rq->srq->is_awaited : &rq->qp->lane.is_awaited;

    vb_lock(lock);
    fetch(rq);

    bool resumes = *is_awaited && !is_empty(rq);
    bool flushes = rq->qp && rq->qp->qpc.state == IBV_QPS_ERR;

    if (resumes)
        *is_awaited = false;
    rq->is_starving = *is_awaited || flushes;
    if (rq->is_starving)
        vb_engine_watch(rq, true);
    if (flushes)
        vb_qp_flush_receives(rq->qp);
    vb_unlock(lock);
    if (rq->is_used)
        vb_observe(receives_fetched, rq->qp, rq->srq);
    if (!resumes)
        return;
    if (rq->srq)
        vb_srq_resume_waiters(rq->srq);
    else
        vb_responder_resume_locked(&rq->qp->receiver.responder);
}

void vb_raw_rq_attach(struct vb_raw_rq *rq)
{
    rq->source.refill = refill_own;
    rq->qp->lane.receives.source = &rq->source;
}

static struct vb_raw_rq_shape shape_of(const struct vb_srq *srq)
{
    return (struct vb_raw_rq_shape){
        .log_count = (uint8_t)vb_log2_ceil(srq->capacity + 1),
        .log_stride = (uint8_t)vb_log2_ceil((srq->receives.max_sge + 1) * SEGMENT),
        .has_links = true,
        .is_linked = true,
    };
}

static void link_in_order(const struct vb_raw_rq *rq)
{
    for (uint32_t i = 0; i < 1U << rq->shape.log_count; i++)
        ((struct mlx5_wqe_srq_next_seg *)(rq->entries.bytes + offset_of(rq, (uint16_t)i)))
            ->next_wqe_index = htobe16((uint16_t)((i + 1) & ((1U << rq->shape.log_count) - 1)));
}

static void release(struct vb_raw_srq *raw)
{
    vb_area_close(&raw->rq.entries);
    vb_area_close(&raw->record);
    free(raw);
}

static int make(struct vb_srq *srq, const struct vb_raw_srq_plan *plan, struct vb_raw_srq **raw)
{
    struct vb_raw_srq *made = calloc(1, sizeof(*made));

    if (!made)
        return vb_refuse_memory("a raw SRQ");

    struct vb_raw_rq *rq = &made->rq;

    *rq = (struct vb_raw_rq){
        {refill_shared}, plan ? plan->shape : shape_of(srq), .record = &made->record, .srq = srq};

    int error = vb_area_open(&rq->entries, srq->ibv.context, plan ? &plan->entries : NULL,
                             (size_t)1 << (rq->shape.log_count + rq->shape.log_stride),
                             "the buffer of a receive pool")
                    ?: vb_area_open(&made->record, srq->ibv.context, plan ? &plan->record : NULL,
                                    VB_RECORD_SIZE, "the doorbell record of a receive pool");

    if (error) {
        release(made);
        return error;
    }
    if (!plan)
        link_in_order(rq);
    *raw = made;
    return 0;
}

static struct vb_raw_srq *raw_of(const struct vb_srq *srq)
{
    return vb_container_of(srq->receives.source, struct vb_raw_srq, rq.source);
}

int vb_raw_srq_open(struct vb_srq *srq, const struct vb_raw_srq_plan *plan, struct vb_raw_srq **raw)
{
    struct vb_raw_srq *made = NULL;
    int error = vb_object_check(&srq->object, "mlx5dv_init_obj");

    if (!error && !srq->receives.source)
        error = make(srq, plan, &made);
    if (error)
        return error;
    vb_engine_prepare();
    vb_on_fork(forget_srqs);
    vb_progress_lock();
    if (!srq->receives.source) {
        srq->receives.source = &made->rq.source;
        vb_list_append(&srqs, &made->node);
    }
    *raw = raw_of(srq);
    vb_progress_unlock();
    if (made && made != *raw)
        release(made);
    return 0;
}

void vb_raw_srq_close(struct vb_srq *srq)
{
    struct vb_raw_srq *raw = raw_of(srq);

    vb_progress_lock();
    srq->receives.source = NULL;
    vb_list_remove(&srqs, &raw->node);
    vb_engine_refill(&raw->rq, false);
    vb_engine_watch(&raw->rq, false);
    vb_progress_unlock();
    release(raw);
}

struct ibv_srq *vb_raw_srq_find(struct ibv_context *context, uint32_t number)
{
    struct ibv_srq *found = NULL;

    vb_progress_lock();
    vb_list_each (node, &srqs) {
        struct vb_srq *srq = vb_container_of(node, struct vb_raw_srq, node)->rq.srq;

        if (srq->number == number && srq->ibv.context == context)
            found = &srq->ibv;
    }
    vb_progress_unlock();
    return found;
}
