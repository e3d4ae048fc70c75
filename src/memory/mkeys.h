/*
 * Mkeys: mlx5's indirect memory keys, which join parts of other keys into one range.
 *
 * As on the adapter, the keys under one are looked up at each access, and need only local rights.
 * Only this process serves an mkey, so peers' requests through it go as frames.
 */
#pragma once

#include "memory/umem.h"

#define VB_MAX_MKEY_ENTRIES 65535
#define VB_MAX_MKEY_DEPTH 4 /* of mkeys under mkeys */

struct vb_mkey_entry {
    uint64_t address;
    uint32_t length;
    uint32_t stride; /* from one repetition to the next */
    uint32_t key;
};

enum vb_mkey_part {
    VB_MKEY_RIGHTS = 1 << 0,
    VB_MKEY_LAYOUT = 1 << 1,
    VB_MKEY_START = 1 << 2,
    VB_MKEY_LENGTH = 1 << 3,
};

/* What a UMR does. The entries are laid end to end, and that block is repeated. */
struct vb_mkey_change {
    uint32_t key; /* with the tag that it is to have */
    uint32_t parts;
    uint32_t rights;
    uint32_t repeats;
    uint32_t count;
    bool makes_free;
    bool stays_free; /* if it is */
    bool must_be_free;
    uint64_t start;
    uint64_t length;
    struct vb_mkey_entry entries[];
};

/* Starts zeroed, but for the first four members. The others are this module's. */
struct vb_mkey {
    uint32_t domain;
    uint32_t capacity; /* in entries */
    bool takes_umrs;
    bool peers_invalidate;

    uint32_t key;
    uint32_t index;
    uint32_t rights;
    uint32_t repeats;
    uint32_t count;
    uint64_t start;
    uint64_t length;
    struct vb_mkey_entry *entries;
    uint64_t *ends; /* of each entry, within the block */
};

/* Gives it a key, and applies `first`, of whose key only the tag counts. Explains an error. */
int vb_mkey_open(struct vb_mkey *mkey, const struct vb_mkey_change *first, const char *call);
void vb_mkey_close(struct vb_mkey *mkey);

/* Holds no guard. On failure `why` gets a clause. */
bool vb_mkey_change(const struct vb_mkey_change *change, uint32_t domain,
                    char why[VB_SENTENCE_MAX]);

/* Holds no guard. On failure `why` gets a clause. */
bool vb_mkey_invalidate(uint32_t key, uint32_t domain, bool is_remote, char why[VB_SENTENCE_MAX]);

struct vb_mkey_visit {
    struct vb_access access; /* the whole of it, which the mkey must allow */
    uint64_t offset;         /* of the part to visit */
    uint64_t length;
    bool is_one_word; /* so it must lie together, and be aligned */
    const char *noun; /* such as "write" */
    vb_umem_visitor *visitor;
    void *context;
};

/* Visits each stretch in turn, under a guard of its own. */
bool vb_mkey_visit(const struct vb_mkey_visit *visit, char why[VB_SENTENCE_MAX]);
