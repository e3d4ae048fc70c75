/* What --chaos and the options that go with it ask for. */
#pragma once

#include "cli/chaos/schedule.h"
#include "cli/options.h"

struct vb_chaos_plan {
    struct vb_schedule schedule; /* with no faults if no chaos is asked for */
    const char *file;            /* that it was read from, or NULL if it was drawn */
    unsigned schedules_in_file;
    char seed[24]; /* for its variable */
};

/*
 * Draws or reads the schedule, and gives the options its seed. They have been checked. Returns
 * false having said in one line what is wrong.
 */
bool vb_chaos_plan(struct vb_options *options, struct vb_chaos_plan *plan);
