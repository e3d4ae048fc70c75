#pragma once

#include "cli/options.h"

/* `verbatim ps` and `verbatim top`. Both give the exit status. */
int vb_ps(const struct vb_options *options);
int vb_top(const struct vb_options *options);
