/* What is behind a range of memory, as far as a power cut is concerned. */
#pragma once

#include "base/report.h"

/* Zeroed, it stands for several files, and is taken to be any of them. */
struct vb_stored_file {
    uint64_t device;
    uint64_t inode;
};

static inline bool vb_is_same_file(struct vb_stored_file one, struct vb_stored_file other)
{
    return one.device == other.device && one.inode == other.inode;
}

static inline bool vb_may_be_same_file(struct vb_stored_file one, struct vb_stored_file other)
{
    return !one.device || !other.device || vb_is_same_file(one, other);
}

/*
 * Checks that msync(2) of a range would take it to storage: it succeeds, and does nothing, on any
 * other memory. On failure `why` gets a clause. `trusted` is a file that need not be looked into
 * again, or NULL. Uses no memory but the stack.
 */
bool vb_storage_find(uintptr_t address, uint64_t length, const struct vb_stored_file *trusted,
                     struct vb_stored_file *file, char why[VB_SENTENCE_MAX]);
