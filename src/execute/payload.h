/* The bytes of a piece of a message, which may be still to be read from wherever they come. */
#pragma once

#include "queue/sge.h"

struct vb_payload {
    const void *bytes; /* NULL if they have to be read */
    /* Reads what has come into buffers of the piece's length, and gives how much that was. */
    uint32_t (*read)(void *source, const struct vb_buffers *buffers);
    void *source;
};

bool vb_payload_read_into(const struct vb_payload *payload, struct vb_sges sges, uint32_t domain,
                          struct vb_piece *piece, char why[VB_SENTENCE_MAX]);

/* As vb_sges_store(). A piece that has to be read is shortened to what had come. */
VB_INLINE bool vb_payload_store(const struct vb_payload *payload, struct vb_sges sges,
                                uint32_t domain, struct vb_piece *piece, char why[VB_SENTENCE_MAX])
{
    return vb_likely(payload->bytes) ? vb_sges_store(sges, domain, *piece, payload->bytes, why)
                                     : vb_payload_read_into(payload, sges, domain, piece, why);
}

/*
 * Stores `length` bytes of a piece from `done` on. The caller's guard is open. A piece that has to
 * be read is shortened to what had come, or to nothing unless it is to be stored all in one place.
 */
VB_INLINE void vb_payload_place(const struct vb_payload *payload, void *memory, size_t done,
                                size_t length, struct vb_piece *piece)
{
    if (vb_likely(payload->bytes))
        vb_relay_out_in_order(memory, (const char *)payload->bytes + done, length);
    else if (length == piece->length)
        piece->length = payload->read(payload->source, &(struct vb_buffers){1, {{memory, length}}});
    else
        piece->length = 0;
}
