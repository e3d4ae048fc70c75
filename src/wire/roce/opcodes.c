#include "wire/roce/opcodes.h"

#define PLACEMENT_BITS 4

static const uint8_t works[VB_OP_COUNT] = {
    [VB_OP_SEND_FIRST] = IBV_WR_SEND,
    [VB_OP_SEND_MIDDLE] = IBV_WR_SEND,
    [VB_OP_SEND_LAST] = IBV_WR_SEND,
    [VB_OP_SEND_LAST_IMMEDIATE] = IBV_WR_SEND_WITH_IMM,
    [VB_OP_SEND_ONLY] = IBV_WR_SEND,
    [VB_OP_SEND_ONLY_IMMEDIATE] = IBV_WR_SEND_WITH_IMM,
    [VB_OP_WRITE_FIRST] = IBV_WR_RDMA_WRITE,
    [VB_OP_WRITE_MIDDLE] = IBV_WR_RDMA_WRITE,
    [VB_OP_WRITE_LAST] = IBV_WR_RDMA_WRITE,
    [VB_OP_WRITE_LAST_IMMEDIATE] = IBV_WR_RDMA_WRITE_WITH_IMM,
    [VB_OP_WRITE_ONLY] = IBV_WR_RDMA_WRITE,
    [VB_OP_WRITE_ONLY_IMMEDIATE] = IBV_WR_RDMA_WRITE_WITH_IMM,
    [VB_OP_READ_REQUEST] = IBV_WR_RDMA_READ,
    [VB_OP_COMPARE_SWAP] = IBV_WR_ATOMIC_CMP_AND_SWP,
    [VB_OP_FETCH_ADD] = IBV_WR_ATOMIC_FETCH_AND_ADD,
    [VB_OP_SEND_LAST_INVALIDATE] = IBV_WR_SEND_WITH_INV,
    [VB_OP_SEND_ONLY_INVALIDATE] = IBV_WR_SEND_WITH_INV,
    [VB_OP_FLUSH] = VB_WR_FLUSH,
    [VB_OP_ATOMIC_WRITE] = VB_WR_ATOMIC_WRITE,
};

/* For each work request, the operations of its first, middle, last and only packets. */
static const uint8_t operations[VB_WR_COUNT][4] = {
    [IBV_WR_SEND] = {VB_OP_SEND_FIRST, VB_OP_SEND_MIDDLE, VB_OP_SEND_LAST, VB_OP_SEND_ONLY},
    [IBV_WR_SEND_WITH_IMM] = {VB_OP_SEND_FIRST, VB_OP_SEND_MIDDLE, VB_OP_SEND_LAST_IMMEDIATE,
                              VB_OP_SEND_ONLY_IMMEDIATE},
    [IBV_WR_SEND_WITH_INV] = {VB_OP_SEND_FIRST, VB_OP_SEND_MIDDLE, VB_OP_SEND_LAST_INVALIDATE,
                              VB_OP_SEND_ONLY_INVALIDATE},
    [IBV_WR_RDMA_WRITE] = {VB_OP_WRITE_FIRST, VB_OP_WRITE_MIDDLE, VB_OP_WRITE_LAST,
                           VB_OP_WRITE_ONLY},
    [IBV_WR_RDMA_WRITE_WITH_IMM] = {VB_OP_WRITE_FIRST, VB_OP_WRITE_MIDDLE,
                                    VB_OP_WRITE_LAST_IMMEDIATE, VB_OP_WRITE_ONLY_IMMEDIATE},
    [IBV_WR_RDMA_READ] = {[3] = VB_OP_READ_REQUEST},
    [IBV_WR_ATOMIC_CMP_AND_SWP] = {[3] = VB_OP_COMPARE_SWAP},
    [IBV_WR_ATOMIC_FETCH_AND_ADD] = {[3] = VB_OP_FETCH_ADD},
    /* These two are only traced so: their own packets are the vendor's secret. */
    [VB_WR_MASKED_CMP_SWAP] = {[3] = VB_OP_COMPARE_SWAP},
    [VB_WR_MASKED_FETCH_ADD] = {[3] = VB_OP_FETCH_ADD},
    [VB_WR_FLUSH] = {[3] = VB_OP_FLUSH},
    [VB_WR_ATOMIC_WRITE] = {[3] = VB_OP_ATOMIC_WRITE},
};

