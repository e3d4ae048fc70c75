/* The command's options: one for each row of the settings table. */
#pragma once

#include <limits.h>

#include "base/settings.h"

struct vb_options {
    const char *values[VB_SETTING_COUNT]; /* spelt as in the table; NULL if not given */
    char key_file[PATH_MAX];              /* absolute, since programs change directory */
    bool help;
    char **operands; /* ends with NULL */
};

/*
 * The first reads options up to "--" or the first operand. The second checks the variables that
 * they leave in force, and the key. Both return 0, or EINVAL after printing one line.
 */
int vb_options_parse(char **arguments, struct vb_options *options);
int vb_options_check(struct vb_options *options);

void vb_options_print_help(void);
