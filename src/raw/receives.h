/*
 * Raw receive queues, of a queue pair or shared.
 *
 * A post only changes the doorbell record, which wakes nothing. So their WQEs are fetched into the
 * ordinary queue after each completion, and whenever a message finds that empty. While a message
 * waits for a receive, or one would be flushed, the record is polled.
 */
#pragma once

#include "qp/qp.h"
#include "raw/area.h"

struct vb_raw_rq_shape {
    uint8_t log_count;
    uint8_t log_stride;
    bool has_links; /* each WQE starts with a segment that can name the next */
    bool is_linked; /* and does; otherwise it is a ring */
};

/* The counts are under the lock of its queue pair or SRQ. */
struct vb_raw_rq {
    struct vb_receive_source source;
    struct vb_raw_rq_shape shape;
    struct vb_area entries;
    const struct vb_area *record;
    uint16_t fetched;
    uint16_t next;       /* what the next WQE's completion will call it, and its wr_id */
    atomic_bool is_used; /* so wr_ids are those indices, and not what ibv_post_recv was given */
    bool is_starving;    /* so the engine has been asked to watch it */
    struct vb_qp *qp;    /* or NULL */
    struct vb_srq *srq;  /* or NULL */
    struct vb_node to_refill;
    struct vb_node starving;
};

struct vb_raw_srq {
    struct vb_raw_rq rq;
    struct vb_area record;
    struct vb_node node;
};

/* How DEVX wants one. */
struct vb_raw_srq_plan {
    struct vb_raw_rq_shape shape;
    struct vb_area_place entries;
    struct vb_area_place record;
};

/* Makes an SRQ raw, unless it is. With no plan it is as the verbs' provider would have made it. */
int vb_raw_srq_open(struct vb_srq *srq, const struct vb_raw_srq_plan *plan,
                    struct vb_raw_srq **raw);
void vb_raw_srq_close(struct vb_srq *srq);

/* The raw SRQ of a context that has the number, or NULL. Holds no lock. */
struct ibv_srq *vb_raw_srq_find(struct ibv_context *context, uint32_t number);

/* Makes a raw queue, whose members are set, the source of its queue pair's. Holds that one's lock.
 */
void vb_raw_rq_attach(struct vb_raw_rq *rq);

/* Fetches what it can, and resumes the messages that wait. Holds only the progress lock. */
void vb_raw_rq_refill(struct vb_raw_rq *rq);

/* Reads the list of a WQE. Gives its length. */
uint32_t vb_raw_rq_read(const struct vb_raw_rq *rq, uint16_t index,
                        struct ibv_sge sges[VB_MAX_SGE]);

/* The one that a queue pair takes its receives from, or NULL. */
static inline struct vb_raw_rq *vb_raw_rq_of(const struct vb_qp *qp)
{
    const struct vb_srq *srq = qp->receiver.responder.executor.srq;
    struct vb_receive_source *source = srq ? srq->receives.source : qp->lane.receives.source;

    return source ? vb_container_of(source, struct vb_raw_rq, source) : NULL;
}
