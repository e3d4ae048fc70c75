/* Long payloads on far links, which go between registered memory and the socket with no copy. */
#pragma once

#include "device/frames.h"
#include "device/sge.h"

/*
 * Sends a frame whose payload is a piece of a message, if the link takes loans and has room, and
 * one plain region has all of the piece. Otherwise it does nothing, and leaves any fault to be
 * found.
 */
bool vb_lend_from_sges(struct vb_link *link, const struct vb_frame *frame, struct vb_sges sges,
                       uint32_t domain, struct vb_piece piece, const void *lender);

/* The same for a response to `access`, which needs no room. */
bool vb_lend_response(struct vb_link *link, const struct vb_frame *frame, struct vb_access access,
                      struct vb_piece piece, const void *lender);

/* As vb_sges_store() for a part without bytes. It shortens the piece to what had come. */
bool vb_take_into_sges(struct vb_link *link, struct vb_sges sges, uint32_t domain,
                       struct vb_piece *piece, char why[VB_SENTENCE_MAX]);

/* Both store what has arrived, with or without bytes. For the second the caller's guard is open. */
VB_INLINE bool vb_arrival_store(const struct vb_arrival *arrival, struct vb_sges sges,
                                uint32_t domain, struct vb_piece *piece, char why[VB_SENTENCE_MAX])
{
    return vb_likely(arrival->payload) ? vb_sges_store(sges, domain, *piece, arrival->payload, why)
                                       : vb_take_into_sges(arrival->link, sges, domain, piece, why);
}

VB_INLINE void vb_arrival_place(const struct vb_arrival *arrival, void *memory,
                                struct vb_piece *piece)
{
    if (vb_likely(arrival->payload))
        vb_relay_out_in_order(memory, arrival->payload, piece->length);
    else
        piece->length =
            vb_link_take(arrival->link, &(struct vb_buffers){1, {{memory, piece->length}}});
}
