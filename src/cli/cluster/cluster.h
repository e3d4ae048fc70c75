/* `verbatim cluster`. */
#pragma once

#include "cli/options.h"
#include "cli/trial.h"

/* It is `verbatim run`, with the whole cluster for the program. Gives the exit status. */
int vb_cluster_run(const struct vb_options *options);

/* For the doctor: starts a cluster of one host with namespaces, and stops it. */
struct vb_finding vb_try_cluster_namespaces(void);

/* What the loopback kind lacks, as a clause. */
#define VB_LOOPBACK_LOSSES                                                                         \
    "hosts share /dev/shm, link faults spare the programs' own TCP, and static or Go programs "    \
    "see no hosts"
