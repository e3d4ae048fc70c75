/* A program's lists of buffers. */
#pragma once

#include "base/report.h"
#include "memory/copy.h"

/* Checks a list, and adds it to `buffers`. Returns 0, or FI_EINVAL after explaining. */
int vb_fi_buffers_add(struct vb_buffers *buffers, const struct iovec *iov, size_t count,
                      uint64_t *length, const char *call);

VB_INLINE void vb_fi_copy(void *to, const void *from, size_t length)
{
    if (length <= 32)
        vb_copy_small(to, from, length);
    else
        memcpy(to, from, length);
}

/* Unlike vb_gather() and vb_scatter(), these store in no particular order. */
VB_INLINE void vb_fi_gather(void *to, const struct vb_buffers *buffers, size_t offset,
                            size_t length)
{
    if (vb_likely(buffers->count == 1 && length))
        vb_fi_copy(to, (const char *)buffers->items[0].iov_base + offset, length);
    else
        vb_gather(to, buffers, offset, length);
}

VB_INLINE void vb_fi_scatter(const struct vb_buffers *buffers, size_t offset, const void *from,
                             size_t length)
{
    if (vb_likely(buffers->count == 1 && length))
        vb_fi_copy((char *)buffers->items[0].iov_base + offset, from, length);
    else
        vb_scatter(buffers, offset, from, length);
}
