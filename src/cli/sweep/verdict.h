#pragma once

#include "cli/sweep/trials.h"

/* Works out how the program bore a trial's fault, from the attempt that has just ended. */
void vb_trial_judge(const struct vb_sweep *sweep, const struct vb_sweep_trial *trial,
                    const struct vb_attempt *attempt, struct vb_outcome *outcome);
