/* The switch's routing rules, which drop what a partition cuts off and send the rest of what is
 * impaired to the shaper. */
#pragma once

#include "cli/cluster/control.h"

/*
 * Replaces the rules, with no moment at which neither the old nor the new hold. On failure the old
 * ones stay. Returns 0 or an errno value, and may have a remark in either case.
 */
int vb_rules_set(const struct vb_impairment *in_force, size_t count, char remark[VB_SENTENCE_MAX]);
