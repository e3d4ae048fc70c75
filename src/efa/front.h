/* What the files of this front share. It translates the efadv calls into the core's options. */
#pragma once

#include <errno.h>

#include "efa/abi.h"
#include "qp/qp.h"

/* The bytes of a structure up to the end of one of its members. */
#define END_OF(type, member) (offsetof(type, member) + sizeof(((type *)NULL)->member))

static inline int as_status(int error)
{
    if (error)
        errno = error;
    return error;
}

/* Returns 0, or EOPNOTSUPP having said which setting `call` needs. */
static inline int check_device(const char *call)
{
    return vb_personality()->has_srd ? 0 : vb_refuse(EOPNOTSUPP, "%s needs --device efa", call);
}

/* As check_device(), and EINVAL unless the caller's structure has `least` bytes. */
static inline int check_call(const char *call, uint32_t size, size_t least)
{
    int error = check_device(call);

    if (error || size >= least)
        return error;
    return vb_refuse(EINVAL, "%s was refused: inlen is %u, and must be at least %zu", call, size,
                     least);
}

/* Inline WRITEs double the size of each entry. */
static inline uint32_t deepest_send_queue(bool has_inline_writes)
{
    return vb_personality()->limits.qp_wr >> has_inline_writes;
}
