/* Shared receive queues. */
#include <stdlib.h>

#include "rpma/objects.h"

static int destroy(struct rpma_srq *srq)
{
    int status = srq->srq ? attempt_release(ibv_destroy_srq(srq->srq)) : 0;
    int result = status ? provider_failed("ibv_destroy_srq", status) : 0;

    result = first_failure(result, vb_rpma_cq_close(&srq->rcq));
    free(srq);
    return result;
}

static int open_queues(struct rpma_srq *srq, struct ibv_pd *pd, const struct rpma_srq_cfg *cfg)
{
    struct ibv_srq_init_attr attributes = {.attr = {.max_wr = cfg->rq_size, .max_sge = 1}};

    srq->srq = attempt_new(ibv_create_srq(pd, &attributes));
    if (!srq->srq)
        return fail(RPMA_E_PROVIDER, "ibv_create_srq of %u receives failed: %m", cfg->rq_size);
    return cfg->rcq_size ? vb_rpma_cq_open(&srq->rcq, pd->context, cfg->rcq_size, NULL) : 0;
}

int rpma_srq_new(struct rpma_peer *peer, struct rpma_srq_cfg *cfg, struct rpma_srq **srq_ptr)
{
    if (is_missing(peer) || is_missing(srq_ptr))
        return RPMA_E_INVAL;

    struct rpma_srq *srq = attempt_new(calloc(1, sizeof(*srq)));

    if (!srq)
        return out_of_memory();

    int result = open_queues(srq, peer->pd, cfg ? cfg : &vb_rpma_default_srq_cfg);

    if (result)
        destroy(srq);
    else
        *srq_ptr = srq;
    return result;
}

int rpma_srq_delete(struct rpma_srq **srq_ptr)
{
    if (is_missing(srq_ptr))
        return RPMA_E_INVAL;

    struct rpma_srq *srq = *srq_ptr;

    *srq_ptr = NULL;
    return srq ? destroy(srq) : 0;
}

int rpma_srq_get_rcq(const struct rpma_srq *srq, struct rpma_cq **rcq_ptr)
{
    if (is_missing(srq) || is_missing(rcq_ptr))
        return RPMA_E_INVAL;
    *rcq_ptr = srq->rcq.cq ? (struct rpma_cq *)&srq->rcq : NULL;
    return 0;
}
