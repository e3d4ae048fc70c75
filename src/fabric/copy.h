/* Copying the bytes of messages into rings and out of them, in no particular order. */
#pragma once

#include "memory/copy.h"

/* Up to here the C library copies with vectors. See copy.c for what it does beyond. */
#define VB_FI_SHORT_COPY 2048

enum vb_fi_stores {
    VB_FI_CACHED,
    VB_FI_STREAMED, /* past the caches, to memory */
};

/*
 * What one producer has learnt about its ring. Starts zeroed.
 *
 * If the consumer's core shares no cache with the producer's, every line has to be taken from it
 * and then given back, and the way through memory is three times as fast. If it does, that way is
 * half as fast. Threads move, and so do the cores of a virtual machine, so the producer times both.
 */
struct vb_fi_pace {
    uint32_t pieces;
    uint32_t costs[2]; /* of each kind of store, in nanoseconds a MiB. 0 until it has been tried. */
};

enum vb_fi_stores vb_fi_pace_choose(struct vb_fi_pace *pace);
void vb_fi_pace_note(struct vb_fi_pace *pace, enum vb_fi_stores stores, size_t length,
                     uint64_t nanoseconds);

void vb_fi_copy_long_in(struct vb_fi_pace *pace, char *to, const char *from, size_t length);
void vb_fi_copy_long_out(char *to, const char *from, size_t length);

VB_INLINE void vb_fi_copy_short(void *to, const void *from, size_t length)
{
    if (length <= 32)
        vb_copy_small(to, from, length);
    else
        memcpy(to, from, length);
}

VB_INLINE void vb_fi_copy_in(struct vb_fi_pace *pace, void *to, const void *from, size_t length)
{
    if (vb_likely(length <= VB_FI_SHORT_COPY))
        vb_fi_copy_short(to, from, length);
    else
        vb_fi_copy_long_in(pace, to, from, length);
}

VB_INLINE void vb_fi_copy_out(void *to, const void *from, size_t length)
{
    if (vb_likely(length <= VB_FI_SHORT_COPY))
        vb_fi_copy_short(to, from, length);
    else
        vb_fi_copy_long_out(to, from, length);
}

/* The same for `length` bytes of a list, from `offset` on. */
void vb_fi_gather(struct vb_fi_pace *pace, char *to, const struct vb_buffers *buffers,
                  size_t offset, size_t length);
void vb_fi_scatter_list(const struct vb_buffers *buffers, size_t offset, const char *from,
                        size_t length);

VB_INLINE void vb_fi_scatter(const struct vb_buffers *buffers, size_t offset, const void *from,
                             size_t length)
{
    if (vb_likely(buffers->count == 1 && length))
        vb_fi_copy_out((char *)buffers->items[0].iov_base + offset, from, length);
    else
        vb_fi_scatter_list(buffers, offset, from, length);
}
