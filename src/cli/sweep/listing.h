/* What a sweep prints on the standard output, as text or under --json. */
#pragma once

#include <stdio.h>

#include "cli/sweep/trials.h"

void vb_listing_begin(const struct vb_sweep *sweep);
void vb_listing_add(const struct vb_sweep *sweep, uint32_t index);
void vb_listing_end(const struct vb_sweep *sweep);

/* Prints the end of an attempt's output, indented and made fit for a terminal. */
void vb_print_last_lines(FILE *to, const char output[VB_OUTPUT_KEPT], unsigned most);
