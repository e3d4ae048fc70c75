/* Choosing the trials, from the calls of the first attempt and the filters. */
#pragma once

#include "cli/sweep/trials.h"

/* Whether each pattern of --call matches a control call. It says which does not. */
bool vb_plan_check_filters(const struct vb_options *options);

/* Fills in the trials, and makes room for their outcomes. On failure `why` gets a clause. */
bool vb_plan_make(struct vb_sweep *sweep, char why[VB_SENTENCE_MAX]);
void vb_plan_release(struct vb_sweep *sweep);
