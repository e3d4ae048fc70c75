/*
 * The key table: what each key of a process allows. Peers read it, and check requests themselves.
 */
#pragma once

#include "memory/pages.h"
#include "memory/tables.h"

/* A key is five bits that differ between processes, an index, and a tag that changes with reuse. */
#define VB_KEY_TAG_BITS 8
#define VB_KEY_COUNT (UINT32_C(1) << 19)

enum vb_key_flag {
    /* The rights have the values of their IBV_ACCESS namesakes. */
    VB_LOCAL_WRITE = 1 << 0,
    VB_REMOTE_WRITE = 1 << 1,
    VB_REMOTE_READ = 1 << 2,
    VB_REMOTE_ATOMIC = 1 << 3,
    VB_MW_BIND = 1 << 4,
    VB_FLUSH_GLOBAL = 1 << 8,
    VB_FLUSH_PERSISTENT = 1 << 9,

    VB_KEY_LIVE = 1 << 16, /* new accesses may begin */
    VB_KEY_HELD = 1 << 17, /* accesses that have begun may finish */
    VB_KEY_SHARED = 1 << 18,
    VB_KEY_REGION = 1 << 19, /* not a window, so it may be an lkey */
    VB_KEY_PLAIN = 1 << 20,  /* it names addresses: it is no window, nor one of the next four */
    VB_KEY_ON_DEMAND = 1 << 21,
    VB_KEY_NULL = 1 << 22,
    VB_KEY_DMA_BUF = 1 << 23,  /* of the kernel's, so each access must be bracketed */
    VB_KEY_INDIRECT = 1 << 25, /* its bytes are reached only by the calls in umem.h */

    VB_KEY_UMEM = 1 << 26,    /* it is plain or indirect, and may change between the two */
    VB_KEY_RELAXED = 1 << 27, /* writes to it may land in any order, as only the checker's do */
    VB_KEY_MKEY = 1 << 28,    /* it names parts of other keys: see mkeys.h. It is indirect too. */
    VB_KEY_REVOKED = 1 << 24, /* by a peer memory client; it only chooses the explanation */
};

#define VB_KEY_RIGHTS                                                                              \
    (VB_LOCAL_WRITE | VB_REMOTE_WRITE | VB_REMOTE_READ | VB_REMOTE_ATOMIC | VB_MW_BIND |           \
     VB_FLUSH_GLOBAL | VB_FLUSH_PERSISTENT)

#define VB_WRITING_RIGHTS (VB_LOCAL_WRITE | VB_REMOTE_WRITE | VB_REMOTE_ATOMIC)

/* No queue pair has it, so the device's own memory is out of programs' reach. */
#define VB_DEVICE_DOMAIN 0

struct vb_key_range {
    uint64_t start; /* as requests name it */
    uint64_t length;
    uint64_t address; /* of `start`, in the owner */
    uint32_t domain;
    uint32_t bound_qp; /* the one QP that a window may be used through, or 0 */
};

struct vb_key_entry {
    /* The key, above its flags. While it is held, `range` is constant. */
    _Alignas(VB_CACHE_LINE) _Atomic uint64_t state;
    struct vb_key_range range;
    _Atomic uint64_t serial; /* never repeats */
    /* For the owner. */
    _Atomic uint32_t receiver; /* the queue that has receives with it, VB_MANY_RECEIVERS or 0 */
    union {
        uint32_t next_vacant;
        uint32_t window; /* the place of a window, or of an mkey, in the table of them */
    };
    union {
        uint32_t windows; /* how many are bound to a region */
        uint32_t region;  /* the key of the one that a window is bound to */
    };
    int dma_buf; /* the descriptor, with VB_KEY_DMA_BUF */
};

#define VB_MANY_RECEIVERS UINT32_MAX

/* Where the shared pages of a key are. With several runs, `run` locates the list in the arena. */
struct vb_key_share {
    uint64_t start;
    uint64_t end;
    uint64_t run_count;
    struct vb_run run;
};

_Static_assert(sizeof(struct vb_key_entry) == 64, "shared layout");
_Static_assert(sizeof(struct vb_key_share) == 64, "shared layout");
_Static_assert(VB_AT_SHARES + VB_KEY_COUNT * sizeof(struct vb_key_share) <= VB_ARENA_FIXED_SIZE,
               "the shares fit");

VB_INLINE uint32_t vb_key_index(uint32_t key)
{
    return (key >> VB_KEY_TAG_BITS) % VB_KEY_COUNT;
}

/* One shift and one mask, which compilers do not make of an index into the table. */
VB_INLINE struct vb_key_entry *vb_key_in(const void *table, uint32_t key)
{
    const uint32_t size = sizeof(struct vb_key_entry);

    return (struct vb_key_entry *)((char *)table + (key / ((1 << VB_KEY_TAG_BITS) / size) &
                                                    (VB_KEY_COUNT - 1) * size));
}

