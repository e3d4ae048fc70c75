/* Shared receive queues. Their own process takes from them under the progress lock. */
#pragma once

#include "queue/srq_offer.h"

/* One who waits for an SRQ's next receive. Under the progress lock. Starts zeroed. */
struct vb_srq_waiter {
    struct vb_node node;
    struct vb_srq *srq;
    void (*resume)(struct vb_srq_waiter *waiter);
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
    uint32_t capacity; /* how many receives it may hold */
    uint32_t asked_depth;
    bool is_broken; /* by an injected fault; under the progress lock */

    struct vb_list waiters; /* under the progress lock */
    struct vb_srq_memory memory;
    struct vb_srq_offer offer;

    struct vb_cq *cq;     /* for XRC and for tag matching */
    struct vb_tags *tags; /* NULL unless it is for tag matching */

    /* For XRC. */
    struct ibv_xrcd *xrcd;
    uint32_t number; /* on some adapters the others have one too, which no request can name */
    void (*leave_domain)(struct vb_srq *srq);
};

static inline struct vb_srq *vb_srq_of(struct ibv_srq *srq)
{
    return vb_container_of(srq, struct vb_srq, ibv);
}

/* Writes what it granted into `attr`. One for XRC has yet to join its domain. */
int vb_srq_create(struct ibv_context *context, struct ibv_srq_init_attr_ex *attr,
                  struct ibv_srq **srq);

/* After a resizing, `attr` has the depth that was granted. */
int vb_srq_modify(struct vb_srq *srq, struct ibv_srq_attr *attr, int mask);
int vb_srq_query(struct vb_srq *srq, struct ibv_srq_attr *attr);
int vb_srq_destroy(struct vb_srq *srq);
int vb_srq_post(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);

/* For a source, which holds the lock and resumes no waiter. False if there is no room. */
bool vb_srq_try_to_post(struct vb_srq *srq, const struct ibv_recv_wr *wr);

/* Copies the next receive, which no peer can take from then on. Holds the progress lock. */
bool vb_srq_peek(struct vb_srq *srq, struct vb_recv_wqe *receive);

/* Takes the receive that vb_srq_peek() showed. Holds the progress lock. */
void vb_srq_take(struct vb_srq *srq);

/*
 * Has the waiter resumed at the next post. Returns false if there is a receive by now. Holds the
 * progress lock.
 */
bool vb_srq_await(struct vb_srq *srq, struct vb_srq_waiter *waiter);

/* Does nothing for one who does not wait. Holds the progress lock. */
void vb_srq_stop_waiting(struct vb_srq_waiter *waiter);

/* Resumes every waiter. Holds the progress lock, and no other. */
void vb_srq_resume_waiters(struct vb_srq *srq);
