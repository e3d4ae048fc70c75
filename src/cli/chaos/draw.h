/* Drawing a schedule of link and device faults from a seed. */
#pragma once

#include "base/clock.h"
#include "cli/chaos/schedule.h"

#define VB_CHAOS_USUAL_FAULTS 12
#define VB_CHAOS_USUAL_TIME (10 * VB_SECOND)
#define VB_CHAOS_LEAST_TIME (100 * VB_MILLISECOND)

/* With the seed, this is all that a schedule depends on. */
struct vb_chaos_terms {
    struct vb_shape shape;
    unsigned count;
    uint64_t span;  /* by which every fault has ended */
    unsigned kinds; /* from vb_chaos_kinds_parse() */
};

/*
 * Takes names such as "partition,delay", or "" for the usual kinds, and gives a set of them. Gives
 * 0, having said why, for a name that is unknown or that the shape has no place for.
 */
unsigned vb_chaos_kinds_parse(const char *names, const struct vb_shape *shape);

/*
 * Draws from the schedule's seed, and puts the faults in the order of their beginnings. Returns
 * false, having said so, if it runs out of memory.
 */
bool vb_chaos_draw(struct vb_schedule *schedule, const struct vb_chaos_terms *terms);
