/*
 * Moving pages into the arena and back, at the same addresses and with no write lost.
 *
 * Adoption does not destroy the program's mapping but parks it, emptied, at another address. Giving
 * back refills it and puts it where it was. The kernel then joins it to its old neighbours, which
 * it would never do for a new mapping that already has pages.
 */
#pragma once

#include "memory/pages/maps.h"

/* Bounds the memory that exists twice, and how long another thread may have to wait. */
#define VB_MOVE_STEP (64 * VB_MIB)

struct vb_berth {
    uintptr_t home;    /* where the pages were adopted */
    uintptr_t parking; /* where their first mapping waits */
    uint64_t offset;   /* in the arena */
    size_t length;
    unsigned advice; /* that of the first mapping */
};

/*
 * Adopts the pages of a private mapping that the `home`, `length` and `offset` of `berth` describe,
 * and fills in the rest. Returns NULL, having shortened `length` if only that much could be moved,
 * or a clause that says why none was.
 */
const char *vb_move_in(const struct vb_mapping *mapping, struct vb_berth *berth);

enum vb_move_result {
    VB_MOVE_REFUSED,  /* some or all of it is still shared */
    VB_MOVE_RESTORED, /* it is as it was before adoption */
    VB_MOVE_LEFT_OVER /* it is private, but still a mapping of the arena */
};

/* Makes `part` of a shared mapping of adopted pages private, and frees it in the arena. */
enum vb_move_result vb_move_out(struct vb_maps *maps, const struct vb_mapping *mapping,
                                const struct vb_mapping *part, const struct vb_berth *berth);

/* For the child of a fork: replaces a shared mapping of the arena by a copy, and frees nothing. */
bool vb_move_to_copy(const struct vb_mapping *mapping);

/* False once a leftover has been unable to copy its pages, and goes on reading the arena's. */
bool vb_leftovers_stand_alone(void);
