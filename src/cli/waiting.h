/* Waiting for the end of a run: for the program, and then for what it has left running. */
#pragma once

#include <signal.h>

#include "cli/records.h"

struct vb_waiting {
    /* Given: */
    const struct vb_record_file *file;
    sigset_t held; /* from vb_program_hold_signals() */
    pid_t program;
    uint64_t linger;         /* what --linger gave, or 0 */
    bool status_is_at_stake; /* what is yet to happen may change the exit status */

    int status;       /* the program's, as from waitpid(2) */
    bool is_complete; /* no process of the run is left */
    int interruption; /* a signal that asked the command to end after the program had */
};

/* Passes signals on meanwhile. It says whom it waits for, and whom it leaves running. */
void vb_wait_for_run(struct vb_waiting *waiting);
