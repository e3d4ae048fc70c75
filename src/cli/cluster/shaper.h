/*
 * Delays, loses and paces the programs' own packets. The switch routes them to a TUN interface, and
 * routes them on when they are written back. netem would do, but many kernels lack it.
 */
#pragma once

#include "cli/cluster/control.h"

#define VB_SHAPER_INTERFACE "shaper"

/* Makes the interface, if it is not there yet. Gives its index, or 0 and errno. */
uint32_t vb_shaper_open(void);

/* To be polled for input. It is -1 until the interface has been made. */
int vb_shaper_descriptor(void);

/* It copies them. Packets that it holds already leave when they were going to. */
void vb_shaper_set(const struct vb_impairment *in_force, size_t count);

/* Takes what has come and releases what is due. Gives the time of the next, or UINT64_MAX. */
uint64_t vb_shaper_work(void);
