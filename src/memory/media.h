/* Where the pages of a mapped file end up. */
#pragma once

#include "memory/pages/maps.h"

enum vb_medium {
    VB_ON_STORAGE,
    VB_ON_VOLATILE_OVERLAY, /* they are written back, but syncs are ignored */
    VB_IN_MEMORY,
    VB_ON_UNKNOWN_MEDIUM, /* /proc does not say */
};

/* For a mapping of a file. Uses no heap. */
enum vb_medium vb_medium_of(const struct vb_mapping *mapping);
