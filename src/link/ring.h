/*
 * A ring of frames with one producer, in whose memory it lies, and one consumer. Each end keeps its
 * own position privately and bounds what the other wrote.
 */
#pragma once

#include <string.h>

#include "link/link.h"

#define VB_RING_SLOTS 256
#define VB_RING_INLINE 80
#define VB_RING_BULK (UINT32_C(512) << 10)

struct vb_slot {
    VB_OWN_LINE _Atomic uint8_t lap;
    uint8_t service;
    _Atomic uint16_t bulk_line; /* where a payload that is not inline starts */
    _Atomic uint32_t length;
    uint64_t header[VB_HEADER_SIZE / sizeof(uint64_t)];
    char payload[VB_RING_INLINE]; /* its first 16 bytes share the header's cache line */
};

struct vb_ring {
    VB_OWN_LINE _Atomic uint32_t consumed;

    /* Words that change seldom. */
    VB_OWN_LINE _Atomic uint32_t accepted; /* the consumer respects the producer's guards */
    _Atomic uint32_t polling; /* a lease also says that its service thread is not asleep */
    _Atomic uint32_t stalled; /* the producer wants to hear when there is room */
    char unused[4096 - 2 * VB_CACHE_LINE - 3 * sizeof(uint32_t)];
    struct vb_slot slots[VB_RING_SLOTS];
    char bulk[VB_RING_BULK];
};

_Static_assert(sizeof(struct vb_slot) == 128, "shared layout");
_Static_assert(sizeof(struct vb_ring) == (4 + 32 + 512) * VB_KIB, "shared layout");

/* Starts zeroed, but for `ring`. Places in the bulk area count bytes for ever. */
struct vb_producer {
    struct vb_ring *ring;
    uint32_t produced;
    uint32_t consumed; /* as last seen */
    uint32_t bulk_head;
    uint32_t bulk_tail;
    uint32_t bulk_ends[VB_RING_SLOTS];
};

struct vb_consumer {
    struct vb_ring *ring;
    uint32_t consumed;
};

struct vb_ring_frame {
    uint64_t header[VB_HEADER_SIZE / sizeof(uint64_t)];
    const void *payload;
    uint32_t length;
    uint8_t service;
};

VB_INLINE uint8_t vb_ring_lap(uint32_t position)
{
    return (uint8_t)(position / VB_RING_SLOTS + 1);
}

/* A payload is never split by the end of the bulk area. */
VB_INLINE uint32_t vb_ring_bulk_start(const struct vb_producer *producer, uint32_t length)
{
    uint32_t head = producer->bulk_head;

    return head % VB_RING_BULK + length > VB_RING_BULK ? (uint32_t)vb_round_up(head, VB_RING_BULK)
                                                       : head;
}

VB_INLINE bool vb_ring_had_room(const struct vb_producer *producer, uint32_t length)
{
    return producer->produced - producer->consumed < VB_RING_SLOTS &&
           (length <= VB_RING_INLINE ||
            vb_ring_bulk_start(producer, length) + length - producer->bulk_tail <= VB_RING_BULK);
}

static inline void vb_ring_refresh(struct vb_producer *producer)
{
    uint32_t consumed = vb_load_acquire(&producer->ring->consumed); /* pairs with vb_ring_pop() */

    if (consumed - producer->consumed - 1 < producer->produced - producer->consumed) {
        producer->consumed = consumed;
        producer->bulk_tail = producer->bulk_ends[(consumed - 1) % VB_RING_SLOTS];
    }
}

/* Where the next frame's payload goes, or NULL if there is no room for it. */
VB_INLINE void *vb_ring_reserve(struct vb_producer *producer, uint32_t length)
{
    if (vb_unlikely(!vb_ring_had_room(producer, length))) {
        vb_ring_refresh(producer);
        if (!vb_ring_had_room(producer, length))
            return NULL;
    }
    if (length <= VB_RING_INLINE)
        return producer->ring->slots[producer->produced % VB_RING_SLOTS].payload;
    return &producer->ring->bulk[vb_ring_bulk_start(producer, length) % VB_RING_BULK];
}

VB_INLINE void vb_ring_push(struct vb_producer *producer, uint8_t service, const void *header,
                            uint32_t length)
{
    uint32_t position = producer->produced++;
    struct vb_slot *slot = &producer->ring->slots[position % VB_RING_SLOTS];

    if (length > VB_RING_INLINE) {
        uint32_t start = vb_ring_bulk_start(producer, length);

        vb_store_relaxed(&slot->bulk_line, (uint16_t)(start % VB_RING_BULK / VB_CACHE_LINE));
        producer->bulk_head = start + (uint32_t)vb_round_up(length, VB_CACHE_LINE);
    }
    producer->bulk_ends[position % VB_RING_SLOTS] = producer->bulk_head;
    slot->service = service;
    vb_store_relaxed(&slot->length, length);
    memcpy(slot->header, header, VB_HEADER_SIZE);
    vb_store_release(&slot->lap, vb_ring_lap(position));
}

VB_INLINE bool vb_ring_has_frame(const struct vb_consumer *consumer)
{
    const struct vb_slot *slot = &consumer->ring->slots[consumer->consumed % VB_RING_SLOTS];

    /* Pairs with vb_ring_push(). */
    return vb_load_acquire(&slot->lap) == vb_ring_lap(consumer->consumed);
}

/* Reads the frame that vb_ring_has_frame() found. Returns false if it is malformed. */
VB_INLINE bool vb_ring_read(const struct vb_consumer *consumer, struct vb_ring_frame *frame)
{
    const struct vb_slot *slot = &consumer->ring->slots[consumer->consumed % VB_RING_SLOTS];

    /* An answer often follows an acknowledgement closely, and can cross while we act on that. */
    __builtin_prefetch(&consumer->ring->slots[(consumer->consumed + 1) % VB_RING_SLOTS]);
    memcpy(frame->header, slot->header, VB_HEADER_SIZE);
    frame->service = slot->service;
    frame->length = vb_load_relaxed(&slot->length);
    frame->payload = slot->payload;
    /* Keeps the compiler from reading the slot again in place of the copy. */
    atomic_signal_fence(memory_order_seq_cst);
    if (frame->length > VB_RING_INLINE) {
        uint32_t start = vb_load_relaxed(&slot->bulk_line) * VB_CACHE_LINE;

        if (frame->length > VB_PAYLOAD_MAX || start + frame->length > VB_RING_BULK)
            return false;
        frame->payload = &consumer->ring->bulk[start];
    }
    return frame->service < VB_SERVICE_COUNT;
}

VB_INLINE void vb_ring_pop(struct vb_consumer *consumer)
{
    vb_store_release(&consumer->ring->consumed, ++consumer->consumed);
}
