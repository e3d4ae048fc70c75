/* Where `verbatim inject` and `verbatim ps` meet a process: a part of its arena. */
#pragma once

#include "base/faults/board.h"
#include "base/faults/plan.h"
#include "memory/tables.h"

#define VB_AT_FAULTS (1 * VB_MIB + 512 * VB_KIB)

enum vb_board_id {
    VB_OWN_BOARD,
    VB_CLUSTERS_BOARD,
    VB_BOARD_COUNT,
};

/* A process without faults touches only the first page of it. */
struct vb_fault_page {
    _Atomic uint32_t version; /* VB_BOARD_VERSION, once the rest can be read */
    /*
     * The descriptor of a pipe that wakes the service thread. It is 0 while there is no thread, and
     * the process then looks at its boards in each control call.
     */
    _Atomic int32_t bell;
    uint64_t bell_inode;
    _Atomic uint64_t obeyed[VB_BOARD_COUNT]; /* the generations that are in force */
    struct vb_shape shape;
    struct vb_board board; /* the only member that a command writes */
    struct vb_shown_faults shown;
};

_Static_assert(sizeof(struct vb_fault_page) == 36952, "a new layout needs a new VB_BOARD_VERSION");
