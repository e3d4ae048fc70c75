/* Moving bytes to and from lists of buffers, in the order that programs which poll memory need. */
#pragma once

#include <string.h>
#include <sys/uio.h>

#include "base/compiler.h"

/* The end of a message that is stored after all the rest, and at once. */
#define VB_TAIL 8
#define VB_BUFFERS_MAX 32

/* A buffer without a base reads as zeros and swallows what is written. */
struct vb_buffers {
    uint32_t count;
    struct iovec items[VB_BUFFERS_MAX];
};

VB_INLINE void vb_copy_tail(char *to, const char *from, size_t length)
{
    if (length == sizeof(uint64_t)) {
        memcpy(to, from, sizeof(uint64_t));
    } else if (length == sizeof(uint32_t)) {
        memcpy(to, from, sizeof(uint32_t));
    } else if (length == sizeof(uint16_t)) {
        memcpy(to, from, sizeof(uint16_t));
    } else {
        for (size_t i = 0; i < length; i++) {
            atomic_thread_fence(memory_order_release);
            to[i] = from[i];
        }
    }
}

/* Up to 32 bytes, in no particular order, without a call. */
VB_INLINE void vb_copy_small(char *to, const char *from, size_t length)
{
    if (length >= 16) {
        memcpy(to, from, 16);
        memcpy(to + length - 16, from + length - 16, 16);
    } else if (length >= 8) {
        memcpy(to, from, 8);
        memcpy(to + length - 8, from + length - 8, 8);
    } else if (length >= 4) {
        memcpy(to, from, 4);
        memcpy(to + length - 4, from + length - 4, 4);
    } else if (length) {
        to[0] = from[0];
        to[length / 2] = from[length / 2];
        to[length - 1] = from[length - 1];
    }
}

/* Whoever sees the last bytes also sees the others, and everything that was stored before. */
VB_INLINE void vb_copy_in_order(void *to, const void *from, size_t length)
{
    if (length <= VB_TAIL) {
        atomic_thread_fence(memory_order_release);
        vb_copy_tail(to, from, length);
        return;
    }

    size_t body = length - VB_TAIL;

    memmove(to, from, body); /* a program may send a buffer to itself */
    atomic_thread_fence(memory_order_release);
    vb_copy_tail((char *)to + body, (const char *)from + body, VB_TAIL);
}

/* Gives `length` bytes of the buffers, from `offset` on. They must have that many. */
void vb_buffers_slice(const struct vb_buffers *buffers, size_t offset, size_t length,
                      struct vb_buffers *slice);

/* Copies out of the buffers, storing in the order of vb_copy_in_order(). */
void vb_gather(void *to, const struct vb_buffers *buffers, size_t offset, size_t length);

/* Copies into the buffers, storing in the order of vb_copy_in_order(). */
void vb_scatter(const struct vb_buffers *buffers, size_t offset, const void *from, size_t length);
