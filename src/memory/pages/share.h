/* Holding the pages of a range where peers can map them. */
#pragma once

#include "memory/intervals.h"
#include "memory/pages.h"

/* Zeroed, it holds nothing. */
struct vb_holding {
    struct vb_share share;
    uint64_t arena; /* the inode of the one that its runs are in */
    bool moved;     /* whether it adopted any page itself */
};

/*
 * Returns 0, or EFAULT with a clause in `why`. `inodes` comes to span those of the files that the
 * range maps. It holds no lock, and comes before vb_holding_take().
 */
int vb_pages_validate(uintptr_t address, size_t length, bool writable, struct vb_interval *inodes,
                      char why[VB_SENTENCE_MAX]);

enum vb_occasion {
    VB_AT_REGISTRATION,
    VB_WHILE_IN_USE,
};

/* Shares what it can, and says what and why. It holds the lock of the pages, and may yield. */
void vb_holding_take(struct vb_holding *holding, uintptr_t address, size_t length,
                     enum vb_occasion occasion, char why[VB_SENTENCE_MAX]);

/* It holds the lock of the pages, and may yield. */
void vb_holding_drop(struct vb_holding *holding);
