/* The connection manager's messages as InfiniBand's management datagrams (MADs), for QP 1. */
#pragma once

#include "packet/cm_message.h"
#include "packet/packet.h"

#define VB_MAD_SIZE 256

/* The reason that a REJ gives for a cause. */
uint8_t vb_cm_reject_reason(enum vb_cm_cause cause);

/*
 * Writes the MAD of a message between connected ids, and gives the packet that carries it, without
 * its addresses. `receiving_qp` is the number of the connection's QP at the message's receiver.
 */
struct vb_packet vb_mad_packet(const struct vb_cm_header *header, const struct vb_cm_body *body,
                               uint32_t receiving_qp, uint8_t mad[VB_MAD_SIZE]);
