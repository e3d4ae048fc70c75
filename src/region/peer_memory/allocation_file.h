/*
 * The memfd behind one of the accelerator's allocations. A scattered one keeps its stretches in
 * reverse order and says so in a trailer, so that any process which is given it can put them back.
 */
#pragma once

#include <verbatim/peer_memory.h>

#include "base/report.h"

/* Where a file keeps its `length` bytes. With one stretch they are simply in order. */
struct vb_layout {
    uint64_t length;
    uint64_t stretch;
};

/* For `length` bytes, in whole pages of the accelerator's. */
struct vb_layout vb_layout_choose(uint64_t length, bool contiguous);

/* The run that starts at byte `at`, and goes on until its stretch ends or until byte `end`. */
struct verbatim_peer_run vb_layout_run(struct vb_layout layout, int fd, uint64_t at, uint64_t end);

/* Returns 0, or an errno value with a clause in `why`. */
int vb_allocation_file_create(struct vb_layout layout, int *fd, char why[VB_SENTENCE_MAX]);

/* Gives the memory back to the kernel, whoever still maps it. */
void vb_allocation_file_discard(int fd, struct vb_layout layout);

/* Whether a file of `size` bytes is a scattered allocation's, and if so its layout. */
bool vb_allocation_file_recognise(int fd, uint64_t size, struct vb_layout *layout);
