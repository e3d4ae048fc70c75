/* What makes a queue pair one type and not another. types/ has one of these for each. */
#pragma once

#include "qp/sender.h"
#include "qp/transitions.h"

struct vb_qp;

struct vb_qp_type {
    struct vb_transport_ops transport;
    enum ibv_qp_type verbs_type;
    uint32_t create_flags; /* that it allows */
    bool has_send_queue;
    bool has_receives; /* of its own, or from the SRQ that it is created with */
    bool needs_srq;
    bool goes_direct;       /* as a requester */
    bool goes_by_roce;      /* as a connection, to a host that --peers lists */
    bool shares_receives;   /* with a peer that goes direct */
    bool sends_behind_acks; /* so its SENDs keep to the wire, where they cannot overtake one */
    struct vb_rules rules;
    const struct vb_qp_type *for_tags; /* what it is on a tag-matching SRQ, or NULL */

    /* Any of the operations below may be NULL. */

    /* Makes what goes in `part`, which is freed with free(). Holds no lock. */
    int (*prepare)(struct vb_qp *qp, const struct vb_qp_options *options);

    /* It has just entered a state, or stayed in one. Holds its lock, and but for ERR the progress
     * lock. */
    void (*enter)(struct vb_qp *qp, enum ibv_qp_state from);

    /* Completes the terms that peers may read. Returns false if there are none now. Holds its lock.
     */
    bool (*offer)(const struct vb_qp *qp, enum vb_closure closure, struct vb_terms *terms);

    /* Gives NULL, or a clause that says why a request cannot be posted. `built` is by ibv_wr_*. */
    const char *(*check_request)(const struct vb_qp *qp, const struct ibv_send_wr *wr, bool built);

    /* Adds to a WQE what only this type's requests have. */
    void (*read_request)(struct vb_wqe *wqe, const struct ibv_send_wr *wr);

    /* Turns a sender to where a request is going. Holds its lock. */
    enum vb_step (*aim)(struct vb_sender *sender, const struct vb_wqe *wqe, bool has_progress_lock);

    /* For a type whose queue pair is somewhere else: these replace the calls. They hold no lock. */
    int (*create)(struct ibv_context *context, const struct ibv_qp_init_attr_ex *attr,
                  struct vb_qp **qp);
    int (*modify)(struct vb_qp *qp, const struct ibv_qp_attr *attr, int mask);
    void (*query)(struct vb_qp *qp, struct ibv_qp_attr *attr);
    void (*close)(struct vb_qp *qp);
};

/* The usual members of struct vb_qpc_ops. */
void vb_qp_raise_event(struct vb_qpc *qpc, enum ibv_event_type type);
void vb_qp_enter_error(struct vb_qpc *qpc, const char *cause);

/* As `check_request`, for what an adapter with plain requests refuses of any type. */
const char *vb_check_plain_request(const struct vb_qp *qp, const struct ibv_send_wr *wr);

/* The `offer` of a type that has one peer, who may fill its receives. */
bool vb_qp_offer_queues(const struct vb_qp *qp, enum vb_closure closure, struct vb_terms *terms);
