/* The command's options: one for each row of the settings table. */
#pragma once

#include "base/settings.h"

struct vb_options {
    const char *values[VB_SETTING_COUNT]; /* spelt as in the table; NULL if not given */
    bool help;
    char **operands; /* ends with NULL */
};

/*
 * Reads options up to "--" or the first operand, and checks the variables that they leave in force.
 * Returns 0, or EINVAL after printing one line.
 */
int vb_options_parse(char **arguments, struct vb_options *options);

void vb_options_print_help(void);
