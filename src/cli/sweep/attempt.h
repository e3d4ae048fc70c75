/* One run of the program for a sweep: under a deadline, with its output kept, and ended in full. */
#pragma once

#include "base/run/run.h"
#include "cli/output_tail.h"
#include "cli/status.h"

struct vb_attempt {
    /* Given: */
    char **arguments;
    uint64_t time_limit;
    const char *fault;                 /* NULL in the first attempt */
    unsigned victim;                   /* the process that it strikes, from 1 */
    const struct vb_attempt *baseline; /* the first attempt, or NULL in that one */

    struct vb_run_record *record;
    bool has_ended; /* the program itself, by itself */
    int status;     /* then, as from waitpid(2) */
    bool has_hung;
    int interruption;   /* a signal that is to end the command, and has ended the attempt */
    uint64_t duration;  /* of the program itself */
    uint64_t last_call; /* when the last control call came, which may be a daemon's */
    char output[VB_OUTPUT_KEPT]; /* its end */
};

/* Call it once, before any attempt is made. */
void vb_attempts_prepare(void);

/* Sleeps until a child ends, at the latest. Gives a signal that is to end the command, or 0. */
int vb_attempts_await_signal(uint64_t longest);

/* On failure there is nothing to release. It has said why, unless it was interrupted. */
enum vb_status vb_attempt_make(struct vb_attempt *attempt);
void vb_attempt_release(struct vb_attempt *attempt);

/* The name of the program in a process, which counts from 1. */
const char *vb_attempt_program(const struct vb_attempt *attempt, unsigned process);

static inline unsigned vb_attempt_processes(const struct vb_attempt *attempt)
{
    unsigned count = attempt->record->process_count;

    return VB_MIN(count, VB_RUN_PROCESSES);
}
