#include "execute/payload.h"

bool vb_payload_read_into(const struct vb_payload *payload, struct vb_sges sges, uint32_t domain,
                          struct vb_piece *piece, char why[VB_SENTENCE_MAX])
{
    struct vb_section section = vb_section_open();
    struct vb_buffers buffers;
    struct vb_buffers slice;

    vb_sges_guard(sges, vb_identity, &section);
    vb_section_enter(&section);

    bool is_direct = vb_sges_are_direct(sges);
    bool allowed =
        vb_sges_resolve(sges, domain, VB_LKEY | VB_LOCAL_WRITE, piece->total, &buffers, why);

    /* Bytes that are not read here come again, in a buffer of the wire's. */
    if (allowed && !is_direct) {
        piece->length = 0;
    } else if (allowed) {
        vb_buffers_slice(&buffers, piece->offset, piece->length, &slice);
        piece->length = payload->read(payload->source, &slice);
    }
    vb_section_close(&section);
    return allowed;
}
