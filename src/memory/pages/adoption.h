/* Which pages are adopted, and when they go back. All of it is under the lock of the pages. */
#pragma once

#include "memory/pages/ledger.h"

/* Whether a mapping, shared or not, is of the arena that this process has open. */
bool vb_maps_arena(const struct vb_mapping *mapping);

/* The adoption of a mapping's pages, adopted or left over. NULL for a slab or any other memory. */
struct vb_adoption *vb_adoption_of(const struct vb_mapping *mapping);

/* A clause if no more mappings may be spent on a region of this length, or NULL. */
const char *vb_adoption_over_budget(size_t length);

/*
 * Adopts and holds `part` of a private mapping, and sets its `offset`. Returns NULL, or a clause
 * that says why not. Either way it may have moved the end of `part` down to what it dealt with.
 */
const char *vb_adopt(const struct vb_mapping *mapping, struct vb_mapping *part, bool is_left_alone);

/* Holds a part of a shared mapping of the open arena. False without memory. */
bool vb_adoption_hold(const struct vb_mapping *part);

/* Undoes a hold. What cannot be given back now is tried again by later calls. It may yield. */
void vb_adoption_drop(uint64_t inode, uint64_t offset, uint64_t length);

/* Says that a part of an adoption has been unmapped or replaced, and forgets its addresses. */
void vb_adoption_lose(const struct vb_mapping *part);

/* Has a later sweep look for the pages of a range that went unseen. */
void vb_adoptions_suspect(uintptr_t start, uintptr_t end);

/* Tries again to give back all that nobody holds. */
void vb_adoptions_sweep(void);

/* Whether there may be adopted pages or leftovers anywhere. */
bool vb_adoptions_exist(void);

/* For the child of a fork. */
void vb_adoptions_forget(void);
