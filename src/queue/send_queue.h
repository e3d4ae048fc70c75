/* A send queue. Its queue pair's lock guards it. */
#pragma once

#include "queue/cq.h"
#include "queue/wqe.h"

/* The counters run for ever, and polled <= completed <= sent <= posted. */
struct vb_send_queue {
    char *slots; /* each has a WQE, and then its list or inline data */
    uint32_t stride;
    uint32_t depth;    /* of the ring, and a power of two */
    uint32_t capacity; /* how many requests it may hold */
    uint32_t max_inline;
    uint32_t max_length;
    uint32_t posted;
    uint32_t sent;
    uint32_t completed;
    _Atomic uint32_t polled;
    uint32_t signalled; /* `completed`, after the last request that made a completion */
    bool signals_all;
    uint32_t qp_number;
    struct vb_cq *cq;
    struct vb_stats *stats;
    uint32_t inline_key; /* an lkey for the slots, if it takes a vendor's requests; otherwise 0 */
};

/* The bytes that a request's list needs, or its inline data with one SGE for that. */
static inline uint32_t vb_list_room(const struct ibv_qp_cap *cap)
{
    const size_t sge = sizeof(struct ibv_sge);

    return (uint32_t)VB_MAX(cap->max_send_sge * sge, sge + vb_round_up(cap->max_inline_data, sge));
}

/* Sets the sizes of a queue that has no slots yet. */
void vb_sq_size(struct vb_send_queue *sq, const struct ibv_qp_cap *cap);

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

/* Has two requests that are not complete change places. Each gets the other's `index`. */
void vb_sq_swap(struct vb_send_queue *sq, uint32_t one, uint32_t other);

/* How many of the latest requests will make no completion. */
uint32_t vb_sq_count_unsignalled(const struct vb_send_queue *sq);

/* Drops every request, with no completion. */
void vb_sq_clear(struct vb_send_queue *sq);
