#include "device/sge.h"

VB_INLINE struct vb_section enter(struct vb_sges sges)
{
    struct vb_section section = vb_section_open();

    vb_sges_guard(sges, vb_identity, &section);
    vb_section_enter(&section);
    return section;
}

VB_INLINE bool is_one_plain_buffer(const struct vb_buffers *buffers)
{
    return buffers->count == 1 && buffers->items[0].iov_base;
}

bool vb_sges_store(struct vb_sges sges, uint32_t domain, struct vb_piece piece, const void *from,
                   char why[VB_SENTENCE_MAX])
{
    struct vb_section section = enter(sges);
    struct vb_buffers buffers;
    bool allowed =
        vb_sges_resolve(sges, domain, VB_LKEY | VB_LOCAL_WRITE, piece.total, &buffers, why);

    if (vb_likely(allowed && is_one_plain_buffer(&buffers)))
        vb_copy_in_order((char *)buffers.items[0].iov_base + piece.offset, from, piece.length);
    else if (allowed)
        vb_scatter(&buffers, piece.offset, from, piece.length);
    vb_section_close(&section);
    return allowed;
}

bool vb_sges_load(struct vb_sges sges, uint32_t domain, struct vb_piece piece, void *to,
                  char why[VB_SENTENCE_MAX])
{
    struct vb_section section = enter(sges);
    struct vb_buffers buffers;
    bool allowed = vb_sges_resolve(sges, domain, VB_LKEY, piece.total, &buffers, why);

    if (vb_likely(allowed && is_one_plain_buffer(&buffers)))
        vb_copy_in_order(to, (char *)buffers.items[0].iov_base + piece.offset, piece.length);
    else if (allowed)
        vb_gather(to, &buffers, piece.offset, piece.length);
    vb_section_close(&section);
    return allowed;
}
