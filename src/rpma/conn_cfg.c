/* The settings of a connection. */
#include <stdlib.h>

#include "rpma/objects.h"

const struct rpma_conn_cfg vb_rpma_default_conn_cfg = {
    .timeout_ms = RPMA_DEFAULT_TIMEOUT_MS,
    .cq_size = 10,
    .sq_size = 10,
    .rq_size = 10,
};

int rpma_conn_cfg_new(struct rpma_conn_cfg **cfg_ptr)
{
    if (is_missing(cfg_ptr))
        return RPMA_E_INVAL;

    struct rpma_conn_cfg *cfg = attempt_new(malloc(sizeof(*cfg)));

    if (!cfg)
        return out_of_memory();
    *cfg = vb_rpma_default_conn_cfg;
    *cfg_ptr = cfg;
    return 0;
}

int rpma_conn_cfg_delete(struct rpma_conn_cfg **cfg_ptr)
{
    if (is_missing(cfg_ptr))
        return RPMA_E_INVAL;
    free(*cfg_ptr);
    *cfg_ptr = NULL;
    return 0;
}

int rpma_conn_cfg_set_timeout(struct rpma_conn_cfg *cfg, int timeout_ms)
{
    if (is_missing(cfg))
        return RPMA_E_INVAL;
    if (timeout_ms < 0)
        return refuse("the timeout is negative: %d ms", timeout_ms);
    cfg->timeout_ms = timeout_ms;
    return 0;
}

int rpma_conn_cfg_get_timeout(const struct rpma_conn_cfg *cfg, int *timeout_ms)
{
    if (is_missing(cfg) || is_missing(timeout_ms))
        return RPMA_E_INVAL;
    *timeout_ms = cfg->timeout_ms;
    return 0;
}

int rpma_conn_cfg_set_cq_size(struct rpma_conn_cfg *cfg, uint32_t cq_size)
{
    if (is_missing(cfg))
        return RPMA_E_INVAL;
    cfg->cq_size = cq_size;
    return 0;
}

int rpma_conn_cfg_get_cq_size(const struct rpma_conn_cfg *cfg, uint32_t *cq_size)
{
    if (is_missing(cfg) || is_missing(cq_size))
        return RPMA_E_INVAL;
    *cq_size = cfg->cq_size;
    return 0;
}

int rpma_conn_cfg_set_rcq_size(struct rpma_conn_cfg *cfg, uint32_t rcq_size)
{
    if (is_missing(cfg))
        return RPMA_E_INVAL;
    cfg->rcq_size = rcq_size;
    return 0;
}

int rpma_conn_cfg_get_rcq_size(const struct rpma_conn_cfg *cfg, uint32_t *rcq_size)
{
    if (is_missing(cfg) || is_missing(rcq_size))
        return RPMA_E_INVAL;
    *rcq_size = cfg->rcq_size;
    return 0;
}

int rpma_conn_cfg_set_sq_size(struct rpma_conn_cfg *cfg, uint32_t sq_size)
{
    if (is_missing(cfg))
        return RPMA_E_INVAL;
    cfg->sq_size = sq_size;
    return 0;
}

int rpma_conn_cfg_get_sq_size(const struct rpma_conn_cfg *cfg, uint32_t *sq_size)
{
    if (is_missing(cfg) || is_missing(sq_size))
        return RPMA_E_INVAL;
    *sq_size = cfg->sq_size;
    return 0;
}

int rpma_conn_cfg_set_rq_size(struct rpma_conn_cfg *cfg, uint32_t rq_size)
{
    if (is_missing(cfg))
        return RPMA_E_INVAL;
    cfg->rq_size = rq_size;
    return 0;
}

int rpma_conn_cfg_get_rq_size(const struct rpma_conn_cfg *cfg, uint32_t *rq_size)
{
    if (is_missing(cfg) || is_missing(rq_size))
        return RPMA_E_INVAL;
    *rq_size = cfg->rq_size;
    return 0;
}

int rpma_conn_cfg_set_compl_channel(struct rpma_conn_cfg *cfg, bool shared)
{
    if (is_missing(cfg))
        return RPMA_E_INVAL;
    cfg->shares_channel = shared;
    return 0;
}

int rpma_conn_cfg_get_compl_channel(const struct rpma_conn_cfg *cfg, bool *shared)
{
    if (is_missing(cfg) || is_missing(shared))
        return RPMA_E_INVAL;
    *shared = cfg->shares_channel;
    return 0;
}

int rpma_conn_cfg_set_srq(struct rpma_conn_cfg *cfg, struct rpma_srq *srq)
{
    if (is_missing(cfg))
        return RPMA_E_INVAL;
    cfg->srq = srq;
    return 0;
}

int rpma_conn_cfg_get_srq(const struct rpma_conn_cfg *cfg, struct rpma_srq **srq_ptr)
{
    if (is_missing(cfg) || is_missing(srq_ptr))
        return RPMA_E_INVAL;
    *srq_ptr = cfg->srq;
    return 0;
}
