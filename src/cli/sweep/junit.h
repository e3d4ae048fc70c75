/* A sweep's outcomes as JUnit XML, in the dialect that Jenkins, GitLab and pytest share. */
#pragma once

#include <stdio.h>

#include "cli/sweep/trials.h"

/* A test case for each trial. Those that have no outcome, after an interruption, are skipped. */
void vb_junit_write(FILE *file, const struct vb_sweep *sweep);

/* One test case with an error, for a program that could not be swept. */
void vb_junit_write_refusal(FILE *file, const struct vb_sweep *sweep, const char *why);
