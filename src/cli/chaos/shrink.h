/*
 * The search for a few faults that still make a program fail. It is delta debugging (Zeller's
 * ddmin, with complements only), which allows for failures that do not come every time.
 */
#pragma once

#include "base/compiler.h"

/* How often a set of faults is tried at most, before it counts as harmless. */
#define VB_SHRINK_MOST_TRIES 10
#define VB_SHRINK_MOST_RERUNS 500

/* A bit for each fault of a schedule. Those that begin later usually have the higher bits. */
typedef uint64_t vb_fault_set;

static inline unsigned vb_fault_set_count(vb_fault_set faults)
{
    return (unsigned)__builtin_popcountll(faults);
}

enum vb_rerun_result {
    VB_RERUN_FAILS_ALIKE,
    VB_RERUN_DIFFERS, /* it passes, or fails in another way */
    VB_RERUN_ABANDONED,
};

/* How the reruns with one set of faults have gone. */
struct vb_tally {
    vb_fault_set faults;
    unsigned runs;
    unsigned failures;
};

struct vb_shrink_client {
    /* Runs the program with `*faults`. It may take out of the set those that never began. */
    enum vb_rerun_result (*rerun)(struct vb_shrink_client *client, vb_fault_set *faults);
    /* Hears of each change of the shortest set that is believed to fail. */
    void (*note_best)(struct vb_shrink_client *client, vb_fault_set faults);
};

enum vb_shrink_ending {
    VB_SHRUNK, /* no single fault can be left out, unless none is needed at all */
    VB_SHRINK_UNREPEATABLE,
    VB_SHRINK_CUT_SHORT, /* by an abandoned rerun, or by VB_SHRINK_MOST_RERUNS */
};

/* `faults` have failed once. However it ends, `best` gets a set that has failed. */
enum vb_shrink_ending vb_shrink(struct vb_shrink_client *client, vb_fault_set faults,
                                struct vb_tally *best);
