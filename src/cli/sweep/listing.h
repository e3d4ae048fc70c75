/* What a sweep prints on the standard output, as text or under --json. */
#pragma once

#include "cli/sweep/trials.h"

/* What comes before each line of an attempt's output. */
#define VB_LISTING_INDENT "            "

void vb_listing_begin(const struct vb_sweep *sweep);
void vb_listing_add(const struct vb_sweep *sweep, uint32_t index);
void vb_listing_end(const struct vb_sweep *sweep);
