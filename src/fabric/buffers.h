/* A program's lists of buffers. */
#pragma once

#include "base/report.h"
#include "memory/relay.h"

/* Checks a list, and adds it to `buffers`. Returns 0, or FI_EINVAL after explaining. */
int vb_fi_buffers_add(struct vb_buffers *buffers, const struct iovec *iov, size_t count,
                      uint64_t *length, const char *call);

/* Copies out of a ring into `length` bytes of a list, from `offset` on. */
VB_INLINE void vb_fi_scatter(const struct vb_buffers *buffers, size_t offset, const void *from,
                             size_t length)
{
    if (vb_likely(buffers->count == 1 && length))
        vb_relay_out((char *)buffers->items[0].iov_base + offset, from, length);
    else
        vb_relay_scatter(buffers, offset, from, length);
}
