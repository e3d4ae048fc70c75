#pragma once

#include <infiniband/verbs.h>

struct ibv_buf;

/* Returns 0, or EINVAL having explained why the range cannot be registered as part of it. */
int buffer_check(const struct ibv_buf *buffer, const struct ibv_pd *pd, const void *address,
                 size_t length, const char *call);
