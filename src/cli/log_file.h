/* The command's part in --log: beginning the file, and the lines that frame a run. */
#pragma once

#include "cli/options.h"

/*
 * Opens the log that the option names, or outside any run the variable, and sets `log_fd`. Returns
 * 0, or EIO having said why not.
 */
int vb_log_begin(struct vb_options *options);

void vb_log_run(char *const *arguments);

/* `status` is as from waitpid(2). */
void vb_log_verdict(int status);
