/*
 * The checker, which docs/checker.md describes. It runs work late, and reports the mistakes that a
 * device hides by being quick.
 */
#pragma once

#include "base/run/findings.h"
#include "base/run/holdings.h"
#include "base/run/run.h"
#include "qp/post.h"

/* What is known of a request in the slot with the same number. */
struct vb_audited_request {
    struct vb_caller *caller;
    uint64_t sum;
    uint64_t stores;         /* how many the device had made when it was sent */
    uint64_t heard;          /* how much the program had heard on its connection when it was sent */
    uint32_t fetches_before; /* how many reads and atomics had been posted before it */
    uint32_t fetch_depth;    /* how many are in flight with it, if it is one */
    bool is_late;            /* it is held back, and its ACK may lag */
    bool was_intact;
    bool has_sum;
    bool is_sent;
};

/* Of a queue pair that the program made. Under its lock. */
struct vb_audit {
    struct ibv_qp_cap asked;
    bool is_counted;   /* against its CQs */
    bool has_received; /* under the mutex of receives.c */
    uint32_t retired;  /* the requests before this one are the program's again */
    uint32_t fetches;  /* how many reads and atomics have been posted */
    uint32_t
        unfenced_fetches;   /* how many of the latest had no fence after them, at the last post */
    _Atomic uint64_t heard; /* counts what the program may have heard from its peer */
    uint32_t psn_before_frame; /* the responder's, as it was last seen */
    uint32_t psn_after_frame;  /* what the last frame would make of that */
    uint32_t relaxed_writes;   /* that it has been sent; under the progress lock */
    struct vb_audited_request requests[];
};

static inline struct vb_audited_request *vb_audited(const struct vb_qp *qp, uint32_t index)
{
    return &qp->audit->requests[index & (vb_qp_sq(qp)->depth - 1)];
}

extern const struct vb_observer vb_checker VB_HIDDEN;

/* Its hooks, which adapter/observer.h describes. */
int vb_check_create(struct vb_qp *qp, const struct ibv_qp_cap *asked);
void vb_check_leave_reset(struct vb_qp *qp);
void vb_check_destroy(struct vb_qp *qp);
void vb_check_fetched_receives(struct vb_qp *qp, struct vb_srq *srq);
void vb_check_forget_receives(struct vb_receives *receives);
void vb_check_revocation(uint32_t key, const char *call);
void vb_check_reset(struct vb_qp *qp);
void vb_check_retire(struct vb_qp *qp);
void vb_check_posted(struct vb_qp *qp, struct vb_wqe *wqe);
void vb_check_swap(struct vb_qp *qp, uint32_t one, uint32_t other);
enum vb_fate vb_check_start(struct vb_requester *requester, struct vb_wqe *wqe);
bool vb_check_load(struct vb_requester *requester, const struct vb_wqe *wqe,
                   const struct vb_piece *piece, char why[VB_SENTENCE_MAX]);
bool vb_check_response(struct vb_requester *requester, const struct vb_piece *piece,
                       uint32_t resources, char why[VB_SENTENCE_MAX]);
uint32_t vb_check_lag(const struct vb_requester *requester);
bool vb_check_arming(struct vb_cq *cq);
void vb_check_forget_cq(struct vb_cq *cq);
uint32_t vb_check_relax(const struct vb_job *job, const void *memory);
bool vb_check_keep_ack(struct vb_link *link, const struct vb_frame *ack);
void vb_check_reply(const struct vb_frame *reply, const void *payload, uint32_t length);
bool vb_check_receive(const struct vb_executor *executor, const struct vb_piece *piece,
                      char why[VB_SENTENCE_MAX]);
bool vb_check_target(const struct vb_job *job, const void *memory, char why[VB_SENTENCE_MAX]);

/* The calls that programs get in place of the usual ones. */
int vb_check_post_receive(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);
int vb_check_post_to_srq(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);
int vb_check_poll(struct ibv_cq *cq, int room, struct ibv_wc *wcs);
int vb_check_start_poll(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attr);
int vb_check_next_poll(struct ibv_cq_ex *cq);

/* A receive has been posted. Holds no lock of a queue. */
void vb_check_count_receives(struct vb_qp *qp);

/* A request has been posted, or with -1 retired. Holds the queue pair's lock. */
void vb_check_count_signal(struct vb_qp *qp, const struct vb_wqe *wqe, int change);

/* Holds the progress lock. */
void vb_check_polled(const struct ibv_wc *wcs, int count);

