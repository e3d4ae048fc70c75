/*
 * A hot set: the few busy queues that a poll looks at directly. Each kind of queue has a dearer way
 * to announce the others, such as a ready set or epoll. The owner does the locking.
 */
#pragma once

#include "base/list.h"

/* How many idle looks in a row make a queue cold. */
struct vb_cooling {
    uint32_t patience;
    uint32_t crowd; /* with more members than this, `patience_in_crowd` holds instead */
    uint32_t patience_in_crowd;
};

#define VB_NEVER_COOLS UINT32_MAX

/* Part of a queue. A zeroed one is cold. */
struct vb_heat {
    struct vb_node node;
    uint32_t idle_looks;
};

/* A zeroed set is empty. */
struct vb_hot_set {
    struct vb_list members;
    _Atomic uint32_t count;
};

/* Needs no lock. */
VB_INLINE uint32_t vb_hot_count(const struct vb_hot_set *set)
{
    return vb_load_relaxed(&set->count);
}

VB_INLINE bool vb_is_hot(const struct vb_heat *heat)
{
    return heat->node.linked;
}

/* Returns false if the queue was hot already. */
static inline bool vb_hot_add(struct vb_hot_set *set, struct vb_heat *heat)
{
    if (vb_is_hot(heat))
        return false;
    vb_list_append(&set->members, &heat->node);
    vb_store_relaxed(&set->count, vb_hot_count(set) + 1);
    heat->idle_looks = 0;
    return true;
}

/* Returns false if the queue was cold already. */
static inline bool vb_hot_remove(struct vb_hot_set *set, struct vb_heat *heat)
{
    if (!vb_is_hot(heat))
        return false;
    vb_list_remove(&set->members, &heat->node);
    vb_store_relaxed(&set->count, vb_hot_count(set) - 1);
    return true;
}

VB_INLINE void vb_hot_note_busy(struct vb_heat *heat)
{
    heat->idle_looks = 0;
}

/* Counts a look that found nothing, and returns whether the queue should now be removed. */
VB_INLINE bool vb_hot_note_idle(const struct vb_hot_set *set, struct vb_heat *heat,
                                struct vb_cooling cooling)
{
    return ++heat->idle_looks >=
           (vb_hot_count(set) > cooling.crowd ? cooling.patience_in_crowd : cooling.patience);
}
