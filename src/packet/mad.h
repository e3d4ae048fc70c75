/* The connection manager's messages as InfiniBand's management datagrams (MADs), for QP 1. */
#pragma once

#include "packet/cm_message.h"
#include "packet/packet.h"

#define VB_MAD_SIZE 256

/* Places in a packet from its BTH on, by which it is steered before anything is read. */
#define VB_MAD_AT (VB_BTH_SIZE + 8)
#define VB_MAD_ATTRIBUTE_AT (VB_MAD_AT + 16)
#define VB_MAD_FIRST_ID_AT (VB_MAD_AT + 24)
#define VB_MAD_SECOND_ID_AT (VB_MAD_AT + 28)
#define VB_MAD_SERVICE_AT (VB_MAD_AT + 32)

enum vb_mad_attribute {
    VB_MAD_REQ = 0x10,
    VB_MAD_MRA,
    VB_MAD_REJ,
    VB_MAD_REP,
    VB_MAD_RTU,
    VB_MAD_DREQ,
    VB_MAD_DREP,
    VB_MAD_SIDR_REQ,
    VB_MAD_SIDR_REP,
};

/* A MAD names an id by the high half of its handle. One that has been read has 0 as the low half.
 */
static inline uint32_t vb_communication_id(uint64_t handle)
{
    return (uint32_t)(handle >> 32);
}

struct vb_mad {
    struct vb_cm_header header;
    struct vb_cm_body body;
    uint64_t transaction;
    uint32_t receiving_qp; /* the connection's, at the receiver of a DISCONNECT */
    bool is_lookup;        /* of a datagram queue pair (SIDR) */
};

/* The reason that a REJ gives for a cause. */
uint8_t vb_cm_reject_reason(enum vb_cm_cause cause);

/* The status that a SIDR_REP gives for a cause. */
uint8_t vb_cm_lookup_status(enum vb_cm_cause cause);

/* The communication id that a MAD is for, or 0 if it names none. */
uint32_t vb_mad_addressee(const uint8_t bytes[VB_MAD_SIZE]);

/* Writes a MAD, and gives the packet that carries it, without its envelope. */
struct vb_packet vb_mad_write(const struct vb_mad *mad, uint8_t bytes[VB_MAD_SIZE]);

enum vb_mad_form {
    VB_MAD_IS_SOUND,
    VB_MAD_IS_FOREIGN,  /* it is not one of the connection manager's that we know */
    VB_MAD_IS_UNSERVED, /* a request to be rejected, as `header.cause` and `body.reason` say */
};

/* A request gets its addresses from the envelope, and not from what it says of itself. */
enum vb_mad_form vb_mad_read(const struct vb_packet *packet, struct vb_mad *mad);