/* Whether WRITEs may take the direct routes, to it and from it. */
static inline bool vb_check_goes_direct(const struct vb_qp *qp)
{
    return qp->type->transport.transport == VB_RC && qp->sender.requester.wire != &vb_roce_wire;
}

/* A count that rises when the program may have heard from the peer. Holds the queue pair's lock. */
uint64_t vb_check_heard(const struct vb_qp *qp);

/* Lets a peer finish the write that it is making, so that it is counted. */
void vb_check_await_answer(const struct vb_qp *qp);

/* A receive has been polled. `qp` may be NULL. Holds the progress lock. */
void vb_check_hear_receive(const struct vb_qp *qp, const struct ibv_wc *wc);

/* A frame or a packet is about to be acted on. Holds the progress lock. */
void vb_check_hear_frame(const struct vb_frame *arriving);
void vb_check_hear_packet(const struct vb_packet *arriving);

/*
 * A request has been posted. Returns whether a fence makes it wait for a fetch, which may be going
 * to fill its buffer. Holds the queue pair's lock.
 */
bool vb_check_count_fetch(struct vb_qp *qp, const struct vb_wqe *wqe);

/* `resources` is the responder's max_dest_rd_atomic, or 0. Holds the queue pair's lock. */
void vb_check_read_depth(const struct vb_qp *qp, const struct vb_wqe *wqe, uint32_t resources);

/* Stores the relaxed writes that were kept back. Holds the progress lock. */
void vb_check_land(void);

/* Stores the writes that were kept back, unless this may pass them. Holds the progress lock.
 */
void vb_check_order(const struct vb_frame *arriving);
void vb_check_order_packet(const struct vb_packet *arriving);

/* Stores the writes that were kept back, and keeps no more for a key. Holds the progress lock. */
void vb_check_stop_relaxing(uint32_t key);

/* Reports the requests that still use a key. Holds the progress lock. */
void vb_check_sends_use(uint32_t key, const char *call);

/* Reports the receives that still use a key. Holds no lock. */
void vb_check_receives_use(uint32_t key, const char *call);

/* `user` is such as "SEND (wr_id 7) of QP 0x1a02". `others` counts the key's other users. */
void vb_report_revocation(uint32_t key, const char *call, const char *user,
                          struct vb_caller *poster, unsigned others);

/* The request or receive that a list belongs to. */
struct vb_buffer_user {
    const char *noun; /* such as "SEND" */
    uint64_t wr_id;
    uint32_t qp_number;
    struct vb_caller *poster;
    bool was_intact; /* its memory is known not to have been stale when it was posted */
};

/* False if some of a list's pages are stale: the program has unmapped or purged them. */
bool vb_check_is_intact(struct vb_sges sges, uint32_t domain, uint32_t length);

/*
 * Whether the memory of a piece is still mapped. One that was stale to begin with passes with a
 * report. A list that is wrong in another way passes, since the device will say so.
 */
bool vb_check_mapped(struct vb_sges sges, uint32_t domain, struct vb_piece piece, bool writes,
                     const struct vb_buffer_user *user, char why[VB_SENTENCE_MAX]);

/* How many stores the device has made to the program's memory. */
uint64_t vb_check_stores(void);

/* Whether one of those since that count was to a list's memory. It answers true in doubt. */
bool vb_check_was_stored_to(struct vb_sges sges, uint32_t domain, uint32_t length, uint64_t since);

/* Returns false if the bytes cannot be read. */
bool vb_check_sum(struct vb_sges sges, uint32_t domain, uint32_t length, uint64_t *sum);

/* Each has its own sequence of draws from the seed. */
enum vb_choice {
    VB_HOLDS,
    VB_LAGS,
    VB_ORDERS,
    VB_GARBAGE,
    VB_LANDINGS,
    VB_TURNS,
    VB_DETOURS,
    VB_CHOICE_COUNT,
};

/* A number below `bound`. */
uint32_t vb_check_draw(enum vb_choice choice, uint32_t bound);

/*
 * Whether to take time over something that has happened `visits` times before, which it counts.
 * The first are all delayed and later ones seldom, so a long run is quick. `visits` may be NULL.
 */
bool vb_check_is_turn(_Atomic uint32_t *visits);

/* How long to hold a request back, in microseconds. */
uint32_t vb_check_hold(void);

/* How long to hold back a request that others may overtake, in microseconds. */
uint32_t vb_check_detour(void);
