/* Work requests and syndromes, as packets have them. It needs no lock. */
#pragma once

#include "execute/job.h"
#include "packet/packet.h"
#include "queue/wqe.h"

/*
 * Gives a packet the operation, headers and length for `length` bytes of a request from `offset`
 * on. The packet's opcode is that of its service before. A READ asks for those bytes.
 */
void vb_roce_describe_request(struct vb_packet *packet, const struct vb_wqe *wqe, uint32_t offset,
                              uint32_t length);

/* The same for a piece of a READ's response. */
void vb_roce_describe_response(struct vb_packet *packet, struct vb_piece piece);

/* The work request that a request's packet is of. Only a last packet shows an immediate. */
uint32_t vb_roce_work_of(uint8_t opcode);

/* Whether only a response completes such a work request. That takes one of the responder's
 * resources. */
static inline bool vb_roce_has_response(uint32_t work)
{
    return vb_operations[work].traits & (VB_FETCHES | VB_OPERANDS | VB_ONE_WORD);
}

struct vb_operands vb_roce_operands_of(const struct vb_packet *packet);

/* The AETH's syndrome, without a timer. 0 where an adapter says nothing. */
uint8_t vb_roce_aeth_of(enum vb_syndrome syndrome);
