/*
 * Where in the address space the pages of regions and of adoptions are now. The hooks look here to
 * learn whether a call concerns us. All but vb_pages_concern() is under the lock of the pages.
 */
#pragma once

#include "base/list.h"
#include "memory/intervals.h"
#include "memory/pages/maps.h"

enum vb_extent_state {
    VB_EXTENT_IN_PROGRAM,
    VB_EXTENT_PROTECTED, /* the program has taken access to it away from itself */
    VB_EXTENT_ORPHANED,  /* the program has let go of it, and the mapping is the device's */
    VB_EXTENT_LOST,      /* it is nowhere, and in no index */
};

/* Pages of one owner that lie together. */
struct vb_extent {
    struct vb_interval addresses;
    uint64_t origin; /* a region's first address for them, or an adoption's offset */
    enum vb_extent_state state;
    struct vb_list *owner; /* its extents, in the order of their origins */
    struct vb_node node;
};

extern struct vb_intervals vb_pinned VB_HIDDEN;  /* the extents of regions */
extern struct vb_intervals vb_adopted VB_HIDDEN; /* those of adoptions, given back or not */

static inline struct vb_extent *vb_extent_of(struct vb_interval *addresses)
{
    return vb_container_of(addresses, struct vb_extent, addresses);
}

static inline struct vb_extent *vb_extent_in_list(struct vb_node *node)
{
    return vb_container_of(node, struct vb_extent, node);
}

static inline size_t vb_extent_length(const struct vb_extent *extent)
{
    return extent->addresses.end - extent->addresses.start;
}

/* Adds an extent at the end of its owner's list. NULL without memory. */
struct vb_extent *vb_extent_add(struct vb_intervals *index, struct vb_list *owner, uintptr_t start,
                                uintptr_t end, uint64_t origin);
void vb_extent_resize(struct vb_intervals *index, struct vb_extent *extent, size_t length);
void vb_extent_remove(struct vb_intervals *index, struct vb_extent *extent);

/* Cuts the extents that cross either end of a range. False without memory. */
bool vb_extents_cut(struct vb_intervals *index, uintptr_t start, uintptr_t end);

/* For a range that has been cut: notes that its pages are now at `to`, outside it. */
void vb_extents_move(struct vb_intervals *index, uintptr_t start, uintptr_t end, uintptr_t to);

/* Marks a range as lost, or without memory all that overlap it. */
void vb_extents_lose(struct vb_intervals *index, uintptr_t start, uintptr_t end);

/* Makes one extent of neighbours that nothing tells apart. */
void vb_extents_join(struct vb_intervals *index, struct vb_list *owner);

/* Says that pages have been moved out of a mapping, whose parts the kernel may not join again. */
void vb_mappings_note_cut(void);

/* For the child of a fork. */
void vb_extents_forget(void);

/* A walk over the parts of a range that an index covers, one mapping at a time. */
struct vb_walk {
    const struct vb_intervals *index;
    uintptr_t at;
    uintptr_t end;
    struct vb_maps maps;
    bool is_blind; /* /proc cannot be read, so it goes by what the extents say */
};

void vb_walk_begin(struct vb_walk *walk, const struct vb_intervals *index, uintptr_t start,
                   uintptr_t end);

/* The caller may change the part and its extents. A hole comes as VB_BACKING_NONE. */
bool vb_walk_next(struct vb_walk *walk, struct vb_mapping *part);
void vb_walk_end(struct vb_walk *walk);
