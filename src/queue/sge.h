/* Turning a work request's scatter/gather list into this process's own buffers. */
#pragma once

#include "adapter/abi.h"
#include "adapter/limits.h"
#include "memory/device_addresses.h"
#include "memory/guard.h"
#include "memory/keys.h"
#include "memory/relay.h"

struct vb_sges {
    const struct ibv_sge *items;
    uint32_t count;
};

_Static_assert(VB_MAX_SGE <= VB_BUFFERS_MAX, "a list fits its buffers, and a guard");

/* What makes a key a good lkey. */
#define VB_LKEY (VB_KEY_LIVE | VB_KEY_REGION)

VB_INLINE uint64_t vb_sges_length(struct vb_sges sges)
{
    uint64_t length = 0;

    for (uint32_t i = 0; i < sges.count; i++)
        length += sges.items[i].length;
    return length;
}

VB_INLINE void vb_sges_guard(struct vb_sges sges, uint64_t owner, struct vb_section *section)
{
    for (uint32_t i = 0; i < sges.count; i++)
        vb_section_add(section, vb_token(owner, VB_TOKEN_KEY, sges.items[i].lkey));
}

/* Inline data has no keys. */
VB_INLINE void vb_sges_take_as_given(struct vb_sges sges, struct vb_buffers *buffers)
{
    for (uint32_t i = 0; i < sges.count; i++) {
        vb_check_inline_source(sges.items[i].addr, sges.items[i].length);
        buffers->items[i] = (struct iovec){(void *)sges.items[i].addr, sges.items[i].length};
    }
    buffers->count = sges.count;
}

/*
 * Checks the elements that the first `length` bytes touch, for keys with `flags`. With a `why` it
 * allows every kind of region and says what was wrong; without, it allows only plain ones. The
 * buffer of an indirect key is where its bytes were registered, which they may have left.
 */
VB_INLINE bool vb_sges_resolve(struct vb_sges sges, uint32_t domain, uint32_t flags,
                               uint32_t length, struct vb_buffers *buffers, char *why)
{
    uint32_t count = 0;

    for (const struct ibv_sge *sge = sges.items; length && sge < sges.items + sges.count; sge++) {
        uint32_t used = VB_MIN(sge->length, length);
        struct vb_access access = {sge->lkey, domain, flags | VB_KEY_PLAIN, sge->addr, used};
        uint64_t address;

        if (used == 0)
            continue;
        if (vb_likely(vb_key_allows(vb_own_key(sge->lkey), access, &address))) {
            buffers->items[count].iov_base = (void *)address;
        } else {
            struct vb_access any = {sge->lkey, domain, flags, sge->addr, used};

            if (!why || !vb_key_resolve(&any, 0, "buffer", &buffers->items[count].iov_base, why))
                return false;
        }
        buffers->items[count++].iov_len = used;
        length -= used;
    }
    buffers->count = count;
    return true;
}

/* Whether the guard has found no key of the list indirect. */
bool vb_sges_are_direct(struct vb_sges sges);

/* As vb_sges_resolve() for a list of plain regions and kernel dma-bufs, whose accesses it begins.
 */
bool vb_sges_begin_dma_bufs(struct vb_sges sges, uint32_t domain, uint32_t flags, uint32_t length,
                            struct vb_buffers *buffers);

/* Part of a message of `total` bytes. */
struct vb_piece {
    uint32_t total;
    uint32_t offset;
    uint32_t length;
};

/* Checks the list for the whole message, and copies a piece into it, under a guard of its own. */
bool vb_sges_store(struct vb_sges sges, uint32_t domain, struct vb_piece piece, const void *from,
                   char why[VB_SENTENCE_MAX]);

/* As vb_sges_store(), the other way. */
bool vb_sges_load(struct vb_sges sges, uint32_t domain, struct vb_piece piece, struct vb_pace *pace,
                  void *to, char why[VB_SENTENCE_MAX]);

/* As vb_sges_store() for a whole message, through keys with `flags`. */
bool vb_sges_store_through(struct vb_sges sges, uint32_t domain, uint32_t flags, const void *from,
                           uint32_t length);
