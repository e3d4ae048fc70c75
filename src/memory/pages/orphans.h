/*
 * Orphans: pages that the program has let go of while a region still has them. They move to
 * addresses of the device's own, until the last such region goes. All is under the lock of the
 * pages.
 */
#pragma once

#include "memory/pages/maps.h"

enum vb_parting {
    VB_UNMAPPING,
    VB_DISCARDING, /* the program goes on with zeros, where its pages are private */
};

/* Parts the program from the registered and adopted pages of a range. */
void vb_pages_part(uintptr_t start, uintptr_t end, enum vb_parting parting, const char *call);

/* For pages that their file is about to lose: their umems, which are suspended, get a copy. */
void vb_orphans_copy(const struct vb_mapping *part);

/* Notes that the pages of a range, whose umems are suspended, are now an orphan at `to`. */
void vb_orphans_note(uintptr_t start, uintptr_t end, uintptr_t to);

/* Copies a part to `to`, which has been reserved. */
bool vb_orphans_fill(const struct vb_mapping *part, uintptr_t to);

/* Unmaps what no umem has of a range of orphans. */
void vb_orphans_free(uintptr_t start, uintptr_t end);
