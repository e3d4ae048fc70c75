/*
 * How far a sweep has got, on stderr. On a terminal it is one line that is rewritten, and elsewhere
 * a new line now and then, which also shows a CI service that the job is alive.
 */
#pragma once

#include "cli/sweep/trials.h"

struct vb_progress {
    enum {
        VB_PROGRESS_NONE,
        VB_PROGRESS_IN_PLACE,
        VB_PROGRESS_IN_LINES
    } style;
    uint64_t began;
    uint64_t last_line;
    bool is_on_screen;
};

void vb_progress_begin(struct vb_progress *progress, const struct vb_options *options);

/* Call it at least once a second. */
void vb_progress_show(struct vb_progress *progress, const struct vb_sweep *sweep, uint32_t done);

/* Call it before anything else is printed. */
void vb_progress_hide(struct vb_progress *progress);
