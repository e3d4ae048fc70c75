/*
 * The keeper makes a cluster, owns its hosts and its switch, and takes all of it down again. It is
 * a child of the command in a process group of its own, so it outlives the command however that
 * ends. If the keeper is killed instead, each host cleans up for itself.
 */
#pragma once

#include <sys/types.h>

#include "base/cluster.h"
#include "base/report.h"

struct vb_keeper {
    pid_t pid;
    int lifeline; /* a socket: the cluster ends when it is closed */
};

/*
 * Starts the cluster that this process has entered, and returns once every host is up. The hosts
 * get the present environment. On failure nothing is left, and `why` gets a clause.
 */
bool vb_keeper_start(struct vb_keeper *keeper, char why[VB_SENTENCE_MAX]);

/* Ends the cluster, and returns once nothing is left of it. */
void vb_keeper_stop(const struct vb_keeper *keeper);