/* As in a row of `operations`. */
static unsigned position_of(struct vb_piece piece)
{
    if (piece.offset + piece.length < piece.total)
        return piece.offset ? 1 : 0;
    return piece.offset ? 2 : 3;
}

static void describe_operands(struct vb_packet *packet, const struct vb_wqe *wqe)
{
    const struct vb_operands *operands = &wqe->operands;
    bool swaps = vb_operations[wqe->opcode].completion == IBV_WC_COMP_SWAP;

    packet->swap_or_add = swaps ? operands->second : operands->first;
    packet->compare = swaps ? operands->first : 0;
    packet->dma_length = (uint32_t)operands->first;
    packet->flush = (uint32_t)((operands->second >> 8 & 3) << PLACEMENT_BITS |
                               operands->second % (1 << PLACEMENT_BITS));
}

void vb_roce_describe_request(struct vb_packet *packet, const struct vb_wqe *wqe, uint32_t offset,
                              uint32_t length)
{
    uint32_t traits = vb_wqe_traits(wqe);
    bool carries = traits & VB_CARRIES_DATA;
    unsigned position =
        carries ? position_of((struct vb_piece){(uint32_t)wqe->length, offset, length}) : 3;

    packet->opcode = vb_service_of(packet->opcode) + operations[wqe->opcode][position];
    packet->is_solicited =
        position >= 2 && (traits & VB_TAKES_RECEIVE) && (wqe->flags & IBV_SEND_SOLICITED);
    packet->address = wqe->address + offset;
    packet->rkey = wqe->key;
    packet->dma_length = carries ? (uint32_t)wqe->length : length;
    packet->immediate = traits & VB_IMMEDIATE ? be32toh(wqe->immediate) : wqe->immediate;
    packet->length = carries ? length : 0;
    if (traits & VB_OPERANDS)
        describe_operands(packet, wqe);
}

void vb_roce_describe_response(struct vb_packet *packet, struct vb_piece piece)
{
    packet->opcode =
        (uint8_t)(vb_service_of(packet->opcode) + VB_OP_READ_RESPONSE_FIRST + position_of(piece));
    packet->syndrome = VB_AETH_ACK;
    packet->length = piece.length;
}

uint32_t vb_roce_work_of(uint8_t opcode)
{
    return works[opcode % VB_OP_COUNT];
}

struct vb_operands vb_roce_operands_of(const struct vb_packet *packet)
{
    if (packet->opcode == VB_OP_FLUSH)
        return (struct vb_operands){packet->dma_length,
                                    vb_flush_kind(packet->flush % (1 << PLACEMENT_BITS),
                                                  packet->flush >> PLACEMENT_BITS & 3)};
    if (packet->opcode == VB_OP_COMPARE_SWAP)
        return (struct vb_operands){packet->compare, packet->swap_or_add};
    return (struct vb_operands){packet->swap_or_add};
}

uint8_t vb_roce_aeth_of(enum vb_syndrome syndrome)
{
    static const uint8_t syndromes[VB_SYNDROME_COUNT] = {
        [VB_ACK] = VB_AETH_ACK,
        [VB_RNR_NAK] = VB_AETH_RNR_NAK,
        [VB_NAK_INVALID_REQUEST] = VB_AETH_INVALID_REQUEST,
        [VB_NAK_REMOTE_ACCESS] = VB_AETH_ACCESS_ERROR,
        [VB_NAK_RECEIVE_TOO_SMALL] = VB_AETH_INVALID_REQUEST,
        [VB_NAK_RECEIVE_UNUSABLE] = VB_AETH_OPERATION_ERROR,
        [VB_NAK_NOT_DURABLE] = VB_AETH_OPERATION_ERROR,
    };

    return syndrome < VB_SYNDROME_COUNT ? syndromes[syndrome] : 0;
}
