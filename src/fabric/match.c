#include "fabric/match.h"

#define OTHER_MASKS VB_FI_MASKS

VB_INLINE bool matches(const struct vb_fi_pattern *pattern, uint64_t tag,
                       const struct vb_fi_address *source)
{
    return !((pattern->tag ^ tag) & ~pattern->ignore) &&
           (!pattern->source.family || vb_fi_addresses_agree(&pattern->source, source));
}

static struct vb_fi_unexpected *arrival_of(struct vb_node *node)
{
    return vb_container_of(node, struct vb_fi_unexpected, node);
}

static void index_message(struct vb_fi_matcher *matcher, uint32_t mask,
                          struct vb_fi_unexpected *unexpected)
{
    vb_index_add(&matcher->unexpected[mask], &unexpected->entries[mask],
                 unexpected->tag & ~matcher->masks[mask]);
}

static VB_NOINLINE uint32_t add_mask(struct vb_fi_matcher *matcher, uint64_t ignore)
{
    uint32_t mask = matcher->mask_count;

    if (mask == VB_FI_MASKS)
        return OTHER_MASKS;
    matcher->masks[matcher->mask_count++] = ignore;
    vb_list_each (node, &matcher->arrivals)
        index_message(matcher, mask, arrival_of(node));
    return mask;
}

VB_INLINE uint32_t find_mask(struct vb_fi_matcher *matcher, uint64_t ignore)
{
    for (uint32_t mask = 0; mask < matcher->mask_count; mask++) {
        if (matcher->masks[mask] == ignore)
            return mask;
    }
    return add_mask(matcher, ignore);
}

void vb_fi_match_post(struct vb_fi_matcher *matcher, struct vb_fi_posted *posted)
{
    const struct vb_fi_pattern *pattern = &posted->pattern;
    uint32_t mask = find_mask(matcher, pattern->ignore);

    posted->serial = matcher->serial++;
    posted->index = &matcher->posted[mask];
    vb_index_add(posted->index, &posted->entry,
                 mask == OTHER_MASKS ? 0 : pattern->tag & ~pattern->ignore);
}

void vb_fi_match_keep(struct vb_fi_matcher *matcher, struct vb_fi_unexpected *unexpected)
{
    vb_list_append(&matcher->arrivals, &unexpected->node);
    for (uint32_t mask = 0; mask < matcher->mask_count; mask++)
        index_message(matcher, mask, unexpected);
}

void vb_fi_match_take(struct vb_fi_matcher *matcher, struct vb_fi_unexpected *unexpected)
{
    vb_list_remove(&matcher->arrivals, &unexpected->node);
    for (uint32_t mask = 0; mask < matcher->mask_count; mask++)
        vb_index_remove(&matcher->unexpected[mask], &unexpected->entries[mask]);
}

static struct vb_fi_posted *posted_of(struct vb_node *node)
{
    return vb_container_of(vb_entry_of(node), struct vb_fi_posted, entry);
}

/* Gives the first in the bucket that matches, unless `best` is older. */
VB_INLINE struct vb_fi_posted *older_match(const struct vb_list *bucket, uint64_t tag,
                                           const struct vb_fi_address *source,
                                           struct vb_fi_posted *best)
{
    for (struct vb_node *node = bucket->first; node; node = node->next) {
        struct vb_fi_posted *posted = posted_of(node);

        if (matches(&posted->pattern, tag, source))
            return best && best->serial < posted->serial ? best : posted;
    }
    return best;
}

struct vb_fi_posted *vb_fi_match_receive(struct vb_fi_matcher *matcher, uint64_t tag,
                                         const struct vb_fi_address *source)
{
    struct vb_fi_posted *best = NULL;

    for (uint32_t mask = 0; mask < matcher->mask_count; mask++) {
        struct vb_index *index = &matcher->posted[mask];

        if (index->count)
            best =
                older_match(vb_index_bucket(index, tag & ~matcher->masks[mask]), tag, source, best);
    }
    if (vb_unlikely(matcher->posted[OTHER_MASKS].count))
        best = older_match(vb_index_bucket(&matcher->posted[OTHER_MASKS], 0), tag, source, best);
    return best;
}

struct vb_fi_unexpected *vb_fi_match_message(struct vb_fi_matcher *matcher,
                                             const struct vb_fi_pattern *pattern)
{
    uint32_t mask = find_mask(matcher, pattern->ignore);
    const struct vb_list *list =
        mask == OTHER_MASKS
            ? &matcher->arrivals
            : vb_index_bucket(&matcher->unexpected[mask], pattern->tag & ~pattern->ignore);

    for (struct vb_node *node = list->first; node; node = node->next) {
        struct vb_fi_unexpected *unexpected =
            mask == OTHER_MASKS
                ? arrival_of(node)
                : vb_container_of(vb_entry_of(node) - mask, struct vb_fi_unexpected, entries);

        if (matches(pattern, unexpected->tag, &unexpected->source))
            return unexpected;
    }
    return NULL;
}

void vb_fi_match_visit(struct vb_fi_matcher *matcher,
                       void (*visit)(struct vb_fi_posted *posted, void *context), void *context)
{
    for (uint32_t mask = 0; mask <= OTHER_MASKS; mask++) {
        struct vb_index *index = &matcher->posted[mask];

        for (size_t place = 0; index->count && place < vb_index_size(index); place++) {
            vb_list_each (node, vb_index_at(index, place))
                visit(posted_of(node), context);
        }
    }
}

void vb_fi_match_free(struct vb_fi_matcher *matcher)
{
    for (size_t i = 0; i < VB_COUNT(matcher->posted); i++)
        vb_index_free(&matcher->posted[i]);
    for (size_t i = 0; i < VB_COUNT(matcher->unexpected); i++)
        vb_index_free(&matcher->unexpected[i]);
}
