/*
 * Moving pages into the arena and back, at the same addresses and with no write lost.
 *
 * Adoption does not destroy the program's mapping but parks it, emptied, at another address. Giving
 * back refills it and puts it where it was. The kernel then joins it to its old neighbours, which
 * it would never do for a new mapping that already has pages.
 */
#pragma once

#include "memory/pages/maps.h"

/* Bounds the memory that exists twice, and how long anyone else may have to wait. */
#define VB_MOVE_STEP (8 * VB_MIB)

struct vb_berth {
    uintptr_t home;    /* where the pages were adopted */
    uintptr_t parking; /* where their first mapping waits */
    uint64_t offset;   /* in the arena */
    size_t length;
    unsigned advice;   /* that of the first mapping */
    bool was_leftover; /* so what is parked is itself a mapping of the arena */
};

/*
 * Adopts the pages of a private mapping that the `home`, `length` and `offset` of `berth` describe,
 * and fills in the rest. Returns NULL, having shortened `length` if it stopped there, or a clause
 * that says why none was moved. It stops early if the lock of the pages is wanted.
 * `is_left_alone` is the user's promise that no other thread touches the pages meanwhile.
 */
const char *vb_move_in(const struct vb_mapping *mapping, struct vb_berth *berth,
                       bool is_left_alone);

enum vb_move_result {
    VB_MOVE_REFUSED,  /* it still needs its pages in the arena */
    VB_MOVE_RESTORED, /* it is as it was before adoption */
    VB_MOVE_LEFT_OVER /* it is private, but still a mapping of the arena */
};

/*
 * Makes `part` of a shared mapping of adopted pages private, and frees it in the arena. It takes
 * one step, and moves the end of `part` down to that.
 */
enum vb_move_result vb_move_out(struct vb_maps *maps, const struct vb_mapping *mapping,
                                struct vb_mapping *part, const struct vb_berth *berth);

/* For the child of a fork: replaces a mapping of an arena by a copy, and frees nothing. */
bool vb_move_to_copy(const struct vb_mapping *mapping);

/* Replaces part of a mapping of an arena by untouched memory that has its properties. */
bool vb_move_to_zeros(const struct vb_mapping *part, const struct vb_berth *berth);
