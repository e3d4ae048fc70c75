#pragma once

#include "cli/options.h"

/* `verbatim sweep`: fails each control call of a run in turn. Gives the exit status. */
int vb_sweep(const struct vb_options *options);
