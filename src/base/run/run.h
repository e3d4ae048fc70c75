/*
 * A run is a program and its descendants under a command that waits for them: a sweep, or `verbatim
 * run` with something to say at the end. They report to it through a record in its memfd, which
 * they open under /proc, since descriptors do not survive every way of starting a child.
 *
 * Runs nest, and a process reports to each that it is in. One that is in none judges itself at
 * exit.
 */
#pragma once

#include "base/report.h"

#define VB_RUN_VARIABLE "VERBATIM_RUN"
#define VB_RUN_FILE "verbatim-run"
#define VB_RUN_VERSION 1
#define VB_RUN_PROCESSES 1024
#define VB_RUN_CALLS 100000
#define VB_RUN_KINDS 32
#define VB_RUN_FAULTS 64
#define VB_RUN_FAULT_TEXT 128

enum vb_fault_count {
    VB_SEEN,
    VB_FIRED,
};

/* How many things of one kind a process never released. */
struct vb_leftovers {
    char noun[44];
    uint32_t count;
};

/* What a sweep needs to know of one process. */
struct vb_run_process {
    _Atomic int32_t pid;
    _Atomic int32_t fatal_signal;
    atomic_bool has_exited;
    char name[23];
    struct vb_leftovers leftovers[VB_RUN_KINDS];
};

struct vb_run_call {
    uint16_t process; /* from 1 */
    uint16_t subject;
};

struct vb_run_record {
    uint32_t version;
    bool is_sweep;
    atomic_bool has_traffic;
    uint64_t token;
    _Atomic uint32_t findings;
    _Atomic uint32_t process_count;
    _Atomic uint32_t call_count;
    uint32_t fault_count;
    struct {
        char text[VB_RUN_FAULT_TEXT];
        _Atomic uint64_t counts[2];
    } faults[VB_RUN_FAULTS];
    char struck_at[VB_SENTENCE_MAX];
    struct vb_run_process processes[VB_RUN_PROCESSES];
    struct vb_run_call calls[VB_RUN_CALLS];
};

_Static_assert(sizeof(struct vb_run_record) == 2015280, "a new layout needs a new VB_RUN_VERSION");

/* For the command: makes a record, and names it in the variable. NULL and errno on failure. */
struct vb_run_record *vb_run_create(int *fd);

/* Undoes vb_run_create(), but for the mapping. */
void vb_run_close(int fd);

/* Whether the variable names a run that is still going. */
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
