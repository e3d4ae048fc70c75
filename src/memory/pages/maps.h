/* What is mapped where in this process. */
#pragma once

#include "memory/pages/proc.h"

enum vb_backing {
    VB_BACKING_ANONYMOUS,
    VB_BACKING_FILE,
    VB_BACKING_ARENA, /* of this process or a peer, now or once */
    VB_BACKING_AIO_RING,
    VB_BACKING_IO_URING,
    VB_BACKING_MAIN_STACK,
    VB_BACKING_KERNEL, /* such as [vdso] */
    VB_BACKING_NONE,
};

struct vb_mapping {
    uintptr_t start;
    uintptr_t end;
    int protection;
    bool shared;
    enum vb_backing backing;
    bool is_heap; /* the one that brk(2) moves the end of */
    /* For a file. */
    uint64_t offset;
    uint64_t device;
    uint64_t inode;
};

struct vb_maps {
    struct vb_lines lines;
    uintptr_t read_up_to;
};

/* Returns 0 or an errno value. Closing is allowed either way. */
int vb_maps_open(struct vb_maps *maps);
void vb_maps_close(struct vb_maps *maps);

/*
 * Finds the mapping at `address`, or else the next one. Returns 0, ENOENT if there is none, or EIO.
 * Asking again about an address gives a fresh answer.
 */
int vb_maps_find(struct vb_maps *maps, uintptr_t address, struct vb_mapping *mapping);

/* As vb_maps_find(), among shared mappings, which the kernel picks out much faster than we can. */
int vb_maps_find_shared(struct vb_maps *maps, uintptr_t address, struct vb_mapping *mapping);

/* Makes the next answer fresh whatever the address, after the caller has changed mappings. */
void vb_maps_refresh(struct vb_maps *maps);

/* Whether a search has had to read every lower mapping, as it must before Linux 6.11. */
bool vb_maps_are_slow(void);

/* Parses a line of maps, or the first line of an entry of smaps. False for any other line. */
bool vb_mapping_parse(const char *line, struct vb_mapping *mapping);

static inline size_t vb_mapping_length(const struct vb_mapping *mapping)
{
    return mapping->end - mapping->start;
}

/* The part of a mapping inside a range that it overlaps. */
static inline struct vb_mapping vb_mapping_clip(const struct vb_mapping *mapping, uintptr_t start,
                                                uintptr_t end)
{
    struct vb_mapping part = *mapping;

    part.start = VB_MAX(mapping->start, start);
    part.end = VB_MIN(mapping->end, end);
    part.offset += part.start - mapping->start;
    return part;
}
