/* One run of the program under a schedule, in a child of the command. */
#pragma once

#include "cli/options.h"
#include "cli/output_tail.h"
#include "cli/status.h"

/* What `verbatim run` or `verbatim cluster` does without chaos. Gives the exit status. */
typedef int vb_performer(const struct vb_options *options);

struct vb_play {
    /* Given: */
    vb_performer *perform;
    const struct vb_options *options;
    const struct vb_specs *faults;
    uint64_t time_limit; /* 0 for none */
    bool is_rerun;       /* it then has no input, shows no output, and adds to no file of the run */

    int status;       /* as from waitpid(2), unless it has hung */
    bool has_hung;    /* it was ended at the time limit */
    int interruption; /* a signal that asked the command to end meanwhile */
    uint64_t duration;
    char output[VB_OUTPUT_KEPT]; /* the end of a rerun's */
};

/* Call it once, before anything is printed or played. */
void vb_plays_prepare(void);

/* On failure it has said why. Nothing is left running after a rerun or a hang. */
enum vb_status vb_play(struct vb_play *play);
