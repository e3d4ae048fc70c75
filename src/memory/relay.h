/* Copying the bytes of messages into rings and out of them, in no order unless it says so. */
#pragma once

#include "memory/copy.h"

/* Up to here the C library copies with vectors. See relay.c for what it does beyond. */
#define VB_RELAY_SHORT 2048

enum vb_stores {
    VB_CACHED,
    VB_STREAMED, /* past the caches, to memory */
};

/*
 * What one producer has learnt about its ring. Starts zeroed.
 *
 * If the consumer's core shares no cache with the producer's, every line has to be taken from it
 * and then given back, and the way through memory is three times as fast. If it does, that way is
 * half as fast. Threads move, and so do the cores of a virtual machine, so the producer times both.
 */
struct vb_pace {
    uint32_t pieces;
    uint32_t costs[2]; /* of each kind of store, in nanoseconds a MiB. 0 until it has been tried. */
};

enum vb_stores vb_pace_choose(struct vb_pace *pace);
void vb_pace_note(struct vb_pace *pace, enum vb_stores stores, size_t length, uint64_t nanoseconds);

void vb_relay_long_in(struct vb_pace *pace, char *to, const char *from, size_t length);
void vb_relay_long_out(char *to, const char *from, size_t length);

VB_INLINE void vb_relay_short(void *to, const void *from, size_t length)
{
    if (length <= 32)
        vb_copy_small(to, from, length);
    else
        memcpy(to, from, length);
}

VB_INLINE void vb_relay_in(struct vb_pace *pace, void *to, const void *from, size_t length)
{
    if (vb_likely(length <= VB_RELAY_SHORT))
        vb_relay_short(to, from, length);
    else
        vb_relay_long_in(pace, to, from, length);
}

VB_INLINE void vb_relay_out(void *to, const void *from, size_t length)
{
    if (vb_likely(length <= VB_RELAY_SHORT))
        vb_relay_short(to, from, length);
    else
        vb_relay_long_out(to, from, length);
}

/* Whoever sees the last bytes also sees the others, as with vb_copy_in_order(). */
VB_INLINE void vb_relay_out_in_order(void *to, const void *from, size_t length)
{
    size_t body = vb_likely(length <= VB_RELAY_SHORT + VB_TAIL) ? 0 : length - VB_TAIL;

    if (body)
        vb_relay_long_out(to, from, body);
    vb_copy_in_order((char *)to + body, (const char *)from + body, length - body);
}

/* As vb_gather(), into a ring. It stores in any order. */
void vb_relay_gather(struct vb_pace *pace, char *to, const struct vb_buffers *buffers,
                     size_t offset, size_t length);

/* As vb_scatter(), out of a ring. It stores in order. */
void vb_relay_scatter(const struct vb_buffers *buffers, size_t offset, const char *from,
                      size_t length);
