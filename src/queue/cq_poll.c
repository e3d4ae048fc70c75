/* Polling a completion queue, and the lanes that feed it. */
#include <errno.h>

#include "base/run/run.h"
#include "link/progress.h"
#include "queue/cq_entries.h"
#include "queue/srq_offer.h"

/* The ring comes first, but it must not keep the lanes waiting for ever. */
#define POLLS_PER_GATHERING 16

static VB_THREAD_LOCAL unsigned idle_polls;

VB_INLINE void aim(struct vb_hot_lane *hot)
{
    uint64_t index = vb_load_relaxed(&hot->lane->receives.taken);

    vb_store_relaxed(&hot->next, vb_lane_mark(hot->lane, index));
    vb_store_relaxed(&hot->expected, (uint32_t)(index + 1));
}

VB_NOINLINE bool vb_lane_scatter(const struct vb_lane *lane, const struct vb_receive_entry *receive,
                                 const char *payload, uint32_t length)
{
    struct ibv_sge items[VB_MAX_SGE];
    struct vb_sges sges = {items, vb_receive_entry_read(receive, lane->receives.max_sge, items)};

    return length <= vb_sges_length(sges) &&
           vb_sges_store_through(sges, lane->domain, VB_STILL_WRITABLE, payload, length);
}

void vb_lane_reject(struct ibv_wc *wc)
{
    wc->status = IBV_WC_GENERAL_ERR;
    wc->byte_len = 0;
    vb_wc_mark_failure(wc);
    vb_explain("QP %#x: a receive failed, since the peer wrote a malformed completion for it",
               wc->qp_num);
}

/* The lane has a good entry. Takes up to `room`, and returns how many. */
VB_INLINE int read_entries(struct vb_lane *lane, int room, struct ibv_wc *wcs, uint64_t *timestamp)
{
    int taken = 0;

    if (!lane->is_plain)
        return lane->srq ? vb_lane_read_claimed(lane, room, wcs, timestamp)
                         : vb_lane_read_formatted(lane, room, wcs, timestamp);
    do {
        uint64_t index = vb_load_relaxed(&lane->receives.taken);
        struct vb_lane_entry *entry = &lane->entries[index & (lane->receives.ring_size - 1)];

        vb_lane_deliver(lane, vb_cqe_in(entry), VB_LANE_PAYLOAD, &wcs[taken]);
        if (timestamp)
            *timestamp = entry->timestamp;
    } while (++taken < room && vb_lane_has_good_entry(lane));
    return taken;
}

/* A streak of entries with no arming earns a lane its lease. */
VB_INLINE void note_use(const struct vb_cq *cq, struct vb_lane *lane, uint32_t entries)
{
    lane->hot->busy = true;
    aim(lane->hot);
    if (!(cq->arming & VB_ARMED))
        vb_lease_earn(&lane->lease, &lane->cursor->polling, entries);
}

void vb_cq_end_leases(struct vb_cq *cq)
{
    for (uint32_t i = 0; i < vb_load_relaxed(&cq->hot_count); i++)
        vb_lease_end(&cq->hot[i].lane->lease, &cq->hot[i].lane->cursor->polling);
}

/* The lane has a good entry. */
static void read_into(struct vb_lane *lane, struct vb_completion *completion)
{
    uint64_t place = vb_load_relaxed(&lane->receives.taken) & (lane->receives.ring_size - 1);

    if (lane->is_plain)
        lane->last_flags = vb_load_relaxed(&lane->entries[place].flags);
    read_entries(lane, 1, &completion->wc, &completion->timestamp);
    completion->frees = &lane->polled;
    completion->polled = (uint32_t)vb_load_relaxed(&lane->receives.taken);
    completion->answers = vb_armings_answered((lane->last_flags & VB_CQE_SOLICITED) ||
                                              completion->wc.status != IBV_WC_SUCCESS);
}

