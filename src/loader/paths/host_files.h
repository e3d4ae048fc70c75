/* The files of /proc and /sys that a host without namespaces has in its cluster's folder instead.
 */
#pragma once

#include <limits.h>
#include <stdbool.h>

bool vb_is_host_file(const char *path);

/* Rewrites such a path. Gives it, or an empty one if it has become too long. */
const char *vb_host_file_translate(char path[PATH_MAX]);
