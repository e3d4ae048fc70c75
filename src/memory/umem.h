/*
 * A umem is the program's memory under a region, which an adapter's driver would pin.
 *
 * Nothing here can pin, so a umem follows its pages instead. While they lie where they were
 * registered, its key is plain and names their addresses. Once the program has unmapped, discarded,
 * moved or protected any of them, the key is *indirect*: only this process serves it, by the calls
 * below, which find each page wherever it is now.
 */
#pragma once

#include "memory/keys.h"

struct vb_umem;

/* As vb_pages_acquire(), but it may also return ENOMEM. */
int vb_umem_get(uintptr_t address, size_t length, bool writable, struct vb_umem **umem,
                char why[VB_SENTENCE_MAX]);

/* Its key has been retired, if it had one. Does nothing for NULL. */
void vb_umem_put(struct vb_umem *umem);

bool vb_umem_is_shared(const struct vb_umem *umem);

/* In place of vb_key_publish(). `flags` has no kind of key in it. */
void vb_umem_publish(struct vb_umem *umem, uint32_t key, const struct vb_key_range *range,
                     uint32_t flags);

/* In place of vb_key_retire(), for any key. */
void vb_umem_retire(uint32_t key);

/* Bytes of a region, by the addresses at which they were registered. */
struct vb_umem_range {
    uint32_t key; /* the region's. One that has no umem names addresses. */
    uint64_t address;
    size_t length;
};

/* Is given each contiguous stretch in turn, `done` bytes into the range. It must not allocate. */
typedef void vb_umem_visitor(void *context, char *memory, size_t done, size_t length);

/* Returns false, with a clause in `why`, if some of the pages are out of reach. */
bool vb_umem_visit(struct vb_umem_range range, bool writes, vb_umem_visitor *visitor, void *context,
                   char why[VB_SENTENCE_MAX]);

/* Copies into the range. Fails as vb_umem_visit() does. */
bool vb_umem_store(struct vb_umem_range range, const void *from, char why[VB_SENTENCE_MAX]);

/* Copies out of the range. Fails as vb_umem_visit() does. */
bool vb_umem_load(struct vb_umem_range range, void *to, char why[VB_SENTENCE_MAX]);

/* Where a range now starts, or 0 if that is nowhere. It is shortened to what lies together there.
 */
uintptr_t vb_umem_locate(struct vb_umem_range *range);

/* Where bytes of a umem are now, or 0 unless they lie together and the program can reach them. */
uintptr_t vb_umem_find(const struct vb_umem *umem, uint64_t address, size_t length);

/* Whether some pages of a range are no longer those that the program has at its addresses. */
bool vb_umem_is_stale(struct vb_umem_range range);

bool vb_umem_is_indirect(uint32_t key);

/*
 * Keeps every key from becoming indirect, so that an address can be used with no guard. Gives a
 * count that rises whenever one has. Allocate nothing and wait for nothing under it.
 */
uint64_t vb_umems_read_lock(void);
void vb_umems_read_unlock(void);
