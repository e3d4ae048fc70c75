/*
 * How many shares hold each adopted page. Pages are known by their offset in the arena, which stays
 * true whatever the program does to its mappings. All of it is under the lock of the pages.
 */
#pragma once

#include "base/list.h"
#include "memory/intervals.h"
#include "memory/pages/move.h"

/* The pages that one move brought in, followed by the gap that mremap(2) may grow them into. */
struct vb_adoption {
    struct vb_interval offsets;
    uint64_t inode; /* of its arena, which it may outlast */
    struct vb_berth berth;
    struct vb_interval parking;
    struct vb_intervals segments;
    struct vb_list extents;
    /* Linked while it has pages that nobody holds, and that may still be mapped somewhere. */
    struct vb_node untidy;
    uint32_t visitors; /* threads that have yielded the lock in the middle of it */
    bool stuck;        /* the latest sweep found some of those pages mapped */
    bool in_heap;      /* it may hold the headers of malloc's blocks */
    bool inherited;    /* a child may still map its offsets, so they are never used again */
};

enum vb_page_state {
    VB_PAGES_GONE, /* given back, or never there */
    VB_PAGES_ADOPTED,
    VB_PAGES_LEFT_OVER, /* private again, in a mapping of the arena that needs nothing from it */
    VB_PAGES_UNMAPPED,  /* held, and no longer mapped in this process */
};

/* A stretch in which every page is in the same state. */
struct vb_segment {
    struct vb_interval offsets;
    uint32_t holds;
    uint32_t edges; /* holds that start or end at its start */
    enum vb_page_state state;
};

/* The addresses at which the first mappings of all adoptions are parked. */
extern struct vb_intervals vb_parked VB_HIDDEN;

static inline struct vb_adoption *vb_adoption_owning(struct vb_list *extents)
{
    return vb_container_of(extents, struct vb_adoption, extents);
}

/* Enters an adoption of the berth's offsets, with no page in it yet. NULL without memory. */
struct vb_adoption *vb_ledger_open(const struct vb_berth *berth, uint64_t inode);

/* Takes the berth that the move ended with, and shortens the only hold to it. */
void vb_ledger_settle(struct vb_adoption *adoption, const struct vb_berth *berth);

bool vb_ledger_is_empty(const struct vb_adoption *adoption);
void vb_ledger_close(struct vb_adoption *adoption);

/* NULL for an offset that belongs to no adoption. */
struct vb_adoption *vb_ledger_find(uint64_t inode, uint64_t offset);

/* NULL for an offset outside the adoption. */
struct vb_segment *vb_ledger_segment(const struct vb_adoption *adoption, uint64_t offset);

/* False without memory, or if the range does not lie in the adoption. */
bool vb_ledger_hold(struct vb_adoption *adoption, uint64_t start, uint64_t end);
void vb_ledger_drop(struct vb_adoption *adoption, uint64_t start, uint64_t end);

/*
 * Narrows a range to its first stretch that nobody holds, and whose pages are in one of `states`, a
 * bit for each. False if there is none.
 */
bool vb_ledger_next_unheld(const struct vb_adoption *adoption, unsigned states, uint64_t *start,
                           uint64_t *end);

/* Whether pages of the adoption stay on both sides of a range. */
bool vb_ledger_is_enclosed(const struct vb_adoption *adoption, uint64_t start, uint64_t end);

/* Without memory, the segments that cross the ends of the range stay as they are. */
void vb_ledger_mark(struct vb_adoption *adoption, uint64_t start, uint64_t end,
                    enum vb_page_state state);

/* How many mappings the process may have because of the adoptions. */
size_t vb_ledger_mappings(void);

bool vb_ledger_has_holds(void);

/* For the child of a fork. */
void vb_ledger_forget(void);
