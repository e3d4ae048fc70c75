/*
 * The record of a run: a file that the command makes, and that each process of the run maps as it
 * is loaded. The mapping outlasts fork(), setuid(), chroot() and the closing of descriptors.
 *
 * After an exec it is found again by its name, which is in the environment. Any user may write the
 * file, but its folder cannot be listed, so only those who were given the name can find it.
 */
#pragma once

#include <inttypes.h>

#include "base/report.h"
#include "base/run/relay.h"

#define VB_RUN_VARIABLE "VERBATIM_RUN"
#define VB_RUN_VERSION 3
/* Not under TMPDIR, which is often one user's own. */
#define VB_RUN_PARENT_FOLDER "/tmp"
#define VB_RUN_FILE "verbatim-run"
#define VB_RUN_FOLDER_FORMAT VB_RUN_PARENT_FOLDER "/" VB_RUN_FILE ".%016" PRIx64
#define VB_RUN_PATH_FORMAT VB_RUN_FOLDER_FORMAT "/%016" PRIx64
#define VB_RUN_PATH_MAX 64
#define VB_RUN_DEEPEST_NESTING 8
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
    atomic_bool has_sanitizer_report;
    char name[62];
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
    atomic_bool has_ended; /* the verdict is given, or the command is gone */
    uint64_t token;
    uint64_t log_id; /* of the log that `relay` leads to, or 0 */
    _Atomic uint32_t findings;
    _Atomic uint32_t process_count;
    _Atomic uint32_t call_count;
    uint32_t fault_count;
    struct {
        char text[VB_RUN_FAULT_TEXT];
        _Atomic uint64_t counts[2];
    } faults[VB_RUN_FAULTS];
    char struck_at[VB_SENTENCE_MAX];
    struct vb_relay relay;
    /* Only a sweep touches the rest. */
    struct vb_run_process processes[VB_RUN_PROCESSES];
    struct vb_run_call calls[VB_RUN_CALLS];
};

_Static_assert(sizeof(struct vb_run_record) == 2383952, "a new layout needs a new VB_RUN_VERSION");

/* The variable lists these, the innermost run's first, as PID:DESCRIPTOR:TOKEN:FOLDER,... */
struct vb_run_name {
    /* The command's own descriptor of the file, for a process that has another /tmp. */
    uint64_t pid;
    uint64_t descriptor;
    uint64_t token;
    uint64_t folder; /* 0 if the file is in none */
};

/*
 * A process takes a shared lock on one of these bytes of the file. Such a lock lasts as long as the
 * mapping that was made with it, so the kernel counts children and forgets the dead.
 */
enum vb_run_lock {
    VB_RUN_LOCK_MEMBER,
    VB_RUN_LOCK_USER, /* it has used the device, or its program is linked with RDMA libraries */
};

/* The runs that this process is in, the innermost first. */
struct vb_records {
    struct vb_run_record *items[VB_RUN_DEEPEST_NESTING + 1]; /* ends with NULL */
    struct vb_run_name names[VB_RUN_DEEPEST_NESTING];
};

const struct vb_records *vb_records(void);

#define vb_each_record(record)                                                                     \
    for (struct vb_run_record *const *record##_at = vb_records()->items, *(record);                \
         ((record) = *record##_at); record##_at++)

/* Takes VB_RUN_LOCK_USER in each run, unless this process has it. */
void vb_records_note_user(void);

/* NULL and errno on failure. */
struct vb_run_record *vb_record_map(int fd);

/* Tells one path from another. It is never 0. */
uint64_t vb_path_id(const char *path);

/* Writes where a run would have its stand-in for a file, and returns `path`. */
const char *vb_stand_in_path(const struct vb_run_name *name, const char *original,
                             char path[VB_RUN_PATH_MAX]);

/*
 * Gives `original`, unless this process is refused that access(2) to it and one of its runs has a
 * stand-in. That is then written to `path`.
 */
const char *vb_reachable_path(const char *original, int access, char path[VB_RUN_PATH_MAX]);
