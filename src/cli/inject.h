/* `verbatim inject` and `verbatim heal`. */
#pragma once

#include "cli/options.h"

int vb_inject_command(const struct vb_options *options);
int vb_heal_command(const struct vb_options *options);
