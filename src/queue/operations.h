/* The rules of each kind of work request, and the names of things for explanations. */
#pragma once

#include "adapter/abi.h"
#include "packet/bth.h"

enum vb_trait {
    VB_CARRIES_DATA = 1 << 0,
    VB_FETCHES = 1 << 1, /* it is complete when its response has come */
    VB_TAKES_RECEIVE = 1 << 2,
    VB_IMMEDIATE = 1 << 3,
    VB_INVALIDATES = 1 << 4,
    VB_OPERANDS = 1 << 5, /* see struct vb_operands */
    VB_ONE_WORD = 1 << 6,
    VB_LOCAL = 1 << 7,
    VB_BUILDER_ONLY = 1 << 8, /* ibv_post_send cannot express it */
    VB_VENDOR = 1 << 9,       /* nor can the ibv_wr_* calls */
    VB_MASKED = 1 << 10,      /* masks follow its operands, and its word may have 4 bytes */
};

struct vb_operation {
    const char *name;
    const char *noun;
    uint16_t traits;
    uint16_t right; /* that it needs of a remote key; 0 if it names none */
    uint8_t completion;
};

extern const struct vb_operation vb_operations[VB_WR_COUNT] VB_HIDDEN;

/* Sets of opcodes, each with a bit for each. */
#define VB_DATAGRAM_OPCODES (1 << IBV_WR_SEND | 1 << IBV_WR_SEND_WITH_IMM)
#define VB_UNRELIABLE_OPCODES                                                                      \
    (VB_DATAGRAM_OPCODES | 1 << IBV_WR_RDMA_WRITE | 1 << IBV_WR_RDMA_WRITE_WITH_IMM |              \
     1 << IBV_WR_LOCAL_INV | 1 << IBV_WR_BIND_MW)
#define VB_RELIABLE_OPCODES                                                                        \
    (VB_UNRELIABLE_OPCODES | 1 << IBV_WR_SEND_WITH_INV | 1 << IBV_WR_RDMA_READ |                   \
     1 << IBV_WR_ATOMIC_CMP_AND_SWP | 1 << IBV_WR_ATOMIC_FETCH_AND_ADD | 1 << VB_WR_ATOMIC_WRITE | \
     1 << VB_WR_FLUSH)

#define VB_MASKED_OPCODES (1 << VB_WR_MASKED_CMP_SWAP | 1 << VB_WR_MASKED_FETCH_ADD)
#define VB_VENDOR_LOCAL_OPCODES                                                                    \
    (1 << VB_WR_NOP | 1 << VB_WR_CHANGE_MKEY | 1 << VB_WR_MEMCPY | 1 << VB_WR_MALFORMED)

/* A type's opcodes, and those of a vendor's that go with them. */
VB_INLINE uint32_t vb_with_vendor_opcodes(uint32_t opcodes)
{
    return opcodes | VB_VENDOR_LOCAL_OPCODES |
           (opcodes >> IBV_WR_ATOMIC_CMP_AND_SWP & 1 ? VB_MASKED_OPCODES : 0);
}

/* Whether a request with VB_ONE_WORD may have that many bytes. */
VB_INLINE bool vb_is_word_length(uint32_t traits, uint64_t length)
{
    return length == sizeof(uint64_t) || (length == sizeof(uint32_t) && (traits & VB_MASKED));
}

VB_INLINE bool vb_opcode_is_in(uint32_t opcodes, uint32_t opcode)
{
    return opcode < VB_WR_COUNT && (opcodes >> opcode & 1);
}

/* Of an atomic operation. A flush has its length, and then its kind. */
struct vb_operands {
    uint64_t first;
    uint64_t second;
};

static inline uint64_t vb_flush_kind(uint8_t placement, uint8_t selectivity)
{
    return (uint64_t)selectivity << 8 | placement;
}

static inline bool vb_is_persistent_flush(uint32_t opcode, const struct vb_operands *operands)
{
    return opcode == VB_WR_FLUSH && (operands->second & VB_PLACEMENT_PERSISTENT);
}

/* Performs an atomic operation, on whichever route. Returns what was there. */
VB_INLINE uint64_t vb_apply_atomic(uint32_t opcode, void *word, struct vb_operands operands)
{
    if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
        return atomic_fetch_add((_Atomic uint64_t *)word, operands.first);
    atomic_compare_exchange_strong((_Atomic uint64_t *)word, &operands.first, operands.second);
    return operands.first;
}

/*
 * Performs a masked atomic operation on a word of `length` bytes, and writes the response.
 * `arguments` has the operands, and then their masks.
 */
void vb_apply_masked_atomic(uint32_t opcode, void *word, size_t length, const void *arguments,
                            void *response);

/* A vendor's opcodes have the bit of IBV_WC_RECV too. */
static inline bool vb_wc_is_receive(const struct ibv_wc *wc)
{
    return (wc->opcode & IBV_WC_RECV) && wc->opcode < IBV_WC_DRIVER1;
}

/* Safe for any opcode. */
const char *vb_opcode_name(uint32_t opcode);
const char *vb_state_name(uint32_t state);

/* Such as "a remote access error". */
const char *vb_status_phrase(enum ibv_wc_status status);
