/* The end of what a program wrote in a run that the user did not see. */
#pragma once

#include <stdio.h>

#define VB_OUTPUT_KEPT 2048

/* Reads it from a file: whole lines, where there is more than one. */
void vb_output_keep(int fd, char output[VB_OUTPUT_KEPT]);

/* Prints at most so many of its last lines, each after a bar, and fit for a terminal. */
void vb_output_print_last(FILE *to, const char *indent, const char *output, unsigned most);
