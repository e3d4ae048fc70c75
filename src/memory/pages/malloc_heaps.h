/* Telling the memory in which glibc's malloc keeps its own state, which a fork must find whole. */
#pragma once

#include "memory/pages/maps.h"

/* In the child of a fork, glibc resets a thread's arena before the child has its copy of it. */
bool vb_starts_malloc_arena(const struct vb_mapping *part);

/* Whether the headers of blocks may lie in a part of a private mapping. */
bool vb_is_in_malloc_heap(const struct vb_mapping *part);
