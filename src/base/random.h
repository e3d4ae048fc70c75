#pragma once

#include <stdbool.h>
#include <stdint.h>

/* For names and nonces that must differ between processes; not for secrets. */
uint64_t vb_random(void);

/* A new seed, short enough to type again. */
uint64_t vb_seed_make(void);

/* What --seed gave, or else a random number that stays the same. */
uint64_t vb_seed(void);
void vb_seed_set(uint64_t seed);

/* A number that looks random, and depends only on its arguments. It is SplitMix64's finaliser. */
static inline uint64_t vb_mix(uint64_t seed, uint64_t step)
{
    uint64_t value = seed + (step + 1) * UINT64_C(0x9e3779b97f4a7c15);

    value = (value ^ value >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    value = (value ^ value >> 27) * UINT64_C(0x94d049bb133111eb);
    return value ^ value >> 31;
}
