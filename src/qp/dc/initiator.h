/* The insides of a DCI. Everything here holds its lock. */
#pragma once

#include "qp/dc/dc.h"

/* Its queue has copies of the DCI's requests, whose lists and inline data stay where they are. */
struct vb_dc_channel {
    struct vb_cursor cursor; /* for the direct routes to move, since a target shares none */
    struct vb_qp qp;         /* in SQE from a failure until the DCI has completed it */
    uint16_t stream;         /* of the requests in flight */
    bool is_connected;
    uint8_t attempt; /* in which it last connected */
};

struct vb_dci {
    uint32_t channel_count;
    uint32_t failure_limit;
    uint32_t failed_count;
    uint16_t failed[1 << VB_MAX_LOG_FAILED_STREAMS];
    struct vb_dc_channel channels[]; /* and then their queues */
};

static inline struct vb_dc_channel *vb_dc_channel_of(struct vb_qp *qp)
{
    return vb_container_of(qp, struct vb_dc_channel, qp);
}

/* Says what became of a request, or of the one that it is a copy of. */
static inline void vb_dci_note(struct vb_qp *dci, const struct vb_request *request,
                               enum ibv_wc_status status)
{
    struct vb_dc_request *original = &vb_request_at(&dci->sq, request->dc.index)->dc;

    original->status = (uint8_t)status;
    original->is_done = true;
}

void vb_dc_channel_disconnect(struct vb_dc_channel *channel);

/* Flushes what a failed channel holds of a stream, and lets it go on with the rest. */
void vb_dc_channel_recover(struct vb_dc_channel *channel, uint16_t stream);
