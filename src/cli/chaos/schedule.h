/*
 * A schedule, and its text: a file of faults between two comments.
 *
 *     # Verbatim schedule, version 1, seed 7
 *     link:after=1200ms,for=400ms,between=h1+h2:down
 *     # End of schedule
 *
 * As in PEM, the two lines find it among other text, and show that none of it was cut off.
 */
#pragma once

#include <stdio.h>

#include "base/faults/spec.h"
#include "cli/chaos/shrink.h"

#define VB_SCHEDULE_VERSION 1

struct vb_schedule {
    uint64_t seed;
    struct vb_specs faults;
};

/* What else a file turned out to have. */
struct vb_schedule_source {
    bool has_seed;
    unsigned schedule_count; /* of which the last is the one that was read */
};

/* Returns false, having said why in one line. A plain file of faults will do too. */
bool vb_schedule_read(const char *path, struct vb_schedule *schedule,
                      struct vb_schedule_source *source);

/* Writes it with one call, so that on stderr no other process's line comes between its own. */
void vb_schedule_print(const struct vb_schedule *schedule, const char *indent, FILE *to);

/* Returns false, having said why. */
bool vb_schedule_save(const struct vb_schedule *schedule, const char *path);

/* The faults whose time has come by then. With UINT64_MAX that is all of them. */
vb_fault_set vb_schedule_begun(const struct vb_schedule *schedule, uint64_t elapsed);

void vb_schedule_select(const struct vb_schedule *schedule, vb_fault_set faults,
                        struct vb_schedule *part);
