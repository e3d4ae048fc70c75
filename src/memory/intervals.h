/* An intrusive interval tree: a treap in which each node knows the highest end under it. */
#pragma once

#include "base/compiler.h"

/* From `start` up to `end`, which is not in it. Its bounds are constant while it is in a tree. */
struct vb_interval {
    uint64_t start;
    uint64_t end;
    uint64_t highest_end;
    struct vb_interval *children[2];
};

/* Zeroed, it is empty. Its intervals may overlap. */
struct vb_intervals {
    struct vb_interval *root;
};

void vb_intervals_add(struct vb_intervals *tree, struct vb_interval *interval);
void vb_intervals_remove(struct vb_intervals *tree, struct vb_interval *interval);
void vb_intervals_change(struct vb_intervals *tree, struct vb_interval *interval, uint64_t start,
                         uint64_t end);

/*
 * The next interval that overlaps a range, in the order of their starts. With a NULL `after` it
 * gives the first.
 */
struct vb_interval *vb_intervals_next(const struct vb_intervals *tree,
                                      const struct vb_interval *after, uint64_t start,
                                      uint64_t end);

static inline struct vb_interval *vb_intervals_first(const struct vb_intervals *tree,
                                                     uint64_t start, uint64_t end)
{
    return vb_intervals_next(tree, NULL, start, end);
}

/* The body may not change the tree. */
#define vb_intervals_each(interval, tree, start, end)                                              \
    for (struct vb_interval * (interval) = vb_intervals_first(tree, start, end); (interval);       \
         (interval) = vb_intervals_next(tree, interval, start, end))

/* Narrows a range to the first unbroken stretch of it that intervals cover. False if none is. */
bool vb_intervals_covered(const struct vb_intervals *tree, uint64_t *start, uint64_t *end);

/* Narrows a range to the first stretch of it that no interval covers. False if there is none. */
bool vb_intervals_uncovered(const struct vb_intervals *tree, uint64_t *start, uint64_t *end);
