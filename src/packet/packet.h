/* A RoCE v2 packet: its base transport header (BTH), the headers that extend it, and its payload.
 */
#pragma once

#include "link/host.h"
#include "packet/bth.h"

#define VB_ROCE_PORT 4791
#define VB_BTH_SIZE 12
#define VB_ICRC_SIZE 4
#define VB_LONGEST_PAYLOAD 4096
/* From the BTH to the ICRC, with an XRCETH and an AtomicETH as the longest extensions. */
#define VB_LONGEST_TRANSPORT (VB_BTH_SIZE + 4 + 28 + VB_LONGEST_PAYLOAD + VB_ICRC_SIZE)

#define VB_MANAGEMENT_QP 1
#define VB_MULTICAST_QP 0xffffff

/* An opcode is the sum of a service and an operation. */
enum vb_opcode {
    VB_OP_SEND_FIRST = 0x00,
    VB_OP_SEND_MIDDLE,
    VB_OP_SEND_LAST,
    VB_OP_SEND_LAST_IMMEDIATE,
    VB_OP_SEND_ONLY,
    VB_OP_SEND_ONLY_IMMEDIATE,
    VB_OP_WRITE_FIRST,
    VB_OP_WRITE_MIDDLE,
    VB_OP_WRITE_LAST,
    VB_OP_WRITE_LAST_IMMEDIATE,
    VB_OP_WRITE_ONLY,
    VB_OP_WRITE_ONLY_IMMEDIATE,
    VB_OP_READ_REQUEST,
    VB_OP_READ_RESPONSE_FIRST,
    VB_OP_READ_RESPONSE_MIDDLE,
    VB_OP_READ_RESPONSE_LAST,
    VB_OP_READ_RESPONSE_ONLY,
    VB_OP_ACKNOWLEDGE,
    VB_OP_ATOMIC_ACKNOWLEDGE,
    VB_OP_COMPARE_SWAP,
    VB_OP_FETCH_ADD,
    VB_OP_SEND_LAST_INVALIDATE = 0x16,
    VB_OP_SEND_ONLY_INVALIDATE,
    VB_OP_FLUSH = 0x1c,
    VB_OP_ATOMIC_WRITE,
    VB_OP_COUNT = 0x20,

    VB_OP_RC = 0x00,
    VB_OP_UC = 0x20,
    VB_OP_UD = 0x60,
    VB_OP_XRC = 0xa0,

    VB_OP_CNP = 0x81, /* a congestion notification packet */
};

/* The headers are in the order in which they follow the BTH. */
enum vb_packet_trait {
    VB_HAS_DETH = 1 << 0,
    VB_HAS_XRCETH = 1 << 1,
    VB_HAS_FETH = 1 << 2,
    VB_HAS_RETH = 1 << 3,
    VB_HAS_ATOMICETH = 1 << 4,
    VB_HAS_AETH = 1 << 5,
    VB_HAS_ATOMICACKETH = 1 << 6,
    VB_HAS_IMMEDIATE = 1 << 7, /* or an IETH */
    VB_HAS_CNP_FILLER = 1 << 8,

    VB_HAS_PAYLOAD = 1 << 9,
    VB_BEGINS = 1 << 10, /* its message */
    VB_ENDS = 1 << 11,
    VB_IS_REPLY = 1 << 12,
};

/* The syndrome of an AETH. */
enum vb_aeth {
    VB_AETH_ACK = 0x1f,     /* with no count of credits */
    VB_AETH_RNR_NAK = 0x20, /* plus min_rnr_timer */
    VB_AETH_SEQUENCE_ERROR = 0x60,
    VB_AETH_INVALID_REQUEST,
    VB_AETH_ACCESS_ERROR,
    VB_AETH_OPERATION_ERROR,
};

/* The bits of a traffic class that are for explicit congestion notification. */
enum vb_ecn {
    VB_ECN_CAPABLE = 2,
    VB_ECN_CONGESTED = 3,
};

/* What the IP and UDP headers say. */
struct vb_envelope {
    struct vb_host from;
    struct vb_host to;
    uint32_t interface; /* its index, or 0 */
    uint32_t flow_label;
    uint16_t source_port;
    uint8_t traffic_class;
    uint8_t hop_limit; /* 0 leaves it to the kernel */
};

/* Numbers are in the host's order. Only the headers that the opcode has count. */
struct vb_packet {
    struct vb_envelope envelope;
    uint8_t opcode;
    bool is_solicited;
    bool asks_for_ack;
    uint32_t target_qp;
    uint32_t psn;

    uint32_t qkey; /* DETH */
    uint32_t source_qp;
    uint32_t srq;     /* XRCETH */
    uint32_t flush;   /* FETH: the selectivity over four bits of placement */
    uint64_t address; /* RETH and AtomicETH */
    uint32_t rkey;
    uint32_t dma_length;
    uint64_t swap_or_add;
    uint64_t compare;
    uint8_t syndrome; /* AETH */
    uint32_t msn;
    uint64_t original;  /* AtomicAckETH */
    uint32_t immediate; /* or the rkey to invalidate */

    uint32_t length;
    const void *payload;
};

/* Why a packet is dropped. */
enum vb_defect {
    VB_NO_DEFECT,
    VB_BAD_SOURCE,
    VB_BAD_LENGTH,
    VB_BAD_ICRC,
    VB_BAD_PKEY,
    VB_BAD_OPCODE, /* or version of the headers */
};

/* Gives bits of enum vb_packet_trait, or 0 if there is no such opcode. */
uint32_t vb_opcode_traits(uint8_t opcode);

static inline uint8_t vb_service_of(uint8_t opcode)
{
    return opcode & ~(VB_OP_COUNT - 1);
}

/* Where its payload begins. */
uint32_t vb_packet_headers_size(uint8_t opcode);

/* From the BTH to the end of the ICRC. */
static inline uint32_t vb_packet_size(const struct vb_packet *packet)
{
    return vb_packet_headers_size(packet->opcode) + (uint32_t)vb_round_up(packet->length, 4) +
           VB_ICRC_SIZE;
}

/* Writes all of that but the ICRC. The payload may be in its place already. */
void vb_packet_write(const struct vb_packet *packet, uint8_t *bytes);

/* Reads the same bytes, and leaves the envelope and the ICRC alone. The payload is not copied. */
enum vb_defect vb_packet_read(const uint8_t *bytes, size_t size, struct vb_packet *packet);

/* Stores the low `size` bytes of a number, the highest first. Returns the place after them. */
VB_INLINE uint8_t *vb_put(uint8_t *place, uint64_t value, size_t size)
{
    uint64_t ordered = htobe64(value);

    memcpy(place, (const uint8_t *)&ordered + sizeof(ordered) - size, size);
    return place + size;
}

/* The inverse of vb_put(). */
VB_INLINE uint64_t vb_get(const uint8_t *place, size_t size)
{
    uint64_t value = 0;

    for (size_t i = 0; i < size; i++)
        value = value << 8 | place[i];
    return value;
}
