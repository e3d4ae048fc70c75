/* What the files of this front share. It translates the direct verbs into the core's options. */
#pragma once

#include <errno.h>
#include <infiniband/mlx5dv.h>

#include "qp/types/dc/dc.h"

/* Returns 0, or EOPNOTSUPP having said which setting `call` needs. */
static inline int check_device(const char *call)
{
    return vb_personality()->has_direct_verbs
               ? 0
               : vb_refuse(EOPNOTSUPP, "%s needs --device mlx5", call);
}

/* As check_device(), for a call that programs make to learn whose device they have. */
static inline int probe_device(const char *call)
{
    return vb_personality()->has_direct_verbs
               ? 0
               : vb_refuse_probe(EOPNOTSUPP, "%s needs --device mlx5", call);
}

/* As vb_unless_injected_on(), for a call that only this device has. */
#define make_on(context, call, work)                                                               \
    (check_device(call) ?: vb_unless_injected_on(context, call, work))

static inline int as_status(int error)
{
    if (error)
        errno = error;
    return error;
}

static inline const struct vb_front *verbs_front(struct ibv_context *context)
{
    return vb_context_of(context)->front;
}
