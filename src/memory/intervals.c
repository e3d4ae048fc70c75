#include "memory/intervals.h"

#include "base/random.h"

enum side {
    LOWER,
    HIGHER
};

static uint64_t priority_of(const struct vb_interval *interval)
{
    return vb_mix(0, (uintptr_t)interval);
}

static enum side side_for(const struct vb_interval *interval, const struct vb_interval *parent)
{
    if (interval->start != parent->start)
        return interval->start > parent->start ? HIGHER : LOWER;
    return (uintptr_t)interval > (uintptr_t)parent ? HIGHER : LOWER;
}

static struct vb_interval *refresh(struct vb_interval *interval)
{
    interval->highest_end = interval->end;
    for (enum side side = LOWER; side <= HIGHER; side++) {
        if (interval->children[side])
            interval->highest_end =
                VB_MAX(interval->highest_end, interval->children[side]->highest_end);
    }
    return interval;
}

/* NOLINTBEGIN(misc-no-recursion): the depth is the logarithm of the count */

static struct vb_interval *add_under(struct vb_interval *root, struct vb_interval *interval)
{
    if (!root)
        return refresh(interval);

    enum side side = side_for(interval, root);
    struct vb_interval *child = add_under(root->children[side], interval);

    root->children[side] = child;
    if (priority_of(child) <= priority_of(root))
        return refresh(root);
    root->children[side] = child->children[!side];
    child->children[!side] = refresh(root);
    return refresh(child);
}

static struct vb_interval *join(struct vb_interval *lower, struct vb_interval *higher)
{
    if (!lower || !higher)
        return lower ? lower : higher;
    if (priority_of(lower) > priority_of(higher)) {
        lower->children[HIGHER] = join(lower->children[HIGHER], higher);
        return refresh(lower);
    }
    higher->children[LOWER] = join(lower, higher->children[LOWER]);
    return refresh(higher);
}

static struct vb_interval *remove_under(struct vb_interval *root, struct vb_interval *interval)
{
    if (root == interval)
        return join(root->children[LOWER], root->children[HIGHER]);

    enum side side = side_for(interval, root);

    root->children[side] = remove_under(root->children[side], interval);
    return refresh(root);
}

static struct vb_interval *find_under(struct vb_interval *root, const struct vb_interval *after,
                                      uint64_t start, uint64_t end)
{
    for (; root && root->highest_end > start; root = root->children[HIGHER]) {
        if (after && side_for(root, after) == LOWER)
            continue;

        struct vb_interval *found = find_under(root->children[LOWER], after, start, end);

        if (found || root->start >= end)
            return found;
        if (root->end > start)
            return root;
    }
    return NULL;
}

/* NOLINTEND(misc-no-recursion) */

void vb_intervals_add(struct vb_intervals *tree, struct vb_interval *interval)
{
    interval->children[LOWER] = interval->children[HIGHER] = NULL;
    tree->root = add_under(tree->root, interval);
}

void vb_intervals_remove(struct vb_intervals *tree, struct vb_interval *interval)
{
    tree->root = remove_under(tree->root, interval);
}

void vb_intervals_change(struct vb_intervals *tree, struct vb_interval *interval, uint64_t start,
                         uint64_t end)
{
    vb_intervals_remove(tree, interval);
    interval->start = start;
    interval->end = end;
    vb_intervals_add(tree, interval);
}

struct vb_interval *vb_intervals_next(const struct vb_intervals *tree,
                                      const struct vb_interval *after, uint64_t start, uint64_t end)
{
    return start < end ? find_under(tree->root, after, start, end) : NULL;
}

/* The first point from `at` on that no interval covers, or `limit`. */
static uint64_t end_of_cover(const struct vb_intervals *tree, uint64_t at, uint64_t limit)
{
    for (struct vb_interval *found; at < limit && (found = vb_intervals_first(tree, at, at + 1));)
        at = found->end;
    return VB_MIN(at, limit);
}

bool vb_intervals_covered(const struct vb_intervals *tree, uint64_t *start, uint64_t *end)
{
    const struct vb_interval *first = vb_intervals_first(tree, *start, *end);

    if (!first)
        return false;
    *start = VB_MAX(*start, first->start);
    *end = end_of_cover(tree, *start, *end);
    return true;
}

bool vb_intervals_uncovered(const struct vb_intervals *tree, uint64_t *start, uint64_t *end)
{
    *start = end_of_cover(tree, *start, *end);

    const struct vb_interval *next = vb_intervals_first(tree, *start, *end);

    if (next)
        *end = next->start;
    return *start < *end;
}
