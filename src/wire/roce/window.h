/*
 * A congestion window, in packets. As in TCP, it doubles in each round trip up to a threshold, then
 * grows by one, and is halved on loss or a congestion notice.
 *
 * What is not acknowledged, such as the response to a READ, goes in bursts of one window instead.
 */
#pragma once

#include "base/clock.h"
#include "packet/bth.h"

#define VB_WINDOW_LEAST 2
#define VB_WINDOW_FIRST 32
#define VB_WINDOW_MOST 512
#define VB_WINDOW_MOST_BYTES (UINT32_C(1) << 20)

#define VB_BURST_GAP (50 * VB_MICROSECOND)

/* The receive buffer of this process's socket, in bytes of the kernel's memory. */
extern struct vb_roce_buffer {
    uint32_t capacity;
    _Atomic uint64_t reserved; /* for the responses that have been asked for */
} vb_roce_buffer VB_HIDDEN;

/* What a packet takes of it at most, which is when it comes by itself. */
static inline uint32_t vb_buffer_cost(uint32_t mtu)
{
    return 2 * vb_mtu_bytes(mtu) + 1024;
}

struct vb_window {
    uint32_t size;
    uint32_t threshold;
    uint32_t credit; /* packets that have got through since it last grew */
};

#define VB_NEW_WINDOW ((struct vb_window){VB_WINDOW_FIRST, VB_WINDOW_MOST})

static inline void vb_window_grow(struct vb_window *window, uint32_t packets, uint32_t mtu)
{
    if (window->size < window->threshold) {
        window->size = VB_MIN(window->size + packets, window->threshold);
    } else if ((window->credit += packets) >= window->size) {
        window->credit = 0;
        window->size++;
    }

    /* A peer that is software likely has a buffer like ours. */
    uint32_t most_bytes = VB_MIN(VB_WINDOW_MOST_BYTES, vb_roce_buffer.capacity / 4 * 3);

    window->size = VB_MIN(window->size, VB_MIN(VB_WINDOW_MOST, most_bytes / vb_mtu_bytes(mtu)));
    window->size = VB_MAX(window->size, VB_WINDOW_LEAST);
}

static inline void vb_window_halve(struct vb_window *window)
{
    window->size = window->threshold = VB_MAX(window->size / 2, VB_WINDOW_LEAST);
    window->credit = 0;
}

/* Nothing is getting through. */
static inline void vb_window_restart(struct vb_window *window)
{
    window->threshold = VB_MAX(window->size / 2, window->threshold / 2);
    window->size = VB_WINDOW_LEAST;
}
