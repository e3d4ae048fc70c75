/* The rules of each kind of work request, and the names of things for explanations. */
#pragma once

#include "adapter/abi.h"

#define VB_PSN_MASK UINT32_C(0xffffff)
#define VB_GRH_SIZE 40

enum vb_transport {
    VB_RC,
    VB_UC,
    VB_UD,
    VB_XRC_SEND,
    VB_XRC_RECV,
    VB_DCI,
    VB_DCT,
    VB_TRANSPORT_COUNT,
};

static inline bool vb_is_reliable(enum vb_transport transport)
{
    return transport != VB_UC && transport != VB_UD;
}

static inline bool vb_is_dc(enum vb_transport transport)
{
    return transport == VB_DCI || transport == VB_DCT;
}

enum vb_trait {
    VB_CARRIES_DATA = 1 << 0,
    VB_FETCHES = 1 << 1, /* it is complete when its response has come */
    VB_TAKES_RECEIVE = 1 << 2,
    VB_IMMEDIATE = 1 << 3,
    VB_INVALIDATES = 1 << 4,
    VB_OPERANDS = 1 << 5, /* it has two, in `wr.atomic` */
    VB_ONE_WORD = 1 << 6,
    VB_LOCAL = 1 << 7,
    VB_BUILDER_ONLY = 1 << 8, /* ibv_post_send cannot express it */
};

struct vb_operation {
    const char *name;
    const char *noun;
    uint16_t traits;
    uint16_t right; /* that it needs of a remote key; 0 if it names none */
    uint8_t transports;
    uint8_t completion;
};

extern const struct vb_operation vb_operations[VB_WR_COUNT] VB_HIDDEN;

VB_INLINE bool vb_operation_exists(uint32_t opcode, enum vb_transport transport)
{
    return opcode < VB_WR_COUNT && (vb_operations[opcode].transports & 1 << transport);
}

VB_INLINE uint32_t vb_mtu_bytes(uint32_t mtu)
{
    return UINT32_C(128) << mtu;
}

/* How many PSNs a message takes, as it would on a wire. */
VB_INLINE uint32_t vb_packets(uint32_t length, uint32_t mtu)
{
    return length ? ((length - 1) >> (7 + mtu)) + 1 : 1;
}

VB_INLINE uint32_t vb_psn_add(uint32_t psn, uint32_t packets)
{
    return (psn + packets) & VB_PSN_MASK;
}

const char *vb_transport_name(enum vb_transport transport);
const char *vb_state_name(uint32_t state);

/* Such as "a remote access error". */
const char *vb_status_phrase(enum ibv_wc_status status);