static bool empty_into_ring(struct vb_cq *cq, struct vb_lane *lane)
{
    uint32_t moved = 0;

    for (; moved < lane->receives.ring_size && vb_lane_has_good_entry(lane); moved++)
        read_into(lane, vb_cq_next(cq));
    if (moved)
        vb_note_traffic();
    if (moved && lane->hot)
        note_use(cq, lane, moved);
    return moved > 0;
}

static void cool(struct vb_cq *cq, struct vb_lane *lane)
{
    uint32_t last = vb_load_relaxed(&cq->hot_count) - 1;
    struct vb_hot_lane *hot = lane->hot;

    vb_lease_end(&lane->lease, &lane->cursor->polling);
    hot->lane = cq->hot[last].lane;
    hot->lane->hot = hot;
    aim(hot);
    vb_store_relaxed(&cq->hot_count, last);
    lane->hot = NULL;
    vb_store_relaxed(&lane->cursor->polling, VB_NOT_POLLED);
    /* The peer may have added an entry just before, without a mark. This is the fence for that. */
    vb_ready_mark(&cq->page->lanes, lane->index);
}

/* A lane gets the place of one that has been idle for a whole round of such requests. */
static void heat(struct vb_cq *cq, struct vb_lane *lane)
{
    if (vb_load_relaxed(&cq->hot_count) == VB_HOT_LANES) {
        struct vb_hot_lane *rival = &cq->hot[cq->rival++ % VB_HOT_LANES];
        bool busy = rival->busy;

        rival->busy = false;
        if (busy)
            return;
        cool(cq, rival->lane);
    }

    uint32_t count = vb_load_relaxed(&cq->hot_count);

    lane->hot = &cq->hot[count];
    lane->hot->lane = lane;
    lane->hot->busy = true;
    aim(lane->hot);
    vb_store_release(&cq->hot_count, count + 1);
    vb_store_relaxed(&lane->cursor->polling, VB_POLLED);
}

static void attend_marked(void *context, uint32_t index)
{
    struct vb_cq *cq = context;
    struct vb_lane *lane = vb_table_get(&cq->lanes, index);

    if (lane && empty_into_ring(cq, lane) && !lane->hot)
        heat(cq, lane);
}

VB_NOINLINE void vb_cq_gather_lanes(struct vb_cq *cq)
{
    for (uint32_t i = 0; i < vb_load_relaxed(&cq->hot_count); i++)
        empty_into_ring(cq, cq->hot[i].lane);
    if (vb_ready_any(&cq->page->lanes))
        vb_ready_take(&cq->page->lanes, cq->lanes.end, attend_marked, cq);
}

VB_INLINE int take_from_ring(struct vb_cq *cq, int room, struct ibv_wc *wcs, uint64_t *timestamp)
{
    uint32_t count = vb_load_relaxed(&cq->count);
    uint32_t taken = VB_MIN(count, (uint32_t)room);

    for (uint32_t i = 0; i < taken; i++) {
        const struct vb_completion *completion = &cq->ring[(cq->first + i) & cq->mask];

        wcs[i] = completion->wc;
        if (timestamp) {
            *timestamp = completion->timestamp;
            cq->current_detail = completion->detail;
        }
        if (completion->frees)
            vb_store_release(completion->frees, completion->polled);
    }
    /* Starting over keeps a large CQ within a few cache lines. */
    cq->first = taken == count ? 0 : cq->first + taken;
    vb_cq_set_count(cq, count - taken);
    return (int)taken;
}

VB_INLINE int take_from_lane(struct vb_cq *cq, struct vb_lane *lane, int room, struct ibv_wc *wcs,
                             uint64_t *timestamp)
{
    if (!vb_lane_has_good_entry(lane) || vb_load_relaxed(&cq->overrun))
        return 0;

    int taken = read_entries(lane, room, wcs, timestamp);

    vb_store_release(&lane->polled, (uint32_t)vb_load_relaxed(&lane->receives.taken));
    note_use(cq, lane, (uint32_t)taken);
    return taken;
}

