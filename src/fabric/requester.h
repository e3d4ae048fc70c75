/* The initiator's end of a channel. */
#pragma once

#include "fabric/channel.h"
#include "fabric/direct.h"
#include "fabric/operation.h"

struct vb_fi_requester {
    struct vb_fi_channel channel; /* `awaited` counts the operations */
    uint64_t charged;             /* of the budget */
    struct vb_list queue;         /* operations with something left to send unasked, in order */
    struct vb_list pulled;
    uint32_t queued;
    uint32_t accesses; /* operations on memory */
    uint32_t reads;    /* that have started */
    struct vb_table operations;
    struct vb_fi_grants grants;
};

/* NULL without memory. */
struct vb_fi_channel *vb_fi_requester_new(void);

/* Checks and starts an operation, of which it makes its own copy. Holds no lock. */
int vb_fi_transmit(struct vb_fi_endpoint *endpoint, fi_addr_t destination,
                   struct vb_fi_operation *operation, const char *call);

/* The rest hold the domain's lock. This gives NULL unless the endpoint has a channel there. */
VB_INLINE struct vb_fi_requester *vb_fi_requester_for(const struct vb_fi_endpoint *endpoint,
                                                      fi_addr_t destination)
{
    return destination < endpoint->destination_count ? endpoint->destinations[destination] : NULL;
}

/* Past a quarter of the budget, longer messages leave their bytes with the sender. */
VB_INLINE bool vb_fi_is_sparing(const struct vb_fi_requester *requester)
{
    return requester->charged > VB_FI_BUDGET / 4;
}

/* The requester, if a frame with a short message may go straight into its ring. */
VB_INLINE struct vb_fi_requester *vb_fi_requester_if_clear(const struct vb_fi_endpoint *endpoint,
                                                           fi_addr_t destination)
{
    struct vb_fi_requester *requester = vb_fi_requester_for(endpoint, destination);

    if (!requester || !requester->channel.in.ring || requester->queued || requester->reads ||
        vb_fi_is_sparing(requester) || vb_load_relaxed(&requester->channel.rings->hindrances) ||
        !vb_is_alive(requester->channel.remote->guards.presence))
        return NULL;
    return requester;
}
