/*
 * Giving faults to running processes, and lifting them. Each function returns once the change is in
 * force in every process that can run, and gives the command's exit status. It prints only what
 * went wrong, and with VB_STATUS_USAGE it has changed nothing.
 */
#pragma once

#include <sys/types.h>

#include "base/faults/spec.h"
#include "cli/status.h"

#define VB_CHOSEN_PIDS_MAX 256

/* Which processes. Zeroed, it is all those of the cluster, or outside one all of the user's. */
struct vb_choice {
    const char *program; /* NULL for any */
    unsigned pid_count;
    pid_t pids[VB_CHOSEN_PIDS_MAX];
};

enum vb_status vb_inject_faults(const struct vb_specs *specs, const struct vb_choice *choice);

/* What a list of faults stands for, to vb_heal_faults(). */
enum vb_healing {
    VB_HEAL_THESE,    /* those faults, anywhere within the hosts and ends that they name */
    VB_HEAL_EXACTLY,  /* those faults word for word, as far as they are still there */
    VB_HEAL_LINKS,    /* any fault of the links that they name */
    VB_HEAL_HOSTS,    /* any fault of the hosts that they name, or of the links of those */
    VB_HEAL_ANYTHING, /* and the list may be NULL */
};

enum vb_status vb_heal_faults(const struct vb_specs *specs, enum vb_healing healing,
                              const struct vb_choice *choice);