VB_INLINE bool may_have_some(const struct vb_cq *cq)
{
    for (uint32_t i = 0; i < vb_load_acquire(&cq->hot_count); i++) {
        if ((uint32_t)vb_load_relaxed(vb_load_relaxed(&cq->hot[i].next)) ==
            vb_load_relaxed(&cq->hot[i].expected))
            return true;
    }
    return vb_load_relaxed(&cq->count) || vb_ready_any(&cq->page->lanes);
}

/* A CQ that could overrun gathers every time, since only the ring counts what it holds. */
VB_INLINE bool must_gather(const struct vb_cq *cq, uint32_t hot_count)
{
    return vb_ready_any(&cq->page->lanes) || (hot_count && cq->promised > cq->mask);
}

static VB_NOINLINE int take_from_all(struct vb_cq *cq, int room, struct ibv_wc *wcs,
                                     uint64_t *timestamp)
{
    if (must_gather(cq, vb_load_relaxed(&cq->hot_count)) || ++cq->turn % POLLS_PER_GATHERING == 0)
        vb_cq_gather_lanes(cq);

    int taken = take_from_ring(cq, room, wcs, timestamp);

    for (uint32_t i = 0; i < vb_load_relaxed(&cq->hot_count) && taken < room; i++)
        taken += take_from_lane(cq, cq->hot[i].lane, room - taken, wcs + taken, timestamp);
    return taken;
}

VB_INLINE int take(struct vb_cq *cq, int room, struct ibv_wc *wcs, uint64_t *timestamp)
{
    vb_lock(&cq->lock);

    uint32_t hot_count = vb_load_relaxed(&cq->hot_count);
    int taken;

    if (hot_count + !!vb_load_relaxed(&cq->count) > 1 || must_gather(cq, hot_count))
        taken = take_from_all(cq, room, wcs, timestamp);
    else if (hot_count)
        taken = take_from_lane(cq, cq->hot[0].lane, room, wcs, timestamp);
    else
        taken = take_from_ring(cq, room, wcs, timestamp);
    vb_unlock(&cq->lock);
    return taken;
}

VB_INLINE int poll_for(struct vb_cq *cq, int room, struct ibv_wc *wcs, uint64_t *timestamp)
{
    if (vb_unlikely(cq->object.epoch != vb_epoch))
        return -vb_object_refuse(&cq->object, "ibv_poll_cq");
    if (vb_unlikely(vb_load_relaxed(&cq->raw)))
        return vb_raw_ops->poll(cq, room, wcs, timestamp);
    if (!may_have_some(cq)) {
        if (vb_unlikely(vb_load_relaxed(&cq->overrun)))
            return -EOVERFLOW;
        /*
         * The look can miss what another thread is moving, and a caller that armed may now sleep.
         */
        if ((!vb_progress_poll(idle_polls++) || !may_have_some(cq)) &&
            vb_likely(!(vb_load_relaxed(&cq->page->arming) & VB_ARMED)))
            return 0;
    }

    int taken = vb_likely(room > 0) ? take(cq, room, wcs, timestamp) : 0;

    if (taken)
        idle_polls = 0;
    return taken;
}

int vb_cq_poll(struct ibv_cq *cq, int room, struct ibv_wc *wcs)
{
    return poll_for(vb_cq_of(cq), room, wcs, NULL);
}

static VB_NOINLINE uint32_t drain(struct vb_cq *cq, uint32_t room,
                                  struct vb_completion *completions)
{
    vb_lock(&cq->lock);
    if (vb_load_relaxed(&cq->count) < room)
        vb_cq_gather_lanes(cq);

    uint32_t count = vb_load_relaxed(&cq->count);
    uint32_t taken = VB_MIN(count, room);

