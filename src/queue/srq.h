/*
 * Shared receive queues. Only their own process takes from them, under the progress lock, so no
 * sender can die holding a receive.
 */
#pragma once

#include "queue/cq.h"

struct vb_srq_memory {
    struct vb_queue_memory entries;
    struct vb_private_memory wr_ids;
};

struct vb_srq {
    struct ibv_srq ibv;
    struct vb_object object;
    struct vb_users users;
    uint32_t domain;

    struct vb_lock lock;         /* for posting; taken after a queue pair's */
    struct vb_receives receives; /* resized under that lock and the progress lock */
    bool is_awaited;
    _Atomic uint32_t limit;
    uint32_t asked_depth;
    bool is_broken; /* by an injected fault; under the progress lock */

    struct vb_list starved; /* queue pairs; under the progress lock */
    struct vb_srq_memory memory;

    /* For XRC. */
    struct ibv_xrcd *xrcd;
    struct vb_cq *cq;
    uint32_t number; /* on mlx5 the others have one too, which no request can name */
};

static inline struct vb_srq *vb_srq_of(struct ibv_srq *srq)
{
    return vb_container_of(srq, struct vb_srq, ibv);
}

/* Writes what it granted into `attr`. */
int vb_srq_create(struct ibv_context *context, struct ibv_srq_init_attr_ex *attr,
                  struct ibv_srq **srq);

/* After a resizing, `attr` has the depth that was granted. */
int vb_srq_modify(struct vb_srq *srq, struct ibv_srq_attr *attr, int mask);
int vb_srq_query(struct vb_srq *srq, struct ibv_srq_attr *attr);
int vb_srq_destroy(struct vb_srq *srq);
int vb_srq_post(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);

/* The rest hold the progress lock. */
struct vb_srq *vb_srq_find(uint32_t number);

/* Takes the receive that vb_receives_peek() showed. */
void vb_srq_take(struct vb_srq *srq);

/* Asks that the starved be resumed at the next post. Returns false if there is a receive by now. */
bool vb_srq_await(struct vb_srq *srq);
