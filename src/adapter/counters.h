/*
 * Each port's hardware counters: of what the direct verbs options make the device do, and of
 * errors. They lie in the process's tables. For all but errors, a thread adds to the row that goes
 * with its guard, so counting takes no atomic instruction and shares no cache line.
 */
#pragma once

#include "adapter/port.h"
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

    /* Of the RoCE wire. The first five are in the order of enum vb_defect. */
    VB_COUNT_BAD_SOURCES,
    VB_COUNT_BAD_LENGTHS,
    VB_COUNT_BAD_ICRCS,
    VB_COUNT_BAD_PKEYS,
    VB_COUNT_BAD_OPCODES,
    VB_COUNT_DUPLICATES,
    VB_COUNT_SEQUENCE_NAKS_SENT,
    VB_COUNT_SEQUENCE_NAKS_TAKEN,
    VB_COUNT_IMPLIED_NAKS,
    VB_COUNT_EARLY_RESENDS,
    VB_COUNT_CNPS_SENT,
    VB_COUNT_CNPS_TAKEN,
    VB_COUNTER_COUNT,
};

struct vb_counter_row {
    VB_OWN_LINE _Atomic uint64_t counts[VB_COUNTERS_IN_ROW];
};

/* For each port. Threads whose guards come later share the last row. */
#define VB_COUNTER_ROWS 256

struct vb_error_counts {
    _Atomic uint64_t counts[VB_COUNTER_COUNT - VB_COUNTERS_IN_ROW];
};

_Static_assert(sizeof(struct vb_counter_row) == 128, "shared layout");
_Static_assert(sizeof(struct vb_counter_row) * VB_COUNTER_ROWS * VB_MAX_PORTS <=
                   VB_AT_KEYS - VB_AT_COUNTERS,
               "the rows fit");
_Static_assert(sizeof(struct vb_error_counts) * VB_MAX_PORTS <=
                   VB_AT_TRAFFIC - VB_AT_ERROR_COUNTERS,
               "the counts of errors fit");

/* Where a port's rows are in the tables. */
VB_INLINE size_t vb_counter_rows_at(uint32_t slot)
{
    return VB_AT_COUNTERS + sizeof(struct vb_counter_row) * VB_COUNTER_ROWS * slot;
}

/* Where a port's counts of errors are in the tables. */
static inline size_t vb_error_counts_at(uint32_t slot)
{
    return VB_AT_ERROR_COUNTERS + sizeof(struct vb_error_counts) * slot;
}

/* The calling thread's hold on its row. The tables are open, and it is outside its guard. */
struct vb_counting {
    struct vb_section section;
    struct vb_counter_row *row;
    bool is_shared;
};

VB_INLINE struct vb_counting vb_counting_begin(const struct vb_port *port)
{
    struct vb_section section = vb_section_open();
    struct vb_counter_row *rows =
        (struct vb_counter_row *)(vb_tables + vb_counter_rows_at(port->slot));
    ptrdiff_t index = section.guard - (struct vb_guard *)(vb_tables + VB_AT_GUARDS);
    bool is_shared = index >= VB_COUNTER_ROWS - 1;

    return (struct vb_counting){section, &rows[is_shared ? VB_COUNTER_ROWS - 1 : index], is_shared};
}

VB_INLINE void vb_counting_add(const struct vb_counting *counting, enum vb_counter counter,
                               uint64_t amount)
{
    _Atomic uint64_t *count = &counting->row->counts[counter];

    if (vb_unlikely(counting->is_shared))
        *count += amount;
    else
        vb_store_relaxed(count, vb_load_relaxed(count) + amount);
}

VB_INLINE void vb_counting_end(const struct vb_counting *counting)
{
    vb_section_close(&counting->section);
}

/* Adds to one counter that is not of errors. The thread is outside its guard. */
VB_INLINE void vb_count(const struct vb_port *port, enum vb_counter counter, uint64_t amount)
{
    if (amount == 0)
        return;

    struct vb_counting counting = vb_counting_begin(port);

    vb_counting_add(&counting, counter, amount);
    vb_counting_end(&counting);
}

/* Adds 1 to a counter of errors, under any lock. */
void vb_count_error(const struct vb_port *port, enum vb_counter counter);

/* The name of its file in hw_counters. */
const char *vb_counter_name(enum vb_counter counter);

/* This process's total on a port. */
uint64_t vb_counter_read(const struct vb_port *port, enum vb_counter counter);
