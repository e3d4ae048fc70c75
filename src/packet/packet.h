/* A RoCE v2 packet: its base transport header (BTH), extensions and invariant CRC (ICRC). */
#pragma once

#include "link/host.h"

#define VB_LONGEST_EXTENSION 40

struct vb_packet {
    struct vb_host from;
    struct vb_host to;
    uint32_t source_qp; /* it chooses the UDP port */
    uint32_t target_qp;
    uint32_t psn;
    uint8_t opcode;
    bool is_solicited;
    bool asks_for_acknowledgement;
    /* The transport headers that follow the base one. */
    uint8_t extension[VB_LONGEST_EXTENSION];
    uint32_t extension_size;
    const void *payload;
    uint32_t length; /* at most an MTU */
};

/* Stores the low `size` bytes of a number, the highest first. Returns the place after them. */
static inline uint8_t *vb_put(uint8_t *place, uint64_t value, size_t size)
{
    for (size_t i = 0; i < size; i++)
        place[i] = (uint8_t)(value >> 8 * (size - 1 - i));
    return place + size;
}

static inline void vb_packet_extend(struct vb_packet *packet, uint64_t value, size_t size)
{
    vb_put(packet->extension + packet->extension_size, value, size);
    packet->extension_size += (uint32_t)size;
}

#define VB_LONGEST_PACKET (14 + 40 + 8 + 12 + VB_LONGEST_EXTENSION + 4096 + 4)

/* Writes it from the Ethernet header to the invariant CRC, and gives its size. */
size_t vb_packet_encode(const struct vb_packet *packet, uint8_t bytes[VB_LONGEST_PACKET]);
