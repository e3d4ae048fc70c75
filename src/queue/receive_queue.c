#include "queue/receive_queue.h"

#include "base/users.h"
#include "link/progress.h"
#include "queue/srq.h"

/* A peer that finds the lane full sends a frame, so this bounds only what goes direct unpolled. */
#define SRQ_LANE_SIZE 256
/* A CQ that is smaller than this and than its SRQ is told of an overrun as it happens. */
#define ROOMY_CQ 1024

/* The queues that have room for receives, by `receiver` less 1. Under the progress lock. */
static struct vb_table receivers;

static void forget_receivers(void)
{
    vb_disown(receivers);
}

static void free_receivers(void)
{
    vb_table_free(&receivers);
}

static int enlist(struct vb_lane *lane)
{
    uint32_t index;

    vb_on_fork(forget_receivers);
    vb_on_stop(VB_STOP_MEMORY, free_receivers);
    vb_progress_lock();

    int error = vb_table_add(&receivers, lane, &index);

    if (!error)
        lane->receiver = index + 1;
    if (!error && lane->srq)
        vb_srq_add_lane(lane);
    vb_progress_unlock();
    return error ? vb_refuse_memory("ibv_create_qp") : 0;
}

int vb_rq_create(struct vb_lane *lane, struct ibv_pd *pd, uint32_t depth, uint32_t max_sge,
                 bool is_shared)
{
    struct vb_receives *receives = &lane->receives;

    receives->depth = depth;
    receives->ring_size = vb_receives_ring_size(depth);
    receives->max_sge = max_sge;
    receives->stride = vb_receive_stride(max_sge);

    int error = vb_queue_memory_take(vb_queues_size(receives->ring_size, max_sge, lane->format),
                                     &lane->memory);

    lane->cursor = lane->memory.address;
    if (error || depth == 0)
        return error;
    receives->entries = vb_receives_after(lane->cursor, receives->ring_size, lane->format);
    error = vb_private_memory_take(pd, VB_KIND_QP, depth * sizeof(uint64_t), &lane->wr_id_memory);
    receives->wr_ids = lane->wr_id_memory.address;
    if (!error && is_shared)
        error = vb_lane_add(lane);
    return error ? error : enlist(lane);
}

static bool can_share(const struct vb_lane *lane, struct vb_srq *srq)
{
    return srq->domain == lane->domain &&
           (uint32_t)__atomic_load_n(&lane->cq->ibv.cqe, __ATOMIC_RELAXED) >=
               VB_MIN(srq->asked_depth, ROOMY_CQ);
}

int vb_rq_create_for_srq(struct vb_lane *lane, struct vb_srq *srq)
{
    struct vb_receives *receives = &lane->receives;
    int error = can_share(lane, srq) ? vb_srq_offer_to(srq, lane) : 0;

    if (error || !lane->srq)
        return error ?: vb_rq_create(lane, NULL, 0, 0, false);
    lane->format &= VB_FORMAT_NO_PAYLOAD;
    receives->ring_size = VB_MIN(srq->offer.ring.size, SRQ_LANE_SIZE);
    receives->max_sge = srq->offer.mirrored.max_sge;
    receives->posted = UINT64_MAX; /* the SRQ's slots bound what a peer can complete */
    error =
        vb_queue_memory_take(vb_queues_size(receives->ring_size, 0, lane->format), &lane->memory);
    lane->cursor = lane->memory.address;
    return error ?: vb_lane_add(lane) ?: enlist(lane);
}

void vb_rq_close(struct vb_lane *lane)
{
    if (lane->receiver)
        vb_table_remove(&receivers, lane->receiver - 1);
    if (lane->receiver && lane->srq)
        vb_srq_remove_lane(lane);
    if (lane->entries)
        vb_lane_remove(lane);
    vb_queue_memory_give(&lane->memory);
}

void vb_rq_free(struct vb_lane *lane)
{
    vb_private_memory_give(&lane->wr_id_memory);
}

void vb_rq_clear(struct vb_lane *lane, uint32_t qp_number)
{
    struct vb_receives *receives = &lane->receives;

    vb_lane_empty(lane, false);
    if (lane->srq)
        vb_lane_take_claimed(lane, qp_number, &(struct vb_recv_wqe){0});
    if (receives->ring_size)
        vb_lane_skip(lane, lane->srq ? 0 : receives->posted - receives->taken);
    lane->is_awaited = false;
}

void vb_rq_note_key(const struct vb_lane *lane, struct vb_key_entry *entry)
{
    uint32_t none = 0;

    if (!atomic_compare_exchange_strong(&entry->receiver, &none, lane->receiver))
        entry->receiver = VB_MANY_RECEIVERS;
}

/* A poller that is placing bytes holds the CQ's lock, and moves on only when it has done. */
static void place_received(uint32_t index)
{
    struct vb_lane *lane = vb_table_get(&receivers, index);

    if (lane)
        vb_lane_empty(lane, false);
}

void vb_rqs_place_received(uint32_t key)
{
    uint32_t receiver = vb_load_relaxed(&vb_own_key(key)->receiver);

    if (!receiver)
        return;
    vb_progress_lock();
    if (receiver != VB_MANY_RECEIVERS)
        place_received(receiver - 1);
    for (uint32_t index = 0; receiver == VB_MANY_RECEIVERS && index < receivers.end; index++)
        place_received(index);
    vb_progress_unlock();
}
