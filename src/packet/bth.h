/* What the base transport header (BTH) of a packet goes by: transports, MTUs and PSNs. */
#pragma once

#include "base/compiler.h"

/* Packet sequence numbers and QP numbers both have 24 bits. */
#define VB_PSN_MASK UINT32_C(0xffffff)
#define VB_QPN_MASK UINT32_C(0xffffff)

enum vb_transport {
    VB_RC,
    VB_UC,
    VB_UD,
    VB_XRC_SEND,
    VB_XRC_RECV,
    VB_DCI,
    VB_DCT,
    VB_SRD,
    VB_TRANSPORT_COUNT,
};

static inline const char *vb_transport_name(enum vb_transport transport)
{
    static const char *const names[] = {"RC",          "UC",  "UD",  "XRC send",
                                        "XRC receive", "DCI", "DCT", "SRD"};

    return transport < VB_COUNT(names) ? names[transport] : "unknown";
}

/* Whether its requests are acknowledged. */
static inline bool vb_is_reliable(enum vb_transport transport)
{
    return transport != VB_UC && transport != VB_UD;
}

VB_INLINE uint32_t vb_mtu_bytes(uint32_t mtu)
{
    return UINT32_C(128) << mtu;
}

/* How many PSNs a message takes. */
VB_INLINE uint32_t vb_packets(uint32_t length, uint32_t mtu)
{
    return length ? ((length - 1) >> (7 + mtu)) + 1 : 1;
}

VB_INLINE uint32_t vb_psn_add(uint32_t psn, uint32_t packets)
{
    return (psn + packets) & VB_PSN_MASK;
}

/* How far one PSN is ahead of another. Half of all PSNs are behind, which gives a negative number.
 */
VB_INLINE int32_t vb_psn_lead(uint32_t psn, uint32_t other)
{
    return (int32_t)((psn - other) << 8) >> 8;
}
