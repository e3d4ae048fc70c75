/* Long payloads on far links, which go between registered memory and the socket with no copy. */
#pragma once

#include "queue/sge.h"
#include "wire/frame/frames.h"

/*
 * Sends a frame whose payload is a piece of a message, if the link takes loans and has room, and
 * one plain region has all of the piece. Otherwise it does nothing, and leaves any mistake to be
 * found.
 */
bool vb_lend_from_sges(struct vb_link *link, const struct vb_frame *frame, struct vb_sges sges,
                       uint32_t domain, struct vb_piece piece, const void *lender);

/* Lends the link a piece of the response to `access`. It needs no room on the link. */
bool vb_lend_response(struct vb_link *link, const struct vb_frame *frame, struct vb_access access,
                      struct vb_piece piece, const void *lender);
