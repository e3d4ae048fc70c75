/* Whether a range may be registered. */
#pragma once

#include "base/report.h"
#include "memory/intervals.h"

/* Returns 0, or EFAULT with a clause in `why` that names the first bad address. */
int vb_range_validate(uintptr_t address, size_t length, bool writable, char why[VB_SENTENCE_MAX]);

/* As vb_range_validate(), and widens `inodes` to span those of the files that the range maps. */
int vb_range_inspect(uintptr_t address, size_t length, bool writable, struct vb_interval *inodes,
                     char why[VB_SENTENCE_MAX]);
