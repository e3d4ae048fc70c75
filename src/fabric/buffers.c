#include "fabric/buffers.h"

#include <rdma/fi_errno.h>

#include "fabric/limits.h"

int vb_fi_buffers_add(struct vb_buffers *buffers, const struct iovec *iov, size_t count,
                      uint64_t *length, const char *call)
{
    if (count > VB_FI_IOV_MAX)
        return vb_refuse(FI_EINVAL, "%s of %zu buffers was refused: the limit is %d", call, count,
                         VB_FI_IOV_MAX);
    if (count && !iov)
        return vb_refuse(FI_EINVAL, "%s was refused: its list of buffers is NULL", call);
    *length = 0;
    for (size_t i = 0; i < count; i++) {
        if ((iov[i].iov_len && !iov[i].iov_base) ||
            __builtin_add_overflow(*length, iov[i].iov_len, length))
            return vb_refuse(FI_EINVAL, "%s was refused: buffer %zu has %zu bytes at %p", call, i,
                             iov[i].iov_len, iov[i].iov_base);
        buffers->items[buffers->count++] = iov[i];
    }
    return 0;
}
