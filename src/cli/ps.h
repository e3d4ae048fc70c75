#pragma once

#include "cli/options.h"

/* `verbatim ps`. Gives the exit status. */
int vb_ps(const struct vb_options *options);

/* `verbatim top`. Gives the exit status. */
int vb_top(const struct vb_options *options);
