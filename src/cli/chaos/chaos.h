/* --chaos and --shrink, for `verbatim run` and `verbatim cluster`. */
#pragma once

#include "cli/chaos/plan.h"
#include "cli/chaos/play.h"

/* Has `perform` run the program under the plan's schedule, and gives the exit status of that run.
 */
int vb_chaos_run(const struct vb_chaos_plan *plan, const struct vb_options *options,
                 vb_performer *perform);
