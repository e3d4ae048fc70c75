/* Raw queue pairs: fetching the WQEs of a send queue, and following the queue pair's state. */
#pragma once

#include "raw/receives.h"
#include "raw/uar.h"

/* The words of a CQE that depend on how DEVX made the queue pair. */
struct vb_raw_habits {
    uint32_t user_index;
    /* The longest message and the longest response that are copied into their CQEs. */
    uint8_t receive_scatter;
    uint8_t response_scatter;
};

/* How DEVX wants one. The send queue follows the receive queue in `entries`. */
struct vb_raw_qp_plan {
    struct vb_raw_habits habits;
    bool has_rings; /* a DCT has none, nor a record or a UAR */
    uint32_t block_count;
    struct vb_raw_rq_shape rq; /* if the queue pair has one */
    struct vb_area_place entries;
    struct vb_area_place record;
    uint32_t uar;
};

/* Under the progress lock. */
struct vb_raw_qp {
    struct vb_qp *qp;
    struct vb_raw_habits habits;
    struct vb_area blocks; /* of the send queue */
    uint32_t block_count;
    uint16_t fetched; /* in blocks. That of a WQE's first is its wr_id. */
    bool is_used;     /* so wr_ids are those indices, and not what ibv_post_send was given */
    uint32_t base;    /* how many requests the send queue had had at the last reset */
    struct vb_area record;
    struct vb_uar *uar;
    uint32_t index; /* among the UAR's */
    struct vb_node to_retry;
    struct vb_raw_rq rq; /* its `qp` is NULL if there is none */
};

/* Makes a queue pair raw, unless it is. With no plan it is as the provider would have made it. */
int vb_raw_qp_open(struct vb_qp *qp, const struct vb_raw_qp_plan *plan, struct vb_raw_qp **raw);

/* Those of a queue pair that the verbs made. */
struct vb_raw_habits vb_raw_habits_of(const struct vb_qp *qp);

/* Posts a batch of what the record counts. Returns whether there was any. */
bool vb_raw_qp_fetch(struct vb_raw_qp *raw);

/* Copies `size` bytes of the send queue from the start of a block on, round its end. */
void vb_raw_qp_read(const struct vb_raw_qp *raw, uint16_t block, void *to, size_t size);

/* Members of struct vb_raw_ops. */
void vb_raw_qp_catch_up(struct vb_qp *qp);
void vb_raw_qp_follow_state(struct vb_qp *qp);
void vb_raw_qp_close(struct vb_qp *qp);
