/*
 * Counters of what the direct verbs options make the device do, and of errors. The first lie in the
 * process's tables. Each thread adds to the row that goes with its guard, so counting takes no
 * atomic instruction and shares no cache line.
 */
#pragma once

#include "memory/guard.h"

enum vb_counter {
    VB_COUNT_NARROW_ENTRIES,
    VB_COUNT_WIDE_ENTRIES,
    VB_COUNT_PADDED_ENTRIES,
    VB_COUNT_TITLES,
    VB_COUNT_SMALL_WITH_HASH,
    VB_COUNT_SMALL_WITH_CHECKSUM,
    VB_COUNT_SMALL_WITH_STRIDE,
    VB_COUNT_SCATTERED,
    VB_COUNT_DC_REQUESTS,
    VB_COUNT_DC_TURNS,
    VB_COUNT_DC_CONNECTS,
    VB_COUNT_DC_KEY_VIOLATIONS,
    VB_COUNT_STREAM_OVERLAPS,
    VB_COUNT_STREAM_ERRORS,
    VB_COUNT_STREAM_RESETS,
    VB_COUNT_AH_MAPPINGS,
    VB_COUNTERS_IN_ROW,

    VB_COUNT_REQUEST_ERRORS = VB_COUNTERS_IN_ROW,
    VB_COUNT_REQUEST_FLUSHES,
    VB_COUNT_REQUEST_ACCESS_ERRORS,
    VB_COUNT_INVALID_REQUESTS,
    VB_COUNT_RECEIVE_ERRORS,
    VB_COUNT_RECEIVE_FLUSHES,
    VB_COUNT_REFUSED_ACCESSES,
    VB_COUNT_TIMEOUTS,
    VB_COUNT_RNR_FAILURES,
    VB_COUNTER_COUNT,
};

struct vb_counter_row {
    VB_OWN_LINE _Atomic uint64_t counts[VB_COUNTERS_IN_ROW];
};

_Static_assert(sizeof(struct vb_counter_row) == 128, "shared layout");
_Static_assert(VB_GUARD_COUNT * sizeof(struct vb_counter_row) <= VB_AT_KEYS - VB_AT_COUNTERS,
               "the counters fit");

/* The calling thread's hold on its row. The tables are open, and it is outside its guard. */
struct vb_counting {
    struct vb_section section;
    struct vb_counter_row *row;
};

VB_INLINE struct vb_counting vb_counting_begin(void)
{
    struct vb_section section = vb_section_open();
    ptrdiff_t index = section.guard - (struct vb_guard *)(vb_tables + VB_AT_GUARDS);

    return (struct vb_counting){section,
                                (struct vb_counter_row *)(vb_tables + VB_AT_COUNTERS) + index};
}

VB_INLINE void vb_counting_add(const struct vb_counting *counting, enum vb_counter counter,
                               uint64_t amount)
{
    _Atomic uint64_t *count = &counting->row->counts[counter];

    vb_store_relaxed(count, vb_load_relaxed(count) + amount);
}

VB_INLINE void vb_counting_end(const struct vb_counting *counting)
{
    vb_section_close(&counting->section);
}

/* All three, for one counter. */
VB_INLINE void vb_count(enum vb_counter counter, uint64_t amount)
{
    if (amount == 0)
        return;

    struct vb_counting counting = vb_counting_begin();

    vb_counting_add(&counting, counter, amount);
    vb_counting_end(&counting);
}

/* For the counters of errors, under any lock. */
void vb_count_error(enum vb_counter counter);

/* That of its file in hw_counters. */
const char *vb_counter_name(enum vb_counter counter);

/* The total of this process. */
uint64_t vb_counter_read(enum vb_counter counter);
