/*
 * The target's end of a channel. It never leaves a request waiting in the ring, so nothing that
 * its program does or omits can hold up the requests behind. Everything holds the domain's lock.
 */
#pragma once

#include <rdma/fi_rma.h>

#include "fabric/channel.h"
#include "fabric/limits.h"
#include "fabric/receive.h"

/* A write or a read, which goes on over several frames. */
struct vb_fi_access {
    struct vb_fi_frame frame;
    struct fi_rma_iov targets[VB_FI_TARGETS_MAX];
    uint64_t moved;
    enum vb_fi_fault fault;
};

struct vb_fi_responder {
    struct vb_fi_channel channel;
    uint64_t held;     /* of the budget, as far as the initiator has been told */
    uint64_t released; /* the part of `held` that has come free */
    fi_addr_t source;
    uint64_t av_changes; /* when that was looked up */

    struct vb_fi_message *arriving; /* its eager bytes have not all come */
    bool writing;                   /* nor have those of `access` */
    struct vb_fi_access access;

    struct vb_list pulls;
    struct vb_list replies; /* that wait for room */
    uint32_t reply_count;
    uint32_t overflow; /* replies in a row that found no room, and were left with the link */
    bool out_of_memory;
};

/* NULL without memory. */
struct vb_fi_channel *vb_fi_responder_new(void);

/*
 * For a part of a VB_FI_MORE or VB_FI_REST that is still in a far link's socket: reads it straight
 * into place, if it has one. Otherwise it will come again with its bytes.
 */
void vb_fi_responder_take(struct vb_fi_channel *channel, const struct vb_fi_frame *frame,
                          uint32_t length);

/* For a reply without a payload. */
void vb_fi_reply(struct vb_fi_responder *responder, struct vb_fi_frame frame);

void vb_fi_responder_give_credit(struct vb_fi_responder *responder);

/* Credit goes back in large steps, but at once to an initiator that may be waiting for it. */
VB_INLINE void vb_fi_responder_release(struct vb_fi_responder *responder, uint64_t cost)
{
    responder->released += cost;
    if (vb_unlikely(responder->released >= VB_FI_BUDGET / 32 ||
                    responder->held > VB_FI_BUDGET - 2 * VB_FI_EAGER_MAX))
        vb_fi_responder_give_credit(responder);
}

VB_INLINE fi_addr_t vb_fi_responder_source(struct vb_fi_responder *responder)
{
    const struct vb_fi_endpoint *endpoint = responder->channel.endpoint;

    if (!(endpoint->caps & FI_SOURCE))
        return FI_ADDR_NOTAVAIL;
    if (vb_unlikely(responder->av_changes != endpoint->av->changes)) {
        responder->av_changes = endpoint->av->changes;
        responder->source = vb_fi_av_find(endpoint->av, &responder->channel.peer);
    }
    return responder->source;
}
