/*
 * Copying pages into the arena and out of it, leaving out those that were never touched. Nothing
 * here reads or writes memory other than its arguments and the pages, so it may run under a freeze.
 */
#pragma once

#include "memory/pages/maps.h"

struct vb_copier {
    int arena;
    int pagemap; /* or -1 */
    size_t page_size;
};

/* A stretch of the arena that has pages. */
struct vb_data {
    uint64_t offset;
    size_t length;
};

/* Copies what may have been touched through a mapping that is readable, without its file. */
bool vb_copy_touched(const struct vb_mapping *part, uintptr_t to);

/* A copier that only loads needs no closing. */
struct vb_copier vb_copier_for_loading(void);

/* False if touched pages cannot be told from untouched ones. */
bool vb_copier_open_for_storing(struct vb_copier *copier);
void vb_copier_close(struct vb_copier *copier);

/* Copies private pages at `from` to the file under `view`, and fills its page tables for them. */
bool vb_copier_store(const struct vb_copier *copier, uintptr_t from, const struct vb_mapping *view);

/*
 * Moves `data`, which starts zeroed, to the next stretch under a mapping of the arena. Returns 0,
 * ENXIO after the last one, or another errno value.
 */
int vb_copier_next_data(const struct vb_copier *copier, const struct vb_mapping *view,
                        struct vb_data *data);

bool vb_copier_load(const struct vb_copier *copier, const struct vb_data *data, uintptr_t to);
