/*
 * Posted receives, of which a message takes the oldest whose pattern its tag matches.
 *
 * Programs use many tags but few `ignore` masks: MPI has one for each kind of wildcard. So for
 * each of the first few masks, patterns are hashed by the bits that it leaves. Those with any other
 * mask are searched one by one.
 */
#pragma once

#include "base/index.h"

#define VB_MASKS 6
#define VB_OTHER_MASKS VB_MASKS

struct vb_pattern {
    struct vb_entry entry;
    uint64_t tag;
    uint64_t ignore;
    uint64_t serial;
    struct vb_index *index;
};

/* Starts zeroed. */
struct vb_patterns {
    uint32_t mask_count;
    uint64_t serial;
    uint64_t masks[VB_MASKS];
    struct vb_index indices[VB_MASKS + 1]; /* the last is for other masks, under one key */
};

/* Whether a pattern that matches a message's tag also takes its `source`. */
typedef bool vb_pattern_filter(const struct vb_pattern *pattern, const void *source);

VB_INLINE bool vb_pattern_matches(const struct vb_pattern *pattern, uint64_t tag)
{
    return !((pattern->tag ^ tag) & ~pattern->ignore);
}

VB_INLINE struct vb_pattern *vb_pattern_of(struct vb_node *node)
{
    return vb_container_of(vb_entry_of(node), struct vb_pattern, entry);
}

/* Gives the number of a mask, which is the next one if it is new, or VB_OTHER_MASKS. */
VB_INLINE uint32_t vb_patterns_mask(struct vb_patterns *patterns, uint64_t ignore)
{
    uint32_t mask = 0;

    for (; mask < patterns->mask_count; mask++) {
        if (patterns->masks[mask] == ignore)
            return mask;
    }
    if (mask != VB_OTHER_MASKS)
        patterns->masks[patterns->mask_count++] = ignore;
    return mask;
}

/* `mask` is the number of the pattern's. */
VB_INLINE void vb_patterns_add(struct vb_patterns *patterns, struct vb_pattern *pattern,
                               uint32_t mask)
{
    pattern->serial = patterns->serial++;
    pattern->index = &patterns->indices[mask];
    vb_index_add(pattern->index, &pattern->entry,
                 mask == VB_OTHER_MASKS ? 0 : pattern->tag & ~pattern->ignore);
}

VB_INLINE void vb_pattern_remove(struct vb_pattern *pattern)
{
    vb_index_remove(pattern->index, &pattern->entry);
}

/* Gives the first in the bucket that matches, unless `best` is older. */
VB_INLINE struct vb_pattern *vb_older_match(const struct vb_list *bucket, uint64_t tag,
                                            vb_pattern_filter *filter, const void *source,
                                            struct vb_pattern *best)
{
    for (struct vb_node *node = bucket->first; node; node = node->next) {
        struct vb_pattern *pattern = vb_pattern_of(node);

        if (vb_pattern_matches(pattern, tag) && (!filter || filter(pattern, source)))
            return best && best->serial < pattern->serial ? best : pattern;
    }
    return best;
}

/* Gives the oldest that matches, or NULL, and leaves it in place. `filter` may be NULL. */
VB_INLINE struct vb_pattern *vb_patterns_match(struct vb_patterns *patterns, uint64_t tag,
                                               vb_pattern_filter *filter, const void *source)
{
    struct vb_index *others = &patterns->indices[VB_OTHER_MASKS];
    struct vb_pattern *best = NULL;

    for (uint32_t mask = 0; mask < patterns->mask_count; mask++) {
        struct vb_index *index = &patterns->indices[mask];

        if (index->count)
            best = vb_older_match(vb_index_bucket(index, tag & ~patterns->masks[mask]), tag, filter,
                                  source, best);
    }
    if (vb_unlikely(others->count))
        best = vb_older_match(vb_index_bucket(others, 0), tag, filter, source, best);
    return best;
}

/* Visits every pattern. The visitor may remove the one that it is given. */
void vb_patterns_visit(struct vb_patterns *patterns,
                       void (*visit)(struct vb_pattern *pattern, void *context), void *context);

void vb_patterns_free(struct vb_patterns *patterns);
