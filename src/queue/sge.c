#include "queue/sge.h"

#include "memory/mkeys.h"

VB_INLINE struct vb_section enter(struct vb_sges sges)
{
    struct vb_section section = vb_section_open();

    vb_sges_guard(sges, vb_identity, &section);
    vb_section_enter(&section);
    return section;
}

bool vb_sges_are_direct(struct vb_sges sges)
{
    for (const struct ibv_sge *sge = sges.items; sge < sges.items + sges.count; sge++) {
        if (vb_key_is_indirect(sge->lkey))
            return false;
    }
    return true;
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

static bool copy_part(struct vb_umem_range range, bool stores, char *bytes, char *why)
{
    /* A null region reads as zeros, and swallows what is written. */
    if (!range.address && !stores)
        memset(bytes, 0, range.length);
    if (!range.address)
        return true;
    return stores ? vb_umem_store(range, bytes, why) : vb_umem_load(range, bytes, why);
}

/* For a list that has a key which is not plain, or is faulty. The guard holds the keys. */
static VB_NOINLINE bool copy_slowly(struct vb_sges sges, uint32_t domain, uint32_t flags,
                                    struct vb_piece piece, char *bytes, char *why)
{
    struct vb_buffers buffers;
    const struct iovec *item = buffers.items;

    if (!vb_sges_resolve(sges, domain, flags, piece.total, &buffers, why))
        return false;
    for (const struct ibv_sge *sge = sges.items;
         piece.length && item < buffers.items + buffers.count; sge++) {
        if (!sge->length)
            continue;

        uint32_t skipped = VB_MIN(piece.offset, (uint32_t)item->iov_len);
        uint32_t length = VB_MIN(piece.length, (uint32_t)item->iov_len - skipped);
        uintptr_t address = item->iov_base ? (uintptr_t)item->iov_base + skipped : 0;

        if (length && !copy_part((struct vb_umem_range){sge->lkey, address, length},
                                 flags & VB_LOCAL_WRITE, bytes, why))
            return false;
        piece.offset -= skipped;
        piece.length -= length;
        bytes += length;
        item++;
    }
    return true;
}

static bool has_mkey(struct vb_sges sges)
{
    for (const struct ibv_sge *sge = sges.items; sge < sges.items + sges.count; sge++) {
        if (vb_key_is_mkey(sge->lkey))
            return true;
    }
    return false;
}

static void store_stretch(void *from, char *memory, size_t done, size_t length)
{
    vb_relay_out_in_order(memory, (const char *)from + done, length);
}

static void load_stretch(void *to, char *memory, size_t done, size_t length)
{
    memcpy((char *)to + done, memory, length);
}

/* `piece` is of the element alone. */
static bool copy_element(const struct ibv_sge *sge, uint32_t domain, uint32_t flags,
                         struct vb_piece piece, char *bytes, char *why)
{
    if (vb_key_is_mkey(sge->lkey))
        return vb_mkey_visit(
            &(struct vb_mkey_visit){
                .access = {sge->lkey, domain, flags, sge->addr, piece.total},
                .offset = piece.offset,
                .length = piece.length,
                .noun = "buffer",
                .visitor = flags & VB_LOCAL_WRITE ? store_stretch : load_stretch,
                .context = bytes,
            },
            why);

    struct vb_section section = enter((struct vb_sges){sge, 1});
    bool allowed = copy_slowly((struct vb_sges){sge, 1}, domain, flags, piece, bytes, why);

    vb_section_close(&section);
    return allowed;
}

/* For a list with an mkey, which is followed outside any guard. */
static VB_NOINLINE bool copy_by_element(struct vb_sges sges, uint32_t domain, uint32_t flags,
                                        struct vb_piece piece, char *bytes, char *why)
{
    for (const struct ibv_sge *sge = sges.items; piece.length && sge < sges.items + sges.count;
         sge++) {
        uint32_t used = VB_MIN(sge->length, piece.total);
        uint32_t skipped = VB_MIN(piece.offset, used);
        struct vb_piece part = {used, skipped, VB_MIN(piece.length, used - skipped)};

        if (part.length && !copy_element(sge, domain, flags, part, bytes, why))
            return false;
        piece = (struct vb_piece){piece.total - used, piece.offset - skipped,
                                  piece.length - part.length};
        bytes += part.length;
    }
    return true;
}

/* The usual list is one plain buffer that holds the whole message. The guard holds its key. */
VB_INLINE bool find_sole_buffer(const struct ibv_sge *sge, uint32_t domain, uint32_t flags,
                                uint32_t length, char **buffer)
{
    struct vb_access access = {sge->lkey, domain, flags | VB_KEY_PLAIN, sge->addr, length};
    uint64_t address;

    if (vb_unlikely(sge->length < length ||
                    !vb_key_allows(vb_own_key(sge->lkey), access, &address)))
        return false;
    *buffer = (char *)address;
    return true;
}

static VB_NOINLINE bool store_in_list(struct vb_sges sges, uint32_t domain, uint32_t flags,
                                      struct vb_piece piece, const void *from, char *why)
{
    if (vb_unlikely(has_mkey(sges)))
        return copy_by_element(sges, domain, flags, piece, (char *)from, why);

    struct vb_section section = enter(sges);
    struct vb_buffers buffers;
    bool allowed = true;

    if (vb_unlikely(!vb_sges_resolve(sges, domain, flags, piece.total, &buffers, NULL)))
        allowed = copy_slowly(sges, domain, flags, piece, (char *)from, why);
    else
        vb_relay_scatter(&buffers, piece.offset, from, piece.length);
    vb_section_close(&section);
    return allowed;
}

bool vb_sges_store(struct vb_sges sges, uint32_t domain, struct vb_piece piece, const void *from,
                   char why[VB_SENTENCE_MAX])
{
    const uint32_t flags = VB_LKEY | VB_LOCAL_WRITE;
    char *buffer;

    if (vb_likely(sges.count == 1)) {
        struct vb_section section = enter((struct vb_sges){sges.items, 1});
        bool is_found = find_sole_buffer(sges.items, domain, flags, piece.total, &buffer);

        if (vb_likely(is_found))
            vb_relay_out_in_order(buffer + piece.offset, from, piece.length);
        vb_section_close(&section);
        if (vb_likely(is_found))
            return true;
    }
    return store_in_list(sges, domain, flags, piece, from, why);
}

bool vb_sges_store_through(struct vb_sges sges, uint32_t domain, uint32_t flags, const void *from,
                           uint32_t length)
{
    char why[VB_SENTENCE_MAX];

    return store_in_list(sges, domain, flags, (struct vb_piece){length, 0, length}, from, why);
}

static VB_NOINLINE bool load_from_list(struct vb_sges sges, uint32_t domain, struct vb_piece piece,
                                       struct vb_pace *pace, void *to, char *why)
{
    if (vb_unlikely(has_mkey(sges)))
        return copy_by_element(sges, domain, VB_LKEY, piece, to, why);

    struct vb_section section = enter(sges);
    struct vb_buffers buffers;
    bool allowed = true;

    if (vb_unlikely(!vb_sges_resolve(sges, domain, VB_LKEY, piece.total, &buffers, NULL)))
        allowed = copy_slowly(sges, domain, VB_LKEY, piece, to, why);
    else
        vb_relay_gather(pace, to, &buffers, piece.offset, piece.length);
    vb_section_close(&section);
    return allowed;
}

bool vb_sges_load(struct vb_sges sges, uint32_t domain, struct vb_piece piece, struct vb_pace *pace,
                  void *to, char why[VB_SENTENCE_MAX])
{
    char *buffer;

    if (vb_likely(sges.count == 1)) {
        struct vb_section section = enter((struct vb_sges){sges.items, 1});
        bool is_found = find_sole_buffer(sges.items, domain, VB_LKEY, piece.total, &buffer);

        if (vb_likely(is_found))
            vb_relay_in(pace, to, buffer + piece.offset, piece.length);
        vb_section_close(&section);
        if (vb_likely(is_found))
            return true;
    }
    return load_from_list(sges, domain, piece, pace, to, why);
}
