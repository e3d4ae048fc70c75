/* A host of the case's own, whose interfaces it can change. */
#pragma once

#include "cm/fixture.h"

#define OWN_ADDRESS "10.76.0.1"

/* The indices on mlx5-roce. */
enum {
    LINK_LOCAL_V1,
    LINK_LOCAL_V2,
    IPV4_V1,
    IPV4_V2
};

/*
 * Moves to a new network namespace, where eth0 has OWN_ADDRESS, an MTU of 1500, and a cable to
 * far0. Call it before the first verb, which reads the settings.
 */
void move_to_own_host(const char *device);

/* Runs `ip` with these words. */
__attribute__((format(printf, 1, 2))) void ip(const char *format, ...);

union ibv_gid gid_of(const char *address);

/* The index of the address's GID for RoCE v2, or -1. */
int index_of(struct ibv_context *context, const char *address);

/* Has the ends that are opened from now on use the GID at an index. */
void use_gid(unsigned index);

/* An end that gives up within a few milliseconds. */
struct end impatient_end(void);

/* Takes an end that is open and aimed to INIT, and gives what the move to RTR returns. */
int try_to_ready(struct end *end);

/* The first line of a file, without its end. NULL if it cannot be read. It lasts until the next. */
__attribute__((format(printf, 1, 2))) const char *line_of(const char *format, ...);

#define check_text(actual, expected) check(strcmp((actual) ?: "", expected) == 0)
