/*
 * Persistent flushes: syncing a range of a mapped file, away from the threads that execute
 * requests.
 *
 * A requester sends nothing behind such a flush until it is answered. So only its own queue pair
 * waits, and the responder has no later requests to keep.
 */
#pragma once

#include "base/report.h"

/* What a flush that has been checked is to sync. */
struct vb_flush_range {
    uint32_t key;
    uint32_t region; /* its key, which a window's is not */
    uint64_t key_serial;
    uintptr_t address;
    uint64_t length;
};

/* Told of the end of a sync, under the progress lock. `failure` is NULL if it succeeded. */
typedef void vb_sync_done(void *context, const char *failure);

/* Starts a sync. On failure `why` gets a clause. Holds the progress lock. */
bool vb_sync_begin(const struct vb_flush_range *range, vb_sync_done *done, void *context,
                   char why[VB_SENTENCE_MAX]);
