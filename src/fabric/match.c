#include "fabric/match.h"

VB_INLINE bool takes_source(const struct vb_pattern *pattern, const void *source)
{
    const struct vb_fi_address *wanted = &vb_fi_posted_of(pattern)->source;

    return !wanted->family || vb_fi_addresses_agree(wanted, source);
}

static struct vb_fi_unexpected *arrival_of(struct vb_node *node)
{
    return vb_container_of(node, struct vb_fi_unexpected, node);
}

static void index_message(struct vb_fi_matcher *matcher, uint32_t mask,
                          struct vb_fi_unexpected *unexpected)
{
    vb_index_add(&matcher->unexpected[mask], &unexpected->entries[mask],
                 unexpected->tag & ~matcher->posted.masks[mask]);
}

static VB_NOINLINE void index_messages(struct vb_fi_matcher *matcher, uint32_t mask)
{
    vb_list_each (node, &matcher->arrivals)
        index_message(matcher, mask, arrival_of(node));
}

VB_INLINE uint32_t find_mask(struct vb_fi_matcher *matcher, uint64_t ignore)
{
    uint32_t known = matcher->posted.mask_count;
    uint32_t mask = vb_patterns_mask(&matcher->posted, ignore);

    if (vb_unlikely(mask == known) && mask != VB_OTHER_MASKS)
        index_messages(matcher, mask);
    return mask;
}

void vb_fi_match_post(struct vb_fi_matcher *matcher, struct vb_fi_posted *posted)
{
    vb_patterns_add(&matcher->posted, &posted->pattern, find_mask(matcher, posted->pattern.ignore));
}

void vb_fi_match_keep(struct vb_fi_matcher *matcher, struct vb_fi_unexpected *unexpected)
{
    vb_list_append(&matcher->arrivals, &unexpected->node);
    for (uint32_t mask = 0; mask < matcher->posted.mask_count; mask++)
        index_message(matcher, mask, unexpected);
}

void vb_fi_match_take(struct vb_fi_matcher *matcher, struct vb_fi_unexpected *unexpected)
{
    vb_list_remove(&matcher->arrivals, &unexpected->node);
    for (uint32_t mask = 0; mask < matcher->posted.mask_count; mask++)
        vb_index_remove(&matcher->unexpected[mask], &unexpected->entries[mask]);
}

struct vb_fi_posted *vb_fi_match_receive(struct vb_fi_matcher *matcher, uint64_t tag,
                                         const struct vb_fi_address *source)
{
    struct vb_pattern *found = vb_patterns_match(&matcher->posted, tag, takes_source, source);

    return found ? vb_fi_posted_of(found) : NULL;
}

struct vb_fi_unexpected *vb_fi_match_message(struct vb_fi_matcher *matcher,
                                             const struct vb_fi_posted *wanted)
{
    const struct vb_pattern *pattern = &wanted->pattern;
    uint32_t mask = find_mask(matcher, pattern->ignore);
    const struct vb_list *list =
        mask == VB_OTHER_MASKS
            ? &matcher->arrivals
            : vb_index_bucket(&matcher->unexpected[mask], pattern->tag & ~pattern->ignore);

    for (struct vb_node *node = list->first; node; node = node->next) {
        struct vb_fi_unexpected *unexpected =
            mask == VB_OTHER_MASKS
                ? arrival_of(node)
                : vb_container_of(vb_entry_of(node) - mask, struct vb_fi_unexpected, entries);

        if (vb_pattern_matches(pattern, unexpected->tag) &&
            takes_source(pattern, &unexpected->source))
            return unexpected;
    }
    return NULL;
}

void vb_fi_match_free(struct vb_fi_matcher *matcher)
{
    vb_patterns_free(&matcher->posted);
    for (size_t i = 0; i < VB_COUNT(matcher->unexpected); i++)
        vb_index_free(&matcher->unexpected[i]);
}
