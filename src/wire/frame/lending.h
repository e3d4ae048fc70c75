/* Long payloads on far links, which go between registered memory and the socket with no copy. */
#pragma once

#include "queue/sge.h"
#include "wire/frame/frames.h"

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

/* Stores what has arrived, with or without bytes. */
VB_INLINE bool vb_arrival_store(const struct vb_arrival *arrival, struct vb_sges sges,
                                uint32_t domain, struct vb_piece *piece, char why[VB_SENTENCE_MAX])
{
    return vb_likely(arrival->payload) ? vb_sges_store(sges, domain, *piece, arrival->payload, why)
                                       : vb_take_into_sges(arrival->link, sges, domain, piece, why);
}

/*
 * Stores `length` bytes of a piece from `done` on. The caller's guard is open. A piece without
 * bytes is shortened to what had come, or to nothing unless it is to be stored all in one place.
 */
VB_INLINE void vb_arrival_place(const struct vb_arrival *arrival, void *memory, size_t done,
                                size_t length, struct vb_piece *piece)
{
    if (vb_likely(arrival->payload))
        vb_relay_out_in_order(memory, (const char *)arrival->payload + done, length);
    else if (length == piece->length)
        piece->length = vb_link_take(arrival->link, &(struct vb_buffers){1, {{memory, length}}});
    else
        piece->length = 0;
}
