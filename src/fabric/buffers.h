/* A program's lists of buffers. */
#pragma once

#include "base/report.h"
#include "memory/copy.h"

/* Checks a list, and adds it to `buffers`. Returns 0, or FI_EINVAL after explaining. */
int vb_fi_buffers_add(struct vb_buffers *buffers, const struct iovec *iov, size_t count,
                      uint64_t *length, const char *call);
