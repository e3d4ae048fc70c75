/* Bytes that tell where they belong, so that a lost, stale or misplaced one shows. */
#pragma once

#include "support/check.h"

/* No byte of a pattern is zero, and patterns with different seeds differ. */
void fill_pattern(void *bytes, size_t length, uint64_t seed);
uint8_t pattern_byte(uint64_t seed, size_t position);

#define check_pattern(bytes, length, seed) TRACED(compare_pattern(bytes, length, seed, 0))
/* The part of a pattern that starts at `position`. */
#define check_pattern_from(bytes, length, seed, position)                                          \
    TRACED(compare_pattern(bytes, length, seed, position))
#define check_zeros(bytes, length) TRACED(compare_zeros(bytes, length))

void compare_pattern(const void *bytes, size_t length, uint64_t seed, size_t position);
void compare_zeros(const void *bytes, size_t length);

/* A repeatable sequence of numbers below `bound`. */
uint64_t random_below(uint64_t *state, uint64_t bound);

/* Sleeps for a random time. It is for picking a moment, never for waiting for something. */
void pause_at_random(uint64_t *state, unsigned most_microseconds);