VB_INLINE struct vb_key_entry *vb_own_key(uint32_t key)
{
    return vb_key_in(vb_tables + VB_AT_KEYS, key);
}

static inline uint64_t vb_key_share_offset(uint32_t key)
{
    return VB_AT_SHARES + vb_key_index(key) * sizeof(struct vb_key_share);
}

VB_INLINE bool vb_key_has(const struct vb_key_entry *entry, uint32_t key, uint32_t flags)
{
    uint64_t wanted = (uint64_t)key << 32 | flags;

    /* Pairs with the release in vb_key_publish(). */
    return (vb_load_acquire(&entry->state) & ((uint64_t)UINT32_MAX << 32 | flags)) == wanted;
}

static inline bool vb_key_is_indirect(uint32_t key)
{
    return vb_key_has(vb_own_key(key), key, VB_KEY_INDIRECT);
}

VB_INLINE bool vb_key_is_mkey(uint32_t key)
{
    return vb_key_has(vb_own_key(key), key, VB_KEY_MKEY);
}

/* The key itself, or for a window its region's. */
static inline uint32_t vb_key_region(uint32_t key)
{
    return vb_key_has(vb_own_key(key), key, VB_KEY_REGION) ? key : vb_own_key(key)->region;
}

VB_INLINE bool vb_fits(uint64_t offset, uint64_t length, uint64_t room)
{
    return length <= room && offset <= room - length;
}

VB_INLINE bool vb_range_covers(const struct vb_key_range *range, uint64_t start, uint64_t length)
{
    return vb_fits(start - range->start, length, range->length);
}

struct vb_access {
    uint32_t key;
    uint32_t domain;
    uint32_t flags; /* that the key must have */
    uint64_t start;
    uint64_t length;
};

/* The one check of every access, local or remote, on every route. Gives the owner's address. */
VB_INLINE bool vb_key_allows(const struct vb_key_entry *entry, struct vb_access access,
                             uint64_t *address)
{
    if (!vb_key_has(entry, access.key, access.flags) || entry->range.domain != access.domain ||
        !vb_range_covers(&entry->range, access.start, access.length))
        return false;
    *address = entry->range.address + (access.start - entry->range.start);
    return true;
}

/*
 * Checks an access to our own memory through queue pair `qp`, and makes on-demand pages present or
 * a dma-buf coherent. `*memory` is NULL for a null region, and for an indirect key is only where
 * the bytes were registered. On failure `why` gets a clause about the `noun`, such as "write". The
 * caller's section holds the key, and the access ends with it.
 */
bool vb_key_resolve(const struct vb_access *access, uint32_t qp, const char *noun, void **memory,
                    char why[VB_SENTENCE_MAX]);

/* Such as "IBV_ACCESS_REMOTE_READ", for the first right in `flags`. */
const char *vb_right_name(uint32_t flags);

/* Says why vb_key_allows() refused an access to our own memory. */
void vb_key_describe_refusal(const struct vb_access *access, const char *noun,
                             char why[VB_SENTENCE_MAX]);

/* Makes pages present. Returns false if they are not mapped, or lack the protection. */
bool vb_fault_in(uint64_t address, uint64_t length, bool writable);

/* Takes a key that allows nothing yet. Returns 0 or an error that it has explained. */
int vb_key_create(uint32_t *key);

/* Says where a key's pages are, before it is published with VB_KEY_SHARED. False if it cannot. */
bool vb_key_share(uint32_t key, const struct vb_share *share);

/* Makes a key that is not held live. Its tag may differ from the last. */
void vb_key_publish(uint32_t key, const struct vb_key_range *range, uint32_t flags);

/* Keys published from now on have higher serials. */
uint64_t vb_key_last_serial(void);

/* Returns when no access through the key is under way. It stays held until it is retired. */
void vb_key_revoke(uint32_t key, const char *call);
void vb_key_retire(uint32_t key);

/* Makes a plain key indirect. False if those who saw it plain did not finish in time. */
bool vb_key_divert(uint32_t key, uint64_t patience, const char *call);
void vb_key_make_plain(uint32_t key);

/* Has peers drop their views of a key that is not plain. */
void vb_key_unshare(uint32_t key);

/* Lets peers map the pages of a live key that had none shared. */
void vb_key_reshare(uint32_t key, const struct vb_share *share);

/* Has refusals of the key blame its peer memory client, until it is published again. */
static inline void vb_key_mark_revoked(uint32_t key)
{
    atomic_fetch_or(&vb_own_key(key)->state, VB_KEY_REVOKED);
}

/* Has a revocation also call `recall`, which ends any use of the key that outlasts its guard. */
void vb_keys_set_recaller(void (*recall)(uint32_t key));

/* For a key that is not held. */
void vb_key_destroy(uint32_t key);
