#include "packet/packet.h"

#define SOLICITED 0x80
#define MIGRATED 0x40
#define VERSION_BITS 0x0f
#define FULL_MEMBER 0x8000
#define DEFAULT_PARTITION 0x7fff
#define BACKWARD_CONGESTION 0x40
#define ACK_REQUESTED 0x80
#define CNP_FILLER_SIZE 16

#define FIRST (VB_HAS_PAYLOAD | VB_BEGINS)
#define MIDDLE VB_HAS_PAYLOAD
#define LAST (VB_HAS_PAYLOAD | VB_ENDS)
#define ONLY (VB_HAS_PAYLOAD | VB_BEGINS | VB_ENDS)
#define BARE (VB_BEGINS | VB_ENDS)

static const uint16_t operations[VB_OP_COUNT] = {
    [VB_OP_SEND_FIRST] = FIRST,
    [VB_OP_SEND_MIDDLE] = MIDDLE,
    [VB_OP_SEND_LAST] = LAST,
    [VB_OP_SEND_LAST_IMMEDIATE] = LAST | VB_HAS_IMMEDIATE,
    [VB_OP_SEND_ONLY] = ONLY,
    [VB_OP_SEND_ONLY_IMMEDIATE] = ONLY | VB_HAS_IMMEDIATE,
    [VB_OP_WRITE_FIRST] = FIRST | VB_HAS_RETH,
    [VB_OP_WRITE_MIDDLE] = MIDDLE,
    [VB_OP_WRITE_LAST] = LAST,
    [VB_OP_WRITE_LAST_IMMEDIATE] = LAST | VB_HAS_IMMEDIATE,
    [VB_OP_WRITE_ONLY] = ONLY | VB_HAS_RETH,
    [VB_OP_WRITE_ONLY_IMMEDIATE] = ONLY | VB_HAS_RETH | VB_HAS_IMMEDIATE,
    [VB_OP_READ_REQUEST] = BARE | VB_HAS_RETH,
    [VB_OP_READ_RESPONSE_FIRST] = VB_IS_REPLY | FIRST | VB_HAS_AETH,
    [VB_OP_READ_RESPONSE_MIDDLE] = VB_IS_REPLY | MIDDLE,
    [VB_OP_READ_RESPONSE_LAST] = VB_IS_REPLY | LAST | VB_HAS_AETH,
    [VB_OP_READ_RESPONSE_ONLY] = VB_IS_REPLY | ONLY | VB_HAS_AETH,
    [VB_OP_ACKNOWLEDGE] = VB_IS_REPLY | BARE | VB_HAS_AETH,
    [VB_OP_ATOMIC_ACKNOWLEDGE] = VB_IS_REPLY | BARE | VB_HAS_AETH | VB_HAS_ATOMICACKETH,
    [VB_OP_COMPARE_SWAP] = BARE | VB_HAS_ATOMICETH,
    [VB_OP_FETCH_ADD] = BARE | VB_HAS_ATOMICETH,
    [VB_OP_SEND_LAST_INVALIDATE] = LAST | VB_HAS_IMMEDIATE,
    [VB_OP_SEND_ONLY_INVALIDATE] = ONLY | VB_HAS_IMMEDIATE,
    [VB_OP_FLUSH] = BARE | VB_HAS_FETH | VB_HAS_RETH,
    [VB_OP_ATOMIC_WRITE] = ONLY | VB_HAS_RETH,
};

uint32_t vb_opcode_traits(uint8_t opcode)
{
    uint32_t operation = opcode % VB_OP_COUNT;
    uint32_t traits = operations[operation];

    switch (vb_service_of(opcode)) {
    case VB_OP_RC:
        return traits;
    case VB_OP_UC:
        return operation < VB_OP_READ_REQUEST ? traits : 0;
    case VB_OP_UD:
        return operation == VB_OP_SEND_ONLY || operation == VB_OP_SEND_ONLY_IMMEDIATE
                   ? traits | VB_HAS_DETH
                   : 0;
    case VB_OP_XRC:
        return traits && !(traits & VB_IS_REPLY) ? traits | VB_HAS_XRCETH : traits;
    default:
        return opcode == VB_OP_CNP ? BARE | VB_HAS_CNP_FILLER : 0;
    }
}

uint32_t vb_packet_headers_size(uint8_t opcode)
{
    static const uint8_t sizes[] = {8, 4, 4, 16, 28, 4, 8, 4, CNP_FILLER_SIZE};
    uint32_t size = VB_BTH_SIZE;

    for (uint32_t headers = vb_opcode_traits(opcode) % VB_HAS_PAYLOAD; headers;
         headers &= headers - 1)
        size += sizes[__builtin_ctz(headers)];
    return size;
}

