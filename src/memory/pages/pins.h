/* Pages that the kernel or a device has pinned must stay: it would go on using the old ones. */
#pragma once

#include "base/compiler.h"

/* A clause that says who may have pinned some of this process's pages, or NULL if nobody has. */
const char *vb_pins_suspect(void);
