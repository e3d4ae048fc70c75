#include "memory/copy.h"

void vb_buffers_slice(const struct vb_buffers *buffers, size_t offset, size_t length,
                      struct vb_buffers *slice)
{
    slice->count = 0;
    for (uint32_t i = 0; i < buffers->count && length; i++) {
        const struct iovec *item = &buffers->items[i];

        if (offset >= item->iov_len) {
            offset -= item->iov_len;
            continue;
        }

        size_t taken = VB_MIN(length, item->iov_len - offset);

        slice->items[slice->count++] =
            (struct iovec){item->iov_base ? (char *)item->iov_base + offset : NULL, taken};
        length -= taken;
        offset = 0;
    }
}

void vb_gather(void *to, const struct vb_buffers *buffers, size_t offset, size_t length)
{
    struct vb_buffers slice;

    vb_buffers_slice(buffers, offset, length, &slice);
    for (const struct iovec *item = slice.items; item < slice.items + slice.count; item++) {
        if (item->iov_base)
            vb_copy_in_order(to, item->iov_base, item->iov_len);
        else
            memset(to, 0, item->iov_len);
        to = (char *)to + item->iov_len;
    }
}

void vb_scatter(const struct vb_buffers *buffers, size_t offset, const void *from, size_t length)
{
    struct vb_buffers slice;

    vb_buffers_slice(buffers, offset, length, &slice);
    for (const struct iovec *item = slice.items; item < slice.items + slice.count; item++) {
        if (item->iov_base)
            vb_copy_in_order(item->iov_base, from, item->iov_len);
        from = (const char *)from + item->iov_len;
    }
}
