/* The faults of a process or a cluster, as `verbatim ps` and `verbatim top` show them. */
#pragma once

#include "adapter/census.h"
#include "base/faults/board.h"

/* One that is in force, or whose time is to come. Its texts are printable. */
struct vb_listed_fault {
    char text[VB_SPEC_MAX];
    char program[VB_PROGRAM_NAME_MAX]; /* that a cluster's is for, or empty */
    bool is_injected;
    uint64_t begins_in; /* 0 if it is in force */
    uint64_t ends_in;   /* 0 if no time ends it */
    uint64_t fired;
};

struct vb_fault_list {
    unsigned count;
    struct vb_listed_fault *items; /* the caller frees them */
};

/* Both return false if there is no memory. */
bool vb_fault_list_of_process(const struct vb_resident *resident, struct vb_fault_list *list);
bool vb_fault_list_of_cluster(struct vb_fault_list *list);

/* Adds those of another list that it lacks, and the strikes of the rest. False without memory. */
bool vb_fault_list_merge(struct vb_fault_list *list, const struct vb_fault_list *other);

/* Prints a line for each, which begins with `label`. */
void vb_fault_list_print(const struct vb_fault_list *list, const char *label);

/* Prints a member "faults", with the comma before it. */
void vb_fault_list_print_json(const struct vb_fault_list *list);
