/*
 * Observers: the seam by which faults, the checker and traces see the layers under them.
 *
 * Each is a table of hooks, any of which may be NULL. With no observer a hook costs one load, and
 * the short cut of a small request has none at all.
 */
#pragma once

#include <infiniband/verbs.h>

#include "base/report.h"

struct vb_arrival;
struct vb_cm_body;
struct vb_cm_header;
struct vb_cm_id;
struct vb_cq;
struct vb_destination;
struct vb_executor;
struct vb_frame;
struct vb_job;
struct vb_link;
struct vb_packet;
struct vb_path;
struct vb_piece;
struct vb_qp;
struct vb_qpc;
struct vb_receives;
struct vb_requester;
struct vb_srq;
struct vb_wqe;

/* Completes "failed with a remote access error:", and the like. */
#define VB_INJECTED "a fault was injected"

/* What becomes of one try of a request. */
enum vb_fate {
    VB_PROCEEDS,
    VB_NEEDS_WIRE, /* it proceeds, but not on a direct route */
    VB_IS_HELD,    /* or has failed; something will advance the queue pair again */
    VB_IS_LOST,    /* on its way, and the requester's `obstacle` says why */
};

/* How much of a queue pair's traffic must keep off the direct routes, from least to most. */
enum vb_closure {
    VB_ALL_OPEN,
    VB_RECEIVES_CLOSED, /* messages that take one of its receives */
    VB_ALL_CLOSED,
};

struct vb_observer {
    /* A queue pair or a libfabric domain is about to be made, perhaps the first. Holds no lock. */
    int (*core_starting)(void);

    /* A queue pair's life. No lock of a queue is held. A creation fails with the error given. */
    int (*qp_creating)(struct vb_qp *qp, const struct ibv_qp_cap *asked);
    void (*qp_leaving_reset)(struct vb_qp *qp);
    void (*qp_modified)(struct vb_qp *qp);
    void (*qp_destroyed)(struct vb_qp *qp);
    void (*receives_going)(struct vb_receives *receives);
    void (*key_going)(uint32_t key, const char *call);

    /* Holds no lock. True keeps what the CQ holds already from raising an event. */
    bool (*cq_arming)(struct vb_cq *cq);
    void (*cq_going)(struct vb_cq *cq);

    /* Holds the queue pair's lock. */
    enum vb_closure (*closure_of)(const struct vb_qp *qp);

    /* Posting. The queue pair's lock is not held. */
    int (*batch_posting)(struct vb_qp *qp, const struct ibv_send_wr *list);
    bool (*wants_requests)(const struct vb_qp *qp); /* so none may be finished as it is posted */

    /* Raw queues, under the progress lock alone. One of `qp` and `srq` is NULL. */
    void (*wqe_fetching)(struct vb_qp *qp);
    void (*receives_fetched)(struct vb_qp *qp, struct vb_srq *srq);
    void (*cqe_written)(const struct ibv_wc *wc);

    /* The requester, under its queue pair's lock. A hook with a `why` returns true to object. */
    void (*qp_resetting)(struct vb_qp *qp);
    void (*slot_needed)(struct vb_qp *qp);
    void (*wqe_posted)(struct vb_qp *qp, struct vb_wqe *wqe);
    void (*requests_swapped)(struct vb_qp *qp, uint32_t one, uint32_t other); /* see vb_sq_swap() */
    enum vb_fate (*wqe_starting)(struct vb_requester *requester, struct vb_wqe *wqe);
    bool (*piece_loading)(struct vb_requester *requester, const struct vb_wqe *wqe,
                          const struct vb_piece *piece, char why[VB_SENTENCE_MAX]);
    /* `resources` is the responder's max_dest_rd_atomic, or 0 if it has not said. */
    bool (*response_storing)(struct vb_requester *requester, const struct vb_piece *piece,
                             uint32_t resources, char why[VB_SENTENCE_MAX]);
    uint32_t (*ack_delay)(const struct vb_requester *requester); /* in microseconds */
    bool (*keeps_rnr_timer)(void); /* so a receive that comes sooner does not end the wait */

