/*
 * How many shares hold each adopted page. Pages are known by their offset in the arena, which stays
 * true whatever the program does to its mappings. All of it is under the lock of the pages.
 */
#pragma once

#include "base/list.h"
#include "memory/pages/move.h"

/* The pages that one move brought in, followed by the gap that mremap(2) may grow them into. */
struct vb_adoption {
    struct vb_berth berth;
    struct vb_list segments;
    /* Linked while it has pages that nobody holds, and that may still be mapped somewhere. */
    struct vb_node untidy;
    bool stuck; /* the latest sweep left some of them */
};

/* A stretch in which every page is in the same state. */
struct vb_segment {
    uint64_t start;
    uint64_t end;
    struct vb_adoption *adoption;
    struct vb_node node;
    uint32_t holds;
    uint32_t edges; /* holds that start or end at `start` */
    bool gone;      /* given back, or never there */
};

/* Enters an adoption of the berth's offsets, with no page in it yet. NULL without memory. */
struct vb_adoption *vb_ledger_open(const struct vb_berth *berth);

/* Frees an adoption if all its pages are gone, and says whether it did. */
bool vb_ledger_close_if_empty(struct vb_adoption *adoption);

/* NULL for an offset that belongs to no adoption. */
struct vb_segment *vb_ledger_find(uint64_t offset);

static inline struct vb_segment *vb_segment_of(struct vb_node *node)
{
    return node ? vb_container_of(node, struct vb_segment, node) : NULL;
}

static inline struct vb_segment *vb_segment_next(const struct vb_segment *segment)
{
    return vb_segment_of(segment->node.next);
}

/* False without memory, or if the range does not lie in one adoption. */
bool vb_ledger_hold(uint64_t start, uint64_t end);
void vb_ledger_drop(uint64_t start, uint64_t end);

/* Ends the only hold of a new adoption after `length` bytes. */
void vb_ledger_shorten(struct vb_adoption *adoption, size_t length);

/* Finds the first stretch that nobody holds from `*start` on, and ends it by `limit`. */
bool vb_ledger_next_unheld(uint64_t *start, uint64_t limit, uint64_t *end);

/* Whether adopted pages stay on both sides of a range. */
bool vb_ledger_is_enclosed(uint64_t start, uint64_t end);

/* For the segments that lie wholly inside a range that nobody holds. */
void vb_ledger_mark_gone(uint64_t start, uint64_t end);

/* How many mappings the process may have because of the adoptions. */
size_t vb_ledger_mappings(void);

bool vb_ledger_has_holds(void);

/* For the child of a fork, which may lack the heap pages that the ledger is in. */
void vb_ledger_forget(void);
