/* The variables that put a program on the device. Applying them twice changes nothing more. */
#pragma once

#include "cli/options.h"

/* Sets them in this process. Returns 0 or an errno value that it has explained. */
int vb_environment_apply(const char *folder, const struct vb_options *options);

/* Prints the values that vb_environment_apply() set, as commands for a POSIX shell. */
void vb_environment_print(const struct vb_options *options);
