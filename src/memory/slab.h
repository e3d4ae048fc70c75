/* Slabs: whole pages of memory that peers can map, under one key. */
#pragma once

#include <verbatim/mailbox.h>

#include "memory/pages.h"

#define VB_SMALLEST_HUGE_PAGE (2 * VB_MIB)

/* What the slabs of one allocator have in common. */
struct vb_slab_source {
    size_t page_size;
    size_t slab_size;
    uint32_t domain;
    bool require_huge_pages;
    /* The file behind its hugetlb slabs, or -1. Peers find it under this number. */
    int hugetlb_fd;
    uint64_t hugetlb_used;
};

struct vb_slab {
    char *base;
    uint32_t key;
    enum verbatim_pages pages;
    struct vb_run run;
};

/* Returns 0 or an error that it has explained. The caller keeps other calls off the source. */
int vb_slab_create(struct vb_slab_source *source, struct vb_slab *slab);

/* Its key must have been revoked. */
void vb_slab_destroy(const struct vb_slab_source *source, const struct vb_slab *slab);

void vb_slab_source_close(const struct vb_slab_source *source);
