#include "support/pattern.h"

#include <endian.h>
#include <string.h>
#include <unistd.h>

#define WORD sizeof(uint64_t)

static uint64_t scramble(uint64_t value)
{
    value = (value ^ (value >> 31)) * UINT64_C(0x9e3779b97f4a7c15);
    value = (value ^ (value >> 29)) * UINT64_C(0xbf58476d1ce4e5b9);
    return value ^ (value >> 32);
}

static uint64_t pattern_word(uint64_t seed, size_t index)
{
    return scramble((seed << 32) + (seed >> 32) + index + 1) | UINT64_C(0x0101010101010101);
}

uint8_t pattern_byte(uint64_t seed, size_t position)
{
    return (uint8_t)(pattern_word(seed, position / WORD) >> (position % WORD * 8));
}

void fill_pattern(void *bytes, size_t length, uint64_t seed)
{
    uint8_t *out = bytes;
    size_t at = 0;

    for (; at + WORD <= length; at += WORD) {
        uint64_t word = htole64(pattern_word(seed, at / WORD));

        memcpy(out + at, &word, WORD);
    }
    for (; at < length; at++)
        out[at] = pattern_byte(seed, at);
}

static bool word_matches(const uint8_t *bytes, uint64_t seed, size_t position)
{
    uint64_t word;

    memcpy(&word, bytes, WORD);
    return position % WORD == 0 && le64toh(word) == pattern_word(seed, position / WORD);
}

void compare_pattern(const void *bytes, size_t length, uint64_t seed, size_t position)
{
    const uint8_t *in = bytes;

    for (size_t at = 0; at < length;) {
        if (at + WORD <= length && word_matches(in + at, seed, position + at))
            at += WORD;
        else if (in[at] == pattern_byte(seed, position + at))
            at++;
        else
            fail_case("byte %zu of %zu is 0x%02x, not 0x%02x", at, length, in[at],
                      pattern_byte(seed, position + at));
    }
}

void compare_zeros(const void *bytes, size_t length)
{
    const uint8_t *in = bytes;

    if (length == 0 || (in[0] == 0 && memcmp(in, in + 1, length - 1) == 0))
        return;
    for (size_t at = 0; at < length; at++) {
        if (in[at])
            fail_case("byte %zu of %zu is 0x%02x, and should be untouched", at, length, in[at]);
    }
    fail_case("%zu bytes that should be untouched are changing", length);
}

uint64_t random_below(uint64_t *state, uint64_t bound)
{
    *state += UINT64_C(0x9e3779b97f4a7c15);
    return scramble(*state) % bound;
}

void pause_at_random(uint64_t *state, unsigned most_microseconds)
{
    usleep((useconds_t)random_below(state, most_microseconds));
}
