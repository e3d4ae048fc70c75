/*
 * Turning a stack of return addresses into functions, files and lines, by running addr2line.
 *
 * Nothing here calls malloc: the program may be exiting from a signal handler that interrupted it.
 */
#pragma once

#include "base/compiler.h"

#define VB_LOCATIONS_MAX 48

struct vb_location {
    const char *module; /* the name of the program or library, without its folder */
    uintptr_t offset;
    const char *function; /* NULL if it is not known */
    const char *source;   /* such as "ping.c:31", or NULL */
};

/* The program's part of a stack: innermost first, up to main, and with inlined functions. */
struct vb_locations {
    unsigned count;
    struct vb_location items[VB_LOCATIONS_MAX];
};

/*
 * `frames` ends with NULL, or after `count`. It stops once it has `enough` locations. Gives NULL
 * without memory. It keeps errno, and is no cancellation point.
 */
struct vb_locations *vb_locations_find(void *const *frames, unsigned count, unsigned enough);

/* Does nothing for NULL. */
void vb_locations_free(struct vb_locations *locations);
