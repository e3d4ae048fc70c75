#pragma once

#include "cli/options.h"

/*
 * `verbatim run`. It becomes the program, unless there is something to say when that has ended.
 * Then it waits for it and its descendants, passes signals on, and gives the exit status.
 */
int vb_run(const struct vb_options *options);

/*
 * Gives all processes of the run one seed, if they need one and have none. Returns whether it did.
 */
bool vb_choose_seed(const struct vb_options *options);
