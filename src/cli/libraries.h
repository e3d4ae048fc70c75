/* Where this copy of the command keeps its drop-in libraries, and what the loader calls them. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>

/*
 * Finds the folder from the command's own path, and checks that it is complete and that the loader
 * can be told about it. Returns 0 or an errno value that it has explained.
 */
int vb_libraries_find(char folder[PATH_MAX]);

/* Writes the entries for LD_PRELOAD, with colons between them. */
void vb_libraries_list(const char *folder, bool with_rpma, bool for_cluster, FILE *list);

/* Whether an entry of LD_PRELOAD is one that ours replace, in whatever folder. */
bool vb_libraries_replace(const char *entry);
