/* Which pages are adopted, and when they go back. All of it is under the lock of the pages. */
#pragma once

#include "memory/pages/maps.h"

/* False if the program has closed the descriptor, whose number may now be another file's. */
bool vb_arena_is_still_open(void);

/* Whether a mapping is of this process's own arena, shared or not. */
bool vb_maps_arena(const struct vb_mapping *mapping);

/* Whether a shared mapping of the arena is of adopted pages, rather than of a slab or a table. */
bool vb_is_adopted(const struct vb_mapping *mapping);

/* A clause if no more mappings may be spent on a region of this length, or NULL. */
const char *vb_adoption_over_budget(size_t length);

/*
 * Adopts and holds `part` of a private mapping, and sets its `offset`. Returns NULL, or a clause
 * that says why not. Either way it may have moved the end of `part` down to what it dealt with.
 */
const char *vb_adopt(const struct vb_mapping *mapping, struct vb_mapping *part);

/* Holds a part of a shared mapping of the arena. False without memory. */
bool vb_adoption_hold(const struct vb_mapping *part);

/* Undoes a hold. What cannot be given back now is tried again by later calls. */
void vb_adoption_drop(uint64_t offset, uint64_t length);

/* Whether there may be adopted pages anywhere. */
bool vb_adoptions_exist(void);

/* For the child of a fork. */
void vb_adoptions_forget(void);
