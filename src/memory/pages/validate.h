/* Whether a range may be registered. */
#pragma once

#include "base/report.h"

/* Returns 0, or EFAULT with a clause in `why` that names the first bad address. */
int vb_range_validate(uintptr_t address, size_t length, bool writable, char why[VB_SENTENCE_MAX]);
