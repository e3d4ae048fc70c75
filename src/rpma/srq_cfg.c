/* The settings of a shared receive queue. */
#include <stdlib.h>

#include "rpma/objects.h"

const struct rpma_srq_cfg vb_rpma_default_srq_cfg = {.rq_size = 100, .rcq_size = 100};

int rpma_srq_cfg_new(struct rpma_srq_cfg **cfg_ptr)
{
    if (is_missing(cfg_ptr))
        return RPMA_E_INVAL;

    struct rpma_srq_cfg *cfg = attempt_new(malloc(sizeof(*cfg)));

    if (!cfg)
        return out_of_memory();
    *cfg = vb_rpma_default_srq_cfg;
    *cfg_ptr = cfg;
    return 0;
}

int rpma_srq_cfg_delete(struct rpma_srq_cfg **cfg_ptr)
{
    if (is_missing(cfg_ptr))
        return RPMA_E_INVAL;
    free(*cfg_ptr);
    *cfg_ptr = NULL;
    return 0;
}

int rpma_srq_cfg_set_rq_size(struct rpma_srq_cfg *cfg, uint32_t rq_size)
{
    if (is_missing(cfg))
        return RPMA_E_INVAL;
    cfg->rq_size = rq_size;
    return 0;
}

int rpma_srq_cfg_get_rq_size(const struct rpma_srq_cfg *cfg, uint32_t *rq_size)
{
    if (is_missing(cfg) || is_missing(rq_size))
        return RPMA_E_INVAL;
    *rq_size = cfg->rq_size;
    return 0;
}

int rpma_srq_cfg_set_rcq_size(struct rpma_srq_cfg *cfg, uint32_t rcq_size)
{
    if (is_missing(cfg))
        return RPMA_E_INVAL;
    cfg->rcq_size = rcq_size;
    return 0;
}

int rpma_srq_cfg_get_rcq_size(const struct rpma_srq_cfg *cfg, uint32_t *rcq_size)
{
    if (is_missing(cfg) || is_missing(rcq_size))
        return RPMA_E_INVAL;
    *rcq_size = cfg->rcq_size;
    return 0;
}
