/* Queue pairs, of any type. */
#pragma once

#include "qp/type.h"
#include "queue/receive_queue.h"
#include "wire/frame/responder.h"
#include "wire/roce/responder.h"

/* A responder, with room for the part of any wire. */
struct vb_receiver {
    union {
        struct vb_responder responder;
        struct vb_frame_responder frames;
        struct vb_roce_responder roce;
    };
};

struct vb_qp_feeder {
    struct vb_feeder feeder;
    struct vb_cq *cq; /* NULL if it is not in use */
    struct vb_qp *qp;
};

struct vb_qp {
    struct vb_qp_ex public;
    struct vb_object object;

    struct vb_qpc qpc;
    const struct vb_qp_type *type;
    struct vb_sender sender;
    struct vb_lane lane;
    struct vb_receiver receiver;
    struct vb_endpoint endpoint;

    bool was_offline;        /* when its record was last published */
    enum vb_closure closure; /* that its record was last published under */
    bool is_closing;         /* peers have been shut out, ahead of a change of state */
    struct vb_timer flush_timer;
    const char *logged_state; /* its name; NULL until the log has heard of the queue pair */
    bool reached_last_wqe;

    struct vb_node node;
    struct vb_qp_feeder feeders[2];
    struct vb_private_memory slot_memory;
    struct vb_lock batch_lock; /* taken before any other */
    void *part;                /* its type's */
    struct vb_audit *audit;    /* the checker's, or NULL */
    struct vb_raw_qp *raw;     /* or NULL; under the progress lock */
    struct vb_qp_options options;
    uint32_t block_count; /* that a ConnectX would give its send queue */
    /* The fronts', which are freed with the queue pair. */
    void *builder;
    _Atomic(void *) vendor_builder;
};

static inline struct vb_qp *vb_qp_of(struct ibv_qp *qp)
{
    return vb_container_of(qp, struct vb_qp, public.qp);
}

/* The QPC of a requester is always a queue pair's. */
static inline struct vb_qp *vb_qp_with(const struct vb_qpc *qpc)
{
    return vb_container_of(qpc, struct vb_qp, qpc);
}

static inline struct vb_qp *vb_qp_in_list(struct vb_node *node)
{
    return vb_container_of(node, struct vb_qp, node);
}

#define vb_qp_sq(qp) (&(qp)->sender.requester.sq)

/* The wire that carries a type's traffic on a route. */
const struct vb_wire *vb_wire_for(const struct vb_qp_type *type, const struct vb_route *route);

/* qp.c */

/* Writes what it granted into `attr`. */
int vb_qp_create(struct ibv_context *context, const struct vb_qp_type *type,
                 struct ibv_qp_init_attr_ex *attr, const struct vb_qp_options *options,
                 struct vb_qp **qp);
int vb_qp_destroy(struct vb_qp *qp);

/* A step of creation: the program's object, with no queues and no number. NULL means ENOMEM. */
struct vb_qp *vb_qp_new(struct ibv_context *context, const struct vb_qp_type *type,
                        void *qp_context);

/* Makes one with a number and no queues, that is no object of a program's. */
int vb_qp_create_bare(const struct vb_device *device, const struct vb_qp_type *type,
                      struct vb_qp **qp);

/* Destroys such a one. Holds the progress lock. */
void vb_qp_destroy_bare(struct vb_qp *qp);

/* Holds the progress lock. */
struct vb_qp *vb_qp_find(uint32_t number);

/* All that have a number. Holds the progress lock. */
const struct vb_list *vb_qps(void);

/* state.c */

int vb_qp_modify(struct vb_qp *qp, const struct ibv_qp_attr *attr, int mask);
int vb_qp_query(struct vb_qp *qp, struct ibv_qp_attr *attr, struct ibv_qp_init_attr *init);

/* Says why a library is about to move a queue pair to ERR, for the explanation of its flush. */
void vb_qp_blame(struct ibv_qp *qp, const char *cause, bool was_asked_for);

/* The heart of vb_qp_modify(). For RESET, peers have been shut out. Holds the progress lock. */
int vb_qp_change(struct vb_qp *qp, const struct ibv_qp_attr *attr, int mask);

/* Resets even one that the program may not. Holds the progress lock. */
void vb_qp_reset(struct vb_qp *qp);

/* The heart of vb_qp_query(). */
void vb_qp_attributes(struct vb_qp *qp, struct ibv_qp_attr *attr);

/* Moves to ERR, and flushes. A NULL `cause` keeps the one given. Holds its lock. */
void vb_qp_fail(struct vb_qp *qp, const char *cause);

/*
 * Fails it with a fatal error of its own, and raises IBV_EVENT_QP_FATAL if `raises`. Returns false
 * if it was in RESET or ERR, and is unchanged. Holds only the progress lock.
 */
bool vb_qp_break(struct vb_qp *qp, const char *cause, bool raises);

/* Flushes the receives of one in ERR, now or as soon as no peer is filling one. Holds its lock. */
void vb_qp_flush_receives(struct vb_qp *qp);

/* Brings its stats and its resource record up to date. Holds its lock. */
void vb_qp_show(struct vb_qp *qp);

/* offer.c */

/* Opens a new session to peers if it can offer one, and otherwise ends the last. Holds its lock. */
void vb_qp_publish(struct vb_qp *qp);

/* Has the queue pairs of a PD publish their terms anew. Holds the progress lock. */
void vb_qps_republish(uint32_t domain);

/* Ends the session, and waits up to `patience` for peers to leave. Holds no lock. */
void vb_qp_shut_out_peers(struct vb_qp *qp, uint64_t patience, const char *call);

/*
 * Closes or opens the direct routes of each queue pair whose port or observers now ask for that.
 * Holds the progress lock.
 */
void vb_qps_review_routes(void);
