/*
 * Attempts side by side. Each is made by a worker: a child of the command that is the subreaper of
 * that attempt alone, so that it can end all of it and nothing of another.
 */
#pragma once

#include <sys/types.h>

#include "cli/sweep/trials.h"

#define VB_JOB_VARIABLE "VERBATIM_JOB"

struct vb_workers {
    const struct vb_sweep *sweep;
    unsigned room;
    bool have_own_networks;
    unsigned busy;
    uint32_t finished; /* attempts */
    int interruption;  /* a signal that is to end the command */
    bool has_failed;   /* an attempt could not be made, and stderr says why */
    struct {
        pid_t pid; /* 0 if it is free */
        uint32_t trial;
    } jobs[VB_MAX_JOBS];
};

/*
 * With more than one job it runs the program once in a network namespace of its own. If that goes
 * as the first attempt did, each attempt gets one, so that they can all listen on the same ports.
 */
void vb_workers_prepare(struct vb_workers *workers, const struct vb_sweep *sweep, unsigned jobs);

/* Needs `busy` to be less than `room`. */
void vb_workers_start(struct vb_workers *workers, uint32_t trial);

bool vb_workers_are_on(const struct vb_workers *workers, uint32_t trial);

/* Waits for an attempt to end, for a signal, or for a second to pass. */
void vb_workers_wait(struct vb_workers *workers);

static inline bool vb_workers_can_go_on(const struct vb_workers *workers)
{
    return !workers->interruption && !workers->has_failed;
}