    for (uint32_t i = 0; i < taken; i++) {
        completions[i] = cq->ring[(cq->first + i) & cq->mask];
        if (completions[i].frees)
            vb_store_release(completions[i].frees, completions[i].polled);
    }
    cq->first = taken == count ? 0 : cq->first + taken;
    vb_cq_set_count(cq, count - taken);
    vb_unlock(&cq->lock);
    return taken;
}

uint32_t vb_cq_drain(struct vb_cq *cq, uint32_t room, struct vb_completion *completions)
{
    return may_have_some(cq) ? drain(cq, room, completions) : 0;
}

int vb_cq_next_poll(struct ibv_cq_ex *cq)
{
    struct vb_cq *own = vb_cq_of(ibv_cq_ex_to_cq(cq));
    int taken = poll_for(own, 1, &own->current, &own->current_timestamp);

    if (taken <= 0)
        return taken ? -taken : ENOENT;
    cq->wr_id = own->current.wr_id;
    cq->status = own->current.status;
    return 0;
}

int vb_cq_start_poll(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attr)
{
    if (vb_unlikely(attr && attr->comp_mask))
        return vb_refuse(EINVAL, "ibv_start_poll was refused: comp_mask is %#x, and must be 0",
                         attr->comp_mask);
    vb_lock(&vb_cq_of(ibv_cq_ex_to_cq(cq))->reading);

    int error = vb_cq_next_poll(cq);

    if (error)
        vb_cq_end_poll(cq);
    return error;
}

void vb_cq_end_poll(struct ibv_cq_ex *cq)
{
    vb_unlock(&vb_cq_of(ibv_cq_ex_to_cq(cq))->reading);
}

static void lay_out(struct vb_lane *lane)
{
    lane->is_plain = !vb_personality()->has_direct_verbs && !lane->srq;
    lane->entries = vb_lane_after(lane->cursor);
    lane->smalls = vb_smalls_after(lane->cursor, lane->receives.ring_size, lane->format);
    lane->marks = lane->smalls ? (char *)lane->smalls : (char *)lane->entries;
    lane->mark_bits = lane->smalls ? UINT32_MAX : UINT64_MAX;
    lane->mark_shift = (uint8_t)vb_log2_ceil(lane->smalls ? sizeof(*lane->smalls)
                                                          : vb_entries_size(1, lane->format));
}

int vb_lane_add(struct vb_lane *lane)
{
    struct vb_cq *cq = lane->cq;

    vb_lock(&cq->lock);

    int error = vb_table_add(&cq->lanes, lane, &lane->index);

    if (!error)
        lay_out(lane);
    vb_unlock(&cq->lock);
    return error ? vb_refuse_memory("ibv_create_qp") : 0;
}

void vb_lane_remove(struct vb_lane *lane)
{
    struct vb_cq *cq = lane->cq;

    vb_lock(&cq->lock);
    if (lane->hot)
        cool(cq, lane);
    vb_table_remove(&cq->lanes, lane->index);
    vb_unlock(&cq->lock);
}

void vb_lane_move_to_ring(struct vb_lane *lane, bool fire)
{
    struct vb_cq *cq = lane->cq;

    vb_lock(&cq->lock);
    if (empty_into_ring(cq, lane) && fire)
        vb_cq_fire_if_due(cq);
    vb_unlock(&cq->lock);
}

void vb_lane_skip(struct vb_lane *lane, uint64_t count)
{
    struct vb_cq *cq = lane->cq;

    vb_lock(&cq->lock);

    uint64_t taken = vb_load_relaxed(&lane->receives.taken) + count;

    vb_store_relaxed(&lane->receives.taken, taken);
    /* A small entry's number comes round again, so none may stay as it is for lap after lap. */
    for (uint64_t index = taken - count; vb_unlikely(lane->smalls) && index != taken; index++)
        vb_store_relaxed(&lane->smalls[index & (lane->receives.ring_size - 1)].head,
                         (uint32_t)index);
    vb_store_relaxed(&lane->cursor->taken, taken);
    if (lane->hot)
        aim(lane->hot);
    vb_unlock(&cq->lock);
}
