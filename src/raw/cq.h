/* Raw completion queues. Everything holds the progress lock unless it says otherwise. */
#pragma once

#include <infiniband/mlx5dv.h>

#include "queue/cq.h"
#include "raw/area.h"
#include "raw/uar.h"

#define VB_CQES_PER_TURN 32

enum vb_compression {
    VB_UNCOMPRESSED,
    VB_COMPRESSED,          /* a title that counts its burst, and arrays of mini CQEs */
    VB_COMPRESSED_ENHANCED, /* an ordinary CQE, and blocks of mini CQEs that count themselves */
};

struct vb_raw_cq_shape {
    uint8_t log_count;
    bool is_wide;      /* its entries have 128 bytes, and the CQE is the second half */
    bool is_collapsed; /* every CQE goes to the first entry */
    bool has_stride_indices;
    enum vb_compression compression;
};

/* How DEVX wants one. */
struct vb_raw_cq_plan {
    struct vb_raw_cq_shape shape;
    struct vb_area_place entries;
    struct vb_area_place record;
    uint32_t uar;
};

/* What the verbs would give for a CQE. */
struct vb_raw_wc {
    struct ibv_wc wc;
    uint64_t timestamp;
};

struct vb_raw_cq {
    struct vb_cq *cq;
    struct vb_raw_cq_shape shape;
    struct vb_area entries;
    struct vb_area record;
    struct vb_uar *uar;
    struct vb_node in_uar;
    uint32_t number;
    uint32_t produced;
    uint32_t consumed;  /* as the record said when it was last read */
    uint32_t solicited; /* `produced`, after the last CQE that was solicited or failed */
    uint32_t arming;    /* bits of VB_ARMED */
    uint8_t sequence;   /* of the last doorbell that armed it */
    bool is_answered;   /* that one is, so another with its sequence number does nothing */
    bool is_overrun;    /* itself; what the ordinary CQ held when that overran is still written */
    /* For a program that goes on polling by the verbs. NULL for a CQ of DEVX. */
    struct vb_raw_wc *wcs;
    uint32_t polled;
};

/* A wide entry. A narrow one is its second half. */
struct vb_raw_cqe {
    char scattered[sizeof(struct mlx5_cqe64)];
    struct mlx5_cqe64 cqe;
};

/* Makes a CQ raw, unless it is. With no plan it is as the provider would have it. Holds no lock. */
int vb_raw_cq_open(struct vb_cq *cq, const struct vb_raw_cq_plan *plan, struct vb_raw_cq **raw);

/* Holds no lock. */
void vb_raw_cq_close(struct vb_cq *cq);

/* The raw CQ of a context that has the number, or NULL. Holds no lock. */
struct ibv_cq *vb_raw_cq_find(struct ibv_context *context, uint32_t number);

/* Writes the CQEs of a batch of completions. Gives how many there were. */
uint32_t vb_raw_cq_deliver(struct vb_raw_cq *raw);

/* Acts on the arming in its record, if there is a new one. */
void vb_raw_cq_read_arming(struct vb_raw_cq *raw);

/* As ibv_poll_cq. Holds no lock. */
int vb_raw_cq_poll(struct vb_raw_cq *raw, int room, struct ibv_wc *wcs, uint64_t *timestamp);

/* As ibv_req_notify_cq. Holds no lock. */
void vb_raw_cq_arm(struct vb_raw_cq *raw, bool solicited_only);

/* cqe.c */

/* Fills in all of a CQE but its owner. */
void vb_cqe_encode(const struct vb_raw_cq *raw, const struct vb_completion *completion,
                   struct vb_raw_cqe *entry);

/* compression.c */

/* Writes them from `produced` on, compressed where the CQ wants that. There is room. */
void vb_cqes_write(const struct vb_raw_cq *raw, struct vb_raw_cqe *entries, uint32_t count);
