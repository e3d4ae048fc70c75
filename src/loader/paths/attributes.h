/* The contents of the tree's files, in the kernel's formats. */
#pragma once

#include <stdbool.h>

#define VB_ATTRIBUTE_MAX 512

/* A quick test of the last part of a path, which rules out nearly all other files. */
bool vb_attribute_may_be_called(const char *last_name);

/*
 * `path` is a stored one with no links in it, and `text` starts empty. Returns 0 or an errno value:
 * EINVAL for a file that has no value, such as the type of a GID that is not in use.
 */
int vb_attribute_read(const char *path, char text[VB_ATTRIBUTE_MAX]);