    /* Execution, under the progress lock too. A status fails the receive that has been found. */
    enum ibv_wc_status (*receive_found)(const struct vb_executor *executor);
    bool (*receive_filling)(const struct vb_executor *executor, const struct vb_piece *piece,
                            char why[VB_SENTENCE_MAX]);
    bool (*memory_touching)(const struct vb_job *job, const void *memory,
                            char why[VB_SENTENCE_MAX]);
    /* Gives how many bytes at the start of the piece it has taken, to store them later. */
    uint32_t (*write_landing)(const struct vb_job *job, const void *memory);

    /* Frames, each before it is on its way. The hook may change that of a request. */
    void (*request_sending)(const struct vb_wqe *wqe, const struct vb_destination *to,
                            struct vb_frame *frame, const void *payload, uint32_t length);
    void (*reply_sending)(const struct vb_frame *frame, const void *payload, uint32_t length);
    /* True if it has taken the ACK, to send it later. Holds the progress lock. */
    bool (*ack_leaving)(struct vb_link *link, const struct vb_frame *ack);
    /* True takes it from the wire. A part that came without its bytes is offered again with them.
     */
    bool (*frame_arriving)(const struct vb_arrival *arrival);
    /* Whether a request or a datagram is never to have reached its queue pair. */
    bool (*is_cut_off)(struct vb_qpc *qpc, const struct vb_arrival *arrival);
    /* Before a path's requesters hear that it is lost. Holds only the progress lock. */
    void (*path_going)(const struct vb_path *path);

    /* Packets of the RoCE wire, under the progress lock. True takes one from the wire. */
    bool (*packet_leaving)(const struct vb_packet *packet);
    bool (*packet_arriving)(const struct vb_packet *packet);
    /* One that has not been taken, or has been given back. */
    void (*packet_passing)(const struct vb_packet *packet, bool is_sent);
    /* True if it has said in `obstacle` why no reply comes. Holds the queue pair's lock too. */
    bool (*explains_silence)(struct vb_requester *requester);

    /* A message of the connection manager's, on a link. `id` is that of this end, or NULL. */
    void (*cm_message)(const struct vb_link *link, bool is_sent, const struct vb_cm_id *id,
                       const struct vb_cm_header *header, const struct vb_cm_body *body);
};

/* In the order in which they are asked. */
enum vb_observer_id {
    VB_OBSERVER_FAULTS,
    VB_OBSERVER_CHECKER,
    VB_OBSERVER_TRACE,
    VB_OBSERVER_COUNT,
};

extern atomic_bool vb_is_observed VB_HIDDEN;
extern _Atomic(const struct vb_observer *) vb_observers[VB_OBSERVER_COUNT] VB_HIDDEN;

void vb_observer_add(enum vb_observer_id id, const struct vb_observer *observer);

/* Other threads may still be in its hooks afterwards. */
void vb_observer_remove(enum vb_observer_id id);

VB_INLINE bool vb_has_observers(void)
{
    return vb_unlikely(vb_load_relaxed(&vb_is_observed));
}

/* Calls a hook of each observer. */
#define vb_observe(hook, ...)                                                                      \
    do {                                                                                           \
        if (!vb_has_observers())                                                                   \
            break;                                                                                 \
        for (unsigned id_ = 0; id_ < VB_OBSERVER_COUNT; id_++) {                                   \
            const struct vb_observer *observer_ = vb_observers[id_];                               \
            if (observer_ && observer_->hook)                                                      \
                observer_->hook(__VA_ARGS__);                                                      \
        }                                                                                          \
    } while (0)

/* Calls a hook of each observer, and has the greatest of their answers, or 0. */
#define vb_ask_observers(hook, ...)                                                                \
    (!vb_has_observers() ? 0 : __extension__({                                                     \
        __typeof__(vb_observers[0]->hook(__VA_ARGS__)) greatest_ = 0;                              \
        for (unsigned id_ = 0; id_ < VB_OBSERVER_COUNT; id_++) {                                   \
            const struct vb_observer *observer_ = vb_observers[id_];                               \
            __typeof__(greatest_) answer_ =                                                        \
                observer_ && observer_->hook ? observer_->hook(__VA_ARGS__) : 0;                   \
            greatest_ = answer_ > greatest_ ? answer_ : greatest_;                                 \
        }                                                                                          \
        greatest_;                                                                                 \
    }))
