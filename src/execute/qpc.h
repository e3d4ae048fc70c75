/*
 * The queue pair context (QPC): what a queue pair's requesters and responders know of it.
 *
 * Its lock guards them all. That is taken after the progress lock, and a queue pair is destroyed
 * only under that, so whoever holds the progress lock may keep a pointer to one.
 */
#pragma once

#include "adapter/port.h"
#include "queue/srq.h"

struct vb_qpc;

/* What execution asks of a queue pair's type. The lock is held. */
struct vb_qpc_ops {
    void (*raise)(struct vb_qpc *qpc, enum ibv_event_type type);
    /* Moves it to ERR. NULL for a type that outlives the requests which it refuses. */
    void (*fail)(struct vb_qpc *qpc, const char *cause);
    /* NULL unless each request names an SRQ. On failure `why` gets a clause. */
    struct vb_srq *(*find_srq)(struct vb_qpc *qpc, uint32_t number, char why[VB_SENTENCE_MAX]);
};

struct vb_qpc {
    struct vb_lock lock;
    enum ibv_qp_state state;
    uint32_t number;
    uint32_t domain;
    const struct vb_port *port;
    const struct vb_gid *gid; /* that its own address vector sends from, or NULL */
    const struct vb_qpc_ops *ops;
    struct vb_stats *stats;
    struct ibv_qp_attr attr;

    struct {
        bool is_explained;
        bool was_asked_for; /* by the program, so it is no failure */
        char cause[128];    /* completes "flushed, since" */
    } flush;

    struct vb_draws draws;
};

static inline bool vb_qpc_responds(const struct vb_qpc *qpc)
{
    return qpc->state >= IBV_QPS_RTR && qpc->state != IBV_QPS_ERR;
}

/* Whether nothing reaches or leaves it, since its port is down or its GID is gone. */
VB_INLINE bool vb_qpc_is_offline(const struct vb_qpc *qpc)
{
    return vb_port_is_down(qpc->port) || vb_gid_is_withdrawn(qpc->gid);
}

/* Says which of the two it is. */
void vb_qpc_describe_outage(const struct vb_qpc *qpc, char why[VB_SENTENCE_MAX]);

/* Explains a failure of the queue pair's, and keeps that as its last error. */
#define vb_qpc_explain(qpc, format, ...)                                                           \
    (vb_stats_say((qpc)->stats->error, format, __VA_ARGS__),                                       \
     vb_explain("QP %#x: " format, (qpc)->number, __VA_ARGS__))

/* Says why work requests are going to be flushed. */
void vb_qpc_note_cause(struct vb_qpc *qpc, const char *cause);

/* For each work request that is flushed. Only the first is explained. */
void vb_qpc_explain_flush(struct vb_qpc *qpc, uint64_t wr_id);
