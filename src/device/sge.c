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

bool vb_sges_begin_dma_bufs(struct vb_sges sges, uint32_t domain, uint32_t flags, uint32_t length,
                            struct vb_buffers *buffers)
{
    char why[VB_SENTENCE_MAX];

    for (const struct ibv_sge *sge = sges.items; sge < sges.items + sges.count; sge++) {
        const struct vb_key_entry *entry = vb_own_key(sge->lkey);

        if (!vb_key_has(entry, sge->lkey, VB_KEY_PLAIN) &&
            !vb_key_has(entry, sge->lkey, VB_KEY_DMA_BUF))
            return false;
    }
    return vb_sges_resolve(sges, domain, flags, length, buffers, why);
}

bool vb_sges_store(struct vb_sges sges, uint32_t domain, struct vb_piece piece, const void *from,
                   char why[VB_SENTENCE_MAX])
{
    struct vb_section section = enter(sges);
    struct vb_buffers buffers;
    bool allowed =
        vb_sges_resolve(sges, domain, VB_LKEY | VB_LOCAL_WRITE, piece.total, &buffers, why);

    if (vb_likely(allowed && is_one_plain_buffer(&buffers)))
        vb_relay_out_in_order((char *)buffers.items[0].iov_base + piece.offset, from, piece.length);
    else if (allowed)
        vb_relay_scatter(&buffers, piece.offset, from, piece.length);
    vb_section_close(&section);
    return allowed;
}

bool vb_sges_load(struct vb_sges sges, uint32_t domain, struct vb_piece piece, struct vb_pace *pace,
                  void *to, char why[VB_SENTENCE_MAX])
{
    struct vb_section section = enter(sges);
    struct vb_buffers buffers;
    bool allowed = vb_sges_resolve(sges, domain, VB_LKEY, piece.total, &buffers, why);

    if (vb_likely(allowed && is_one_plain_buffer(&buffers)))
        vb_relay_in(pace, to, (char *)buffers.items[0].iov_base + piece.offset, piece.length);
    else if (allowed)
        vb_relay_gather(pace, to, &buffers, piece.offset, piece.length);
    vb_section_close(&section);
    return allowed;
}
