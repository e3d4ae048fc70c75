#include "wire/frame/lending.h"

static void find_loan(struct vb_sges sges, uint32_t domain, struct vb_piece piece,
                      struct vb_loan *loan)
{
    struct vb_buffers buffers;
    const struct ibv_sge *sge = sges.items;

    /* All of the list, so that no piece of a faulty message is sent. */
    if (!vb_sges_resolve(sges, domain, VB_LKEY, piece.total, &buffers, NULL))
        return;
    for (; piece.offset >= sge->length; sge++)
        piece.offset -= sge->length;

    struct vb_access access = {sge->lkey, domain, VB_LKEY | VB_KEY_PLAIN, sge->addr + piece.offset,
                               piece.length};
    uint64_t address;

    if (piece.length > sge->length - piece.offset ||
        !vb_key_allows(vb_own_key(sge->lkey), access, &address))
        return;
    loan->bytes = (const void *)address;
    loan->key = sge->lkey;
}

static bool lend_or_abandon(struct vb_link *link, const struct vb_frame *frame,
                            const struct vb_loan *loan)
{
    if (loan->bytes)
        vb_link_lend(link, VB_SERVICE_TRANSPORT, frame, loan);
    else
        vb_link_abandon(link);
    return loan->bytes;
}

bool vb_lend_from_sges(struct vb_link *link, const struct vb_frame *frame, struct vb_sges sges,
                       uint32_t domain, struct vb_piece piece, const void *lender)
{
    struct vb_loan loan = {.length = piece.length, .lender = lender};

    if (!vb_link_begin_loan(link, piece.length, false))
        return false;
    find_loan(sges, domain, piece, &loan);
    return lend_or_abandon(link, frame, &loan);
}

bool vb_lend_response(struct vb_link *link, const struct vb_frame *frame, struct vb_access access,
                      struct vb_piece piece, const void *lender)
{
    struct vb_loan loan = {.length = piece.length, .key = access.key, .lender = lender};
    uint64_t address;

    if (!vb_link_begin_loan(link, piece.length, true))
        return false;
    access.flags |= VB_KEY_PLAIN;
    if (vb_key_allows(vb_own_key(access.key), access, &address))
        loan.bytes = (const char *)address + piece.offset;
    return lend_or_abandon(link, frame, &loan);
}
