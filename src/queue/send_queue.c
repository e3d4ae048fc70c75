#include "queue/send_queue.h"

void vb_sq_size(struct vb_send_queue *sq, const struct ibv_qp_cap *cap)
{
    sq->capacity = cap->max_send_wr;
    sq->depth = sq->capacity ? UINT32_C(1) << vb_log2_ceil(sq->capacity) : 0;
    sq->stride = (uint32_t)sizeof(struct vb_wqe) + vb_list_room(cap);
    sq->max_inline = cap->max_inline_data;
    sq->max_length = vb_personality()->limits.message;
}

/* Moves the inline elements of a list that has been kept to the rest of its slot. */
static VB_NOINLINE void keep_mixed(const struct vb_send_queue *sq, struct vb_wqe *wqe)
{
    struct ibv_sge *kept = (struct ibv_sge *)(wqe + 1);
    char *next = (char *)&kept[wqe->sges.count];
    const char *end = (char *)wqe + sq->stride;

    for (struct ibv_sge *sge = kept; sge < kept + wqe->sges.count; sge++) {
        if (sge->lkey || sge->length > end - next)
            continue;
        memcpy(next, (const void *)sge->addr, sge->length);
        *sge = (struct ibv_sge){(uintptr_t)next, sge->length, sq->inline_key};
        next += sge->length;
    }
}

static void keep_list(struct vb_wqe *wqe)
{
    struct ibv_sge *kept = (struct ibv_sge *)(wqe + 1);

    if (vb_opcode_has_list(wqe->opcode) && (wqe->flags & IBV_SEND_INLINE)) {
        struct vb_buffers given;

        vb_sges_take_as_given(wqe->sges, &given);
        vb_gather(&kept[1], &given, 0, wqe->length);
        kept[0] = (struct ibv_sge){(uintptr_t)&kept[1], (uint32_t)wqe->length};
        wqe->sges.count = 1;
    } else {
        for (uint32_t i = 0; i < wqe->sges.count; i++)
            kept[i] = wqe->sges.items[i];
    }
    wqe->sges.items = kept;
}

static struct vb_bind bind_of(const struct ibv_send_wr *wr)
{
    const struct ibv_mw_bind_info *info = &wr->bind_mw.bind_info;

    return (struct vb_bind){
        .window_key = wr->bind_mw.mw->rkey,
        .region_key = info->mr ? info->mr->lkey : 0,
        .new_key = wr->bind_mw.rkey,
        .access = info->mw_access_flags,
        .start = info->addr,
        .length = info->length,
    };
}

struct vb_wqe *vb_sq_push(struct vb_send_queue *sq, const struct ibv_send_wr *wr)
{
    struct vb_wqe *wqe = vb_sq_at(sq, sq->posted);

    vb_wqe_read(wqe, wr);
    wqe->index = sq->posted++;
    wqe->srq = 0;
    wqe->verdict = (struct vb_verdict){0};
    wqe->not_before = 0;
    wqe->passage = (struct vb_passage){0};
    keep_list(wqe);
    if (vb_unlikely(wqe->flags & VB_SEND_MIXED) && sq->inline_key)
        keep_mixed(sq, wqe);
    if (wr->opcode == IBV_WR_BIND_MW)
        wqe->bind = bind_of(wr);
    vb_store_relaxed(&sq->stats->requests_due,
                     vb_load_relaxed(&sq->stats->requests) + (sq->posted - sq->completed));
    return wqe;
}

static void settle_in(struct vb_wqe *wqe, uint32_t index)
{
    struct ibv_sge *kept = (struct ibv_sge *)(wqe + 1);

    wqe->index = index;
    wqe->sges.items = kept;
    if (vb_opcode_has_list(wqe->opcode) && (wqe->flags & IBV_SEND_INLINE))
        kept[0].addr = (uintptr_t)&kept[1];
}

void vb_sq_swap(struct vb_send_queue *sq, uint32_t one, uint32_t other)
{
    char *left = (char *)vb_sq_at(sq, one);
    char *right = (char *)vb_sq_at(sq, other);
    char held[sizeof(struct vb_wqe)];

    for (size_t done = 0, length; done < sq->stride; done += length) {
        length = VB_MIN(sizeof(held), sq->stride - done);
        memcpy(held, left + done, length);
        memcpy(left + done, right + done, length);
        memcpy(right + done, held, length);
    }
    settle_in(vb_sq_at(sq, one), one);
    settle_in(vb_sq_at(sq, other), other);
}

uint32_t vb_sq_count_unsignalled(const struct vb_send_queue *sq)
{
    uint32_t count = sq->completed - sq->signalled;

    for (uint32_t i = sq->completed; i != sq->posted; i++)
        count = sq->signals_all || (vb_sq_at(sq, i)->flags & IBV_SEND_SIGNALED) ? 0 : count + 1;
    return count;
}

void vb_sq_clear(struct vb_send_queue *sq)
{
    sq->sent = sq->completed = sq->signalled = sq->posted;
    vb_store_relaxed(&sq->polled, sq->posted);
}