static uint8_t *write_extensions(const struct vb_packet *packet, uint8_t *place)
{
    uint32_t traits = vb_opcode_traits(packet->opcode);

    if (traits & VB_HAS_DETH)
        place = vb_put(vb_put(place, packet->qkey, 4), packet->source_qp & VB_QPN_MASK, 4);
    if (traits & VB_HAS_XRCETH)
        place = vb_put(place, packet->srq & VB_QPN_MASK, 4);
    if (traits & VB_HAS_FETH)
        place = vb_put(place, packet->flush, 4);
    if (traits & (VB_HAS_RETH | VB_HAS_ATOMICETH))
        place = vb_put(vb_put(place, packet->address, 8), packet->rkey, 4);
    if (traits & VB_HAS_RETH)
        place = vb_put(place, packet->dma_length, 4);
    if (traits & VB_HAS_ATOMICETH)
        place = vb_put(vb_put(place, packet->swap_or_add, 8), packet->compare, 8);
    if (traits & VB_HAS_AETH)
        place = vb_put(vb_put(place, packet->syndrome, 1), packet->msn, 3);
    if (traits & VB_HAS_ATOMICACKETH)
        place = vb_put(place, packet->original, 8);
    if (traits & VB_HAS_IMMEDIATE)
        place = vb_put(place, packet->immediate, 4);
    if (traits & VB_HAS_CNP_FILLER)
        place = (uint8_t *)memset(place, 0, CNP_FILLER_SIZE) + CNP_FILLER_SIZE;
    return place;
}

void vb_packet_write(const struct vb_packet *packet, uint8_t *bytes)
{
    uint32_t padding = -packet->length % 4;

    bytes[0] = packet->opcode;
    bytes[1] = (uint8_t)((packet->is_solicited ? SOLICITED : 0) | MIGRATED | padding << 4);
    vb_put(bytes + 2, FULL_MEMBER | DEFAULT_PARTITION, 2);
    bytes[4] = packet->opcode == VB_OP_CNP ? BACKWARD_CONGESTION : 0;
    vb_put(bytes + 5, packet->target_qp, 3);
    bytes[8] = packet->asks_for_ack ? ACK_REQUESTED : 0;
    vb_put(bytes + 9, packet->psn, 3);

    uint8_t *payload = write_extensions(packet, bytes + VB_BTH_SIZE);

    if (packet->length && packet->payload != payload)
        memcpy(payload, packet->payload, packet->length);
    for (uint32_t i = 0; i < padding; i++)
        payload[packet->length + i] = 0;
}

VB_INLINE uint64_t take(const uint8_t **place, size_t size)
{
    *place += size;
    return vb_get(*place - size, size);
}

static void read_extensions(const uint8_t *place, uint32_t traits, struct vb_packet *packet)
{
    if (traits & VB_HAS_DETH) {
        packet->qkey = (uint32_t)take(&place, 4);
        packet->source_qp = take(&place, 4) & VB_QPN_MASK;
    }
    if (traits & VB_HAS_XRCETH)
        packet->srq = take(&place, 4) & VB_QPN_MASK;
    if (traits & VB_HAS_FETH)
        packet->flush = (uint32_t)take(&place, 4);
    if (traits & (VB_HAS_RETH | VB_HAS_ATOMICETH)) {
        packet->address = take(&place, 8);
        packet->rkey = (uint32_t)take(&place, 4);
    }
    if (traits & VB_HAS_RETH)
        packet->dma_length = (uint32_t)take(&place, 4);
    if (traits & VB_HAS_ATOMICETH) {
        packet->swap_or_add = take(&place, 8);
        packet->compare = take(&place, 8);
    }
    if (traits & VB_HAS_AETH) {
        packet->syndrome = (uint8_t)take(&place, 1);
        packet->msn = (uint32_t)take(&place, 3);
    }
    if (traits & VB_HAS_ATOMICACKETH)
        packet->original = take(&place, 8);
    if (traits & VB_HAS_IMMEDIATE)
        packet->immediate = (uint32_t)take(&place, 4);
}

enum vb_defect vb_packet_read(const uint8_t *bytes, size_t size, struct vb_packet *packet)
{
    if (size < VB_BTH_SIZE + VB_ICRC_SIZE || size % 4 != 0)
        return VB_BAD_LENGTH;

    uint32_t traits = vb_opcode_traits(bytes[0]);
    uint32_t start = vb_packet_headers_size(bytes[0]);
    uint32_t around = start + (bytes[1] >> 4 & 3) + VB_ICRC_SIZE;

    if (!traits || (bytes[1] & VERSION_BITS))
        return VB_BAD_OPCODE;
    if (size < around || size - around > (traits & VB_HAS_PAYLOAD ? VB_LONGEST_PAYLOAD : 0))
        return VB_BAD_LENGTH;
    /* A full member of a partition hears its limited members too. */
    if ((vb_get(bytes + 2, 2) & ~FULL_MEMBER) != DEFAULT_PARTITION)
        return VB_BAD_PKEY;
    packet->opcode = bytes[0];
    packet->is_solicited = bytes[1] & SOLICITED;
    packet->target_qp = (uint32_t)vb_get(bytes + 5, 3);
    packet->asks_for_ack = bytes[8] & ACK_REQUESTED;
    packet->psn = (uint32_t)vb_get(bytes + 9, 3);
    read_extensions(bytes + VB_BTH_SIZE, traits, packet);
    packet->payload = bytes + start;
    packet->length = (uint32_t)(size - around);
    return VB_NO_DEFECT;
}
