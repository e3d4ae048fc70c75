/*
 * Persistent flushes: syncing a range of a mapped file, away from the threads that execute frames.
 *
 * A requester sends nothing behind such a flush until it is answered. So only its own queue pair
 * waits, and the responder has no later frames to keep.
 */
#pragma once

#include "wire/frame/frames.h"

/* A flush that the responder has checked. */
struct vb_flush {
    struct vb_link *link;
    struct vb_frame frame;
    uint64_t ticket; /* given by vb_sync_begin(): never 0, and never repeated */
    uint64_t key_serial;
    uint32_t region; /* its key, which a window's is not */
    uintptr_t address;
    uint64_t length;
};

/*
 * Starts a sync, whose end goes to vb_responder_conclude(). On failure `why` gets a clause. Holds
 * the progress lock.
 */
bool vb_sync_begin(struct vb_flush *flush, char why[VB_SENTENCE_MAX]);
