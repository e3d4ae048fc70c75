/*
 * A run is a program and its descendants under a command that waits for them: a sweep, or `verbatim
 * run` with something to say at the end. They report to it through its record.
 *
 * Runs nest, and a process reports to each that it is in. One that is in none judges itself at
 * exit.
 */
#pragma once

#include "base/run/record.h"

/* Whether this process is in a run that is still going. */
bool vb_run_is_named(void);

/*
 * Each process of a run calls this once, before it reports anything. At its exit, `report_unfired`
 * reports the faults that never fired, and gives their number.
 */
void vb_run_join(unsigned (*report_unfired)(void));

bool vb_run_is_sweep(void);

/* This process's place, from 1, in the order in which the run's processes first used a device. */
unsigned vb_run_ordinal(void);

bool vb_run_has_fault(const char *text);
void vb_run_count_fault(const char *text, enum vb_fault_count count);
void vb_run_note_call(unsigned subject);
void vb_run_note_strike(const char *place);
void vb_run_note_leftover(const char *noun);

/* Prints what the checker has found, whatever --quiet says, and counts it. */
VB_COLD VB_PRINTF(1) void vb_report_bug(const char *format, ...);

extern atomic_bool vb_has_had_traffic VB_HIDDEN;

VB_COLD void vb_note_first_traffic(void);

/* A work request has succeeded. The short cuts leave this to the request that opened them. */
VB_INLINE void vb_note_traffic(void)
{
    if (vb_unlikely(!vb_load_relaxed(&vb_has_had_traffic)))
        vb_note_first_traffic();
}

/* What a run, or a process in none, has come to. */
struct vb_ending {
    unsigned problems; /* findings, and faults that never fired */
    bool lacks_traffic;
    int error_status; /* 0 if problems are not to fail the run */
};

/* Says what is wrong, and gives the exit status in place of the program's. */
int vb_ending_judge(const struct vb_ending *ending, int status);
