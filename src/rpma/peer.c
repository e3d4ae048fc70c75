/* A protection domain, and what its device can do. */
#include <stdlib.h>

#include "rpma/objects.h"

static bool has_all(uint64_t bits, uint64_t wanted)
{
    return (bits & wanted) == wanted;
}

static int query(struct ibv_context *context, struct rpma_peer *peer)
{
    struct ibv_device_attr_ex device = {0};
    int status = attempt(ibv_query_device_ex(context, NULL, &device));

    if (status)
        return provider_failed("ibv_query_device_ex", status);
    peer->pages_on_demand = has_all(device.odp_caps.general_caps, IBV_ODP_SUPPORT) &&
                            has_all(device.odp_caps.per_transport_caps.rc_odp_caps,
                                    IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_WRITE);
    if (has_all(device.device_cap_flags_ex, CAN_FLUSH_GLOBAL | CAN_FLUSH_PERSISTENT))
        peer->natives |= NATIVE_FLUSH;
    if (has_all(device.device_cap_flags_ex, CAN_WRITE_ATOMICALLY))
        peer->natives |= NATIVE_ATOMIC_WRITE;
    return 0;
}

int rpma_utils_ibv_context_is_odp_capable(struct ibv_context *ibv_ctx, int *is_odp_capable)
{
    struct rpma_peer peer = {0};

    if (is_missing(ibv_ctx) || is_missing(is_odp_capable))
        return RPMA_E_INVAL;

    int result = query(ibv_ctx, &peer);

    if (!result)
        *is_odp_capable = peer.pages_on_demand;
    return result;
}

static int allocate_domain(struct ibv_context *context, struct rpma_peer *peer)
{
    errno = 0;
    peer->pd = attempt_new(ibv_alloc_pd(context));
    if (peer->pd)
        return 0;
    if (errno == 0)
        return fail(RPMA_E_UNKNOWN, "ibv_alloc_pd failed, and gave no reason");
    return errno == ENOMEM ? out_of_memory() : provider_failed("ibv_alloc_pd", -1);
}

int rpma_peer_new(struct ibv_context *ibv_ctx, struct rpma_peer **peer_ptr)
{
    if (is_missing(ibv_ctx) || is_missing(peer_ptr))
        return RPMA_E_INVAL;

    struct rpma_peer *peer = attempt_new(calloc(1, sizeof(*peer)));
    int result = peer ? query(ibv_ctx, peer) : out_of_memory();

    if (!result)
        result = allocate_domain(ibv_ctx, peer);
    if (result)
        free(peer);
    else
        *peer_ptr = peer;
    return result;
}

int rpma_peer_delete(struct rpma_peer **peer_ptr)
{
    if (is_missing(peer_ptr))
        return RPMA_E_INVAL;
    if (!*peer_ptr)
        return 0;

    int status = attempt(ibv_dealloc_pd((*peer_ptr)->pd));

    if (status)
        return provider_failed("ibv_dealloc_pd", status);
    free(*peer_ptr);
    *peer_ptr = NULL;
    return 0;
}
