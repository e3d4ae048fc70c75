/* The tables of /proc/net that list interfaces, as a host without namespaces has them. */
#pragma once

#include <stdbool.h>

/* Whether this is such a host, and the path ends in the name of such a table. */
bool vb_may_be_host_table(const char *path);

/*
 * If `fd` has just been opened on the machine's table, `text` gets the host's, for the caller to
 * free, and otherwise NULL. Returns 0 or an errno value.
 */
int vb_host_table_read(int fd, char **text);
