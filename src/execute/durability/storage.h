/* What is behind a range of memory, as far as a power cut is concerned. */
#pragma once

#include "base/report.h"
#include "memory/pages/maps.h"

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

/* What one thread keeps between surveys, since to open /proc costs a tenth of a quick sync. */
struct vb_surveyor {
    bool is_open;
    struct vb_maps maps;
    /* The file that was last found good, and the serial of the key that it was found through. */
    struct vb_stored_file file;
    uint64_t key_serial;
};

/*
 * Checks that msync(2) of a key's range would take it to storage: it succeeds, and does nothing, on
 * any other memory. On failure `why` gets a clause. Uses no heap.
 */
bool vb_storage_find(struct vb_surveyor *surveyor, uint64_t key_serial, uintptr_t address,
                     uint64_t length, struct vb_stored_file *file, char why[VB_SENTENCE_MAX]);

void vb_surveyor_close(struct vb_surveyor *surveyor);
