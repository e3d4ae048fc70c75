/*
 * Files whose syncs have failed. Linux tells of a lost page once, to whichever sync comes next, and
 * then calls it clean. So a failure has to fail every later flush through the regions that were
 * there at the time. Both calls hold the progress lock.
 */
#pragma once

#include "execute/durability/storage.h"

void vb_sync_failure_note(struct vb_stored_file file, int error);

/* The error that taints a file for the key with this serial, or 0. */
int vb_sync_failure_find(struct vb_stored_file file, uint64_t key_serial);

/* For a child of fork, whose keys start afresh. */
void vb_sync_failures_forget(void);
