/*
 * Boards: shared memory in which `verbatim inject` writes its orders, and processes read them.
 *
 * Each process has a board in its arena. A cluster has one more, in a file of its folder, which
 * also holds for processes that start later. A board has two lists, and a command fills the one
 * that is not in use. So a command that is stopped or killed halfway holds up no reader.
 */
#pragma once

#include <sys/types.h>

#include "base/cluster.h"
#include "base/faults/spec.h"

#define VB_BOARD_VERSION 2
#define VB_BOARD_FILE "faults"
/* A FIFO, to which a command writes when it has changed the cluster's board. */
#define VB_BELL_FILE "faults.bell"
#define VB_PROGRAM_NAME_MAX 64
#define VB_METERS 4096
/* The kernel's PID_MAX_LIMIT. */
#define VB_PIDS (1 << 22)
#define VB_RECEIPTS 4096

struct vb_order {
    uint64_t id;    /* random, and never 0 */
    uint64_t given; /* the time from which after= and for= count */
    char text[VB_SPEC_MAX];
    char program[VB_PROGRAM_NAME_MAX]; /* whose processes it is for, or empty for all */
};

struct vb_orders {
    uint64_t count;
    struct vb_order items[VB_FAULTS_MAX];
};

/* Starts zeroed. */
struct vb_board {
    _Atomic uint64_t generation; /* its lowest bit is the index of the list in use */
    struct vb_orders lists[2];
};

/* Copies the orders, bounded, and gives their generation. */
uint64_t vb_board_read(const struct vb_board *board, struct vb_orders *orders);

/* Replaces the orders, and gives their generation. Writers exclude each other with flock(2). */
uint64_t vb_board_write(struct vb_board *board, const struct vb_orders *orders);

/* An order's fault, with the clock taken out of its conditions. */
struct vb_timed_spec {
    struct vb_spec spec;
    uint64_t begins;
    uint64_t ends; /* UINT64_MAX if it lasts until it is healed, and `begins` if it is instant */
};

/* Returns false if the text is no fault. */
bool vb_order_parse(const struct vb_order *order, struct vb_timed_spec *timed);

/* Whether a process has that name, or was started by it. */
bool vb_process_is_program(pid_t pid, const char *program);

/* How long a link whose rate is limited has been booked for, in one direction. */
struct vb_meter {
    _Atomic uint64_t key;
    _Atomic uint64_t busy_until;
};

/* The layout of VB_BOARD_FILE. */
struct vb_cluster_board {
    uint64_t version;
    struct vb_shape shape;
    struct vb_board board;
    /* Processes write the members below. */
    _Atomic uint32_t process_counts[VB_MAX_HOSTS];
    struct vb_meter meters[VB_METERS];
    _Atomic uint64_t members[VB_PIDS / 64]; /* a bit for each pid that has had an arena */
    /* By pid. One that another has overwritten only costs the command a look at the arena. */
    _Atomic uint64_t receipts[VB_RECEIPTS];
};

_Static_assert(sizeof(struct vb_cluster_board) == 650272, "a new layout needs a new version");

/* Says that a process has obeyed a generation of the cluster's board. */
static inline uint64_t vb_receipt(pid_t pid, uint64_t generation)
{
    return generation * VB_PIDS + (uint64_t)pid;
}

/* Makes the two files of the cluster that has been entered. On failure it sets errno. */
bool vb_cluster_board_create(const struct vb_shape *shape);

/*
 * That of this process's cluster, which stays mapped. NULL outside a cluster, or if it is needed
 * `writable` and belongs to another user.
 */
struct vb_cluster_board *vb_cluster_board(bool writable);
