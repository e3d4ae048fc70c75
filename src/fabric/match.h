/*
 * Matching receives with messages, in the order of posting and of arrival. The messages that came
 * first are hashed under each mask that receives are.
 */
#pragma once

#include "base/patterns.h"
#include "fabric/address.h"

/* A posted receive. */
struct vb_fi_posted {
    struct vb_pattern pattern;
    struct vb_fi_address source;
};

/* A message that came first. */
struct vb_fi_unexpected {
    struct vb_node node;
    uint64_t tag;
    struct vb_fi_address source;
    struct vb_entry entries[VB_MASKS];
};

/* Starts zeroed. */
struct vb_fi_matcher {
    struct vb_patterns posted;
    struct vb_list arrivals;
    struct vb_index unexpected[VB_MASKS];
};

VB_INLINE struct vb_fi_posted *vb_fi_posted_of(const struct vb_pattern *pattern)
{
    return vb_container_of(pattern, struct vb_fi_posted, pattern);
}

void vb_fi_match_post(struct vb_fi_matcher *matcher, struct vb_fi_posted *posted);
void vb_fi_match_keep(struct vb_fi_matcher *matcher, struct vb_fi_unexpected *unexpected);
void vb_fi_match_take(struct vb_fi_matcher *matcher, struct vb_fi_unexpected *unexpected);

/* Each gives the oldest that matches, or NULL, and leaves it in place. */
struct vb_fi_posted *vb_fi_match_receive(struct vb_fi_matcher *matcher, uint64_t tag,
                                         const struct vb_fi_address *source);
struct vb_fi_unexpected *vb_fi_match_message(struct vb_fi_matcher *matcher,
                                             const struct vb_fi_posted *wanted);

void vb_fi_match_free(struct vb_fi_matcher *matcher);
