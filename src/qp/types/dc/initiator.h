/* The insides of a DCI. Everything here holds its lock. */
#pragma once

#include "qp/types/dc/dc.h"

/* Its queue has copies of the DCI's WQEs, whose lists and inline data stay where they are. */
struct vb_dc_connection {
    struct vb_cursor cursor; /* for the direct routes to move, since a target shares none */
    struct vb_sender sender; /* halted from a failure until the DCI has completed that */
    uint16_t stream;         /* of the requests in flight */
    bool has_responder;
    uint8_t attempt; /* in which it last asked for that */
};

/* In place of the status of a request that is not done yet. */
#define VB_DC_PENDING UINT8_MAX

struct vb_dci {
    uint32_t connection_count;
    uint32_t failure_limit;
    uint32_t failed_count;
    uint16_t failed[1 << VB_MAX_LOG_FAILED_STREAMS];
    uint8_t *statuses;                     /* by slot of the DCI's send queue */
    struct vb_dc_connection connections[]; /* and then their queues, and the statuses */
};

static inline struct vb_dci *vb_dci_of(const struct vb_qpc *qpc)
{
    return vb_qp_with(qpc)->part;
}

static inline struct vb_dc_connection *vb_dc_connection_of(struct vb_requester *requester)
{
    return vb_container_of(requester, struct vb_dc_connection, sender.requester);
}

/* Where the status of a request is kept, or that of the one which it is a copy of. */
static inline uint8_t *vb_dci_status(const struct vb_qpc *qpc, const struct vb_wqe *wqe)
{
    return &vb_dci_of(qpc)->statuses[wqe->index & (vb_qp_sq(vb_qp_with(qpc))->depth - 1)];
}

/* Members of the type's table, which are given a connection's requester. */
enum vb_step vb_dc_aim(struct vb_sender *sender, const struct vb_wqe *wqe, bool has_progress_lock);
void vb_dc_connect(struct vb_requester *requester);
void vb_dc_count_overlap(struct vb_requester *requester);
void vb_dc_complete(struct vb_requester *requester, enum ibv_wc_status status);
void vb_dc_halt(struct vb_requester *requester, const char *cause);
void vb_dc_reroute(struct vb_requester *requester);

void vb_dc_disconnect(struct vb_dc_connection *connection);

/* Flushes what a halted connection holds of a stream, and lets it go on with the rest. */
void vb_dc_recover(struct vb_dc_connection *connection, uint16_t stream);
