/* A send queue. Its queue pair's lock guards it. */
#pragma once

#include "queue/cq.h"
#include "queue/wqe.h"

/* The counters run for ever, and polled <= completed <= sent <= posted. */
struct vb_send_queue {
    char *slots; /* each has a WQE, and then its list or inline data */
    uint32_t stride;
    uint32_t depth;
    uint32_t max_inline;
    uint32_t posted;
    uint32_t sent;
    uint32_t completed;
    _Atomic uint32_t polled;
    uint32_t signalled; /* `completed`, after the last request that made a completion */
    bool signals_all;
    uint32_t qp_number;
    struct vb_cq *cq;
    struct vb_stats *stats;
};

static inline uint32_t vb_sq_stride(uint32_t max_inline)
{
    return (uint32_t)(sizeof(struct vb_wqe) + sizeof(struct ibv_sge)) + max_inline;
}

VB_INLINE struct vb_wqe *vb_sq_at(const struct vb_send_queue *sq, uint32_t index)
{
    return (struct vb_wqe *)(sq->slots + (size_t)(index & (sq->depth - 1)) * sq->stride);
}

VB_INLINE struct vb_wqe *vb_sq_oldest(const struct vb_send_queue *sq)
{
    return vb_sq_at(sq, sq->completed);
}

/* Whether some request has been sent whole and not completed. */
VB_INLINE bool vb_sq_has_in_flight(const struct vb_send_queue *sq)
{
    return sq->completed != sq->sent;
}

/* Adds a work request that has been checked, with a copy of its list or inline data. */
struct vb_wqe *vb_sq_push(struct vb_send_queue *sq, const struct ibv_send_wr *wr);

/* How many of the latest requests will make no completion. */
uint32_t vb_sq_count_unsignalled(const struct vb_send_queue *sq);

/* Drops every request, with no completion. */
void vb_sq_clear(struct vb_send_queue *sq);
