/*
 * Matching receives with messages, in the order of posting and of arrival.
 *
 * Programs use many tags but few `ignore` masks: MPI has one for each kind of wildcard. So for
 * each of the first few masks, receives and messages are hashed by the bits that it leaves.
 * Receives with any other mask are searched one by one.
 */
#pragma once

#include "base/index.h"
#include "fabric/address.h"

#define VB_FI_MASKS 6

struct vb_fi_pattern {
    uint64_t tag;
    uint64_t ignore;
    struct vb_fi_address source;
};

/* A posted receive. */
struct vb_fi_posted {
    struct vb_entry entry;
    struct vb_fi_pattern pattern;
    uint64_t serial;
    struct vb_index *index;
};

/* A message that came first. */
struct vb_fi_unexpected {
    struct vb_node node;
    uint64_t tag;
    struct vb_fi_address source;
    struct vb_entry entries[VB_FI_MASKS];
};

/* Starts zeroed. */
struct vb_fi_matcher {
    uint32_t mask_count;
    uint64_t serial;
    struct vb_list arrivals;
    uint64_t masks[VB_FI_MASKS];
    struct vb_index posted[VB_FI_MASKS + 1]; /* the last is for other masks, under one key */
    struct vb_index unexpected[VB_FI_MASKS];
};

void vb_fi_match_post(struct vb_fi_matcher *matcher, struct vb_fi_posted *posted);
void vb_fi_match_keep(struct vb_fi_matcher *matcher, struct vb_fi_unexpected *unexpected);
void vb_fi_match_take(struct vb_fi_matcher *matcher, struct vb_fi_unexpected *unexpected);

VB_INLINE void vb_fi_match_unpost(struct vb_fi_posted *posted)
{
    vb_index_remove(posted->index, &posted->entry);
}

/* Each gives the oldest that matches, or NULL, and leaves it in place. */
struct vb_fi_posted *vb_fi_match_receive(struct vb_fi_matcher *matcher, uint64_t tag,
                                         const struct vb_fi_address *source);
struct vb_fi_unexpected *vb_fi_match_message(struct vb_fi_matcher *matcher,
                                             const struct vb_fi_pattern *pattern);

/* Visits every posted receive. The visitor may unpost the one that it is given. */
void vb_fi_match_visit(struct vb_fi_matcher *matcher,
                       void (*visit)(struct vb_fi_posted *posted, void *context), void *context);

void vb_fi_match_free(struct vb_fi_matcher *matcher);
