/* What a server declares about itself. Its descriptor is one byte, 0 or 1. */
#include <stdlib.h>

#include "rpma/objects.h"

int rpma_peer_cfg_new(struct rpma_peer_cfg **pcfg_ptr)
{
    if (is_missing(pcfg_ptr))
        return RPMA_E_INVAL;

    struct rpma_peer_cfg *pcfg = attempt_new(calloc(1, sizeof(*pcfg)));

    if (!pcfg)
        return out_of_memory();
    *pcfg_ptr = pcfg;
    return 0;
}

int rpma_peer_cfg_delete(struct rpma_peer_cfg **pcfg_ptr)
{
    if (is_missing(pcfg_ptr))
        return RPMA_E_INVAL;
    free(*pcfg_ptr);
    *pcfg_ptr = NULL;
    return 0;
}

int rpma_peer_cfg_set_direct_write_to_pmem(struct rpma_peer_cfg *pcfg, bool supported)
{
    if (is_missing(pcfg))
        return RPMA_E_INVAL;
    pcfg->is_durable = supported;
    return 0;
}

int rpma_peer_cfg_get_direct_write_to_pmem(const struct rpma_peer_cfg *pcfg, bool *supported)
{
    if (is_missing(pcfg) || is_missing(supported))
        return RPMA_E_INVAL;
    *supported = pcfg->is_durable;
    return 0;
}

int rpma_peer_cfg_get_descriptor_size(const struct rpma_peer_cfg *pcfg, size_t *desc_size)
{
    if (is_missing(pcfg) || is_missing(desc_size))
        return RPMA_E_INVAL;
    *desc_size = sizeof(uint8_t);
    return 0;
}

int rpma_peer_cfg_get_descriptor(const struct rpma_peer_cfg *pcfg, void *desc)
{
    if (is_missing(pcfg) || is_missing(desc))
        return RPMA_E_INVAL;
    *(uint8_t *)desc = pcfg->is_durable;
    return 0;
}

int rpma_peer_cfg_from_descriptor(const void *desc, size_t desc_size,
                                  struct rpma_peer_cfg **pcfg_ptr)
{
    if (is_missing(desc) || is_missing(pcfg_ptr))
        return RPMA_E_INVAL;
    if (desc_size < sizeof(uint8_t))
        return refuse("the descriptor is empty");

    uint8_t is_durable = *(const uint8_t *)desc;

    if (is_durable > 1)
        return refuse("the descriptor is garbled: it holds %#x, and not 0 or 1", is_durable);

    int result = rpma_peer_cfg_new(pcfg_ptr);

    if (!result)
        (*pcfg_ptr)->is_durable = is_durable;
    return result;
}
