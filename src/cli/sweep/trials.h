/* What a sweep is made of: a trial for each control call, and the outcome of each. */
#pragma once

#include "cli/options.h"
#include "cli/sweep/attempt.h"

enum vb_sweep_verdict {
    VB_HANDLED,
    VB_CRASHED,
    VB_HUNG,
    VB_LEAKED,
    VB_UNREACHED, /* this time the program did not make the call */
    VB_SWEEP_VERDICT_COUNT,
};

struct vb_sweep_trial {
    const struct vb_subject *call;
    unsigned nth;
    unsigned process; /* from 1 */
    char fault[VB_SPEC_MAX];
};

/* A worker writes it, in memory that it shares with the command. */
struct vb_outcome {
    bool is_known;
    bool was_struck; /* the fault fired */
    enum vb_sweep_verdict verdict;
    uint64_t duration;
    char detail[VB_SENTENCE_MAX];
    char place[VB_SENTENCE_MAX]; /* of the call in the program; may be empty */
    char output[VB_OUTPUT_KEPT];
};

struct vb_sweep {
    const struct vb_options *options;
    struct vb_attempt baseline;
    uint64_t time_limit; /* of a trial */
    uint32_t count;
    struct vb_sweep_trial *trials;
    struct vb_outcome *outcomes; /* one for each trial */
    unsigned totals[VB_SWEEP_VERDICT_COUNT];
};

static inline const char *vb_sweep_verdict_name(enum vb_sweep_verdict verdict)
{
    static const char *const names[] = {"ok", "crash", "hang", "leak", "unreached"};

    return names[verdict];
}

static inline bool vb_is_bug(enum vb_sweep_verdict verdict)
{
    return verdict != VB_HANDLED && verdict != VB_UNREACHED;
}

static inline unsigned vb_sweep_bugs(const struct vb_sweep *sweep)
{
    return sweep->totals[VB_CRASHED] + sweep->totals[VB_HUNG] + sweep->totals[VB_LEAKED];
}
