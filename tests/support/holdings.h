/* What this process holds of the system's, for finding leaks. */
#pragma once

#include <stddef.h>

size_t count_descriptors(void);
size_t count_threads(void);
/* Mappings of shared memory, and of memfds in any mode. */
size_t count_shared_mappings(void);
/* Not counting "." and "..". */
size_t count_entries(const char *directory);
