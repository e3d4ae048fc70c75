#include "cli/sweep/plan.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "base/clock.h"

#define WORD_MAX 256

/* Copies the next word of a list, and moves past it. False at the end of the list. */
static bool next_word(const char **list, const char *separators, char word[WORD_MAX])
{
    *list += strspn(*list, separators);

    size_t length = strcspn(*list, separators);

    snprintf(word, WORD_MAX, "%.*s", (int)length, *list);
    *list += length;
    return length;
}

static bool next_pattern(const char **list, char pattern[WORD_MAX])
{
    return next_word(list, ", ", pattern);
}

typedef bool matcher(const char *pattern, const void *subject);

static bool matches_program(const char *pattern, const void *name)
{
    return fnmatch(basename(pattern), name, 0) == 0;
}

/*
 * A variant's own name stands for its call, as in a fault. Wildcards do not reach variants, or
 * mlx5dv_* would take in ibv_open_device.
 */
static bool matches_call(const char *pattern, const void *subject)
{
    const struct vb_subject *call = subject;
    const char *variants = call->aliases ?: "";

    for (char variant[WORD_MAX]; next_word(&variants, " ", variant);) {
        if (strcasecmp(pattern, variant) == 0)
            return true;
    }
    return fnmatch(pattern, call->name, FNM_CASEFOLD) == 0;
}

/* It passes if no pattern with a "!" matches it, and one of the others does or there are none. */
static bool passes(const char *filter, matcher *matches, const void *subject)
{
    bool is_needed = false;
    bool is_found = false;

    for (char pattern[WORD_MAX]; next_pattern(&filter, pattern);) {
        if (*pattern == '!' && matches(pattern + 1, subject))
            return false;
        is_needed |= *pattern != '!';
        is_found |= *pattern != '!' && matches(pattern, subject);
    }
    return is_found || !is_needed;
}

static bool names_control_call(const char *pattern)
{
    for (const struct vb_subject *call = vb_subjects; call < vb_subjects + vb_subject_count;
         call++) {
        if (call->target == VB_ON_CALL && !(call->traits & VB_ON_DATA_PATH) &&
            matches_call(pattern, call))
            return true;
    }
    return false;
}

bool vb_plan_check_filters(const struct vb_options *options)
{
    const char *filter = options->texts[VB_OPTION_CALL];
    char quoted[80];

    for (char pattern[WORD_MAX]; next_pattern(&filter, pattern);) {
        if (!names_control_call(pattern + (*pattern == '!'))) {
            vb_print("--call %s matches no control call: verbatim faults lists the calls",
                     vb_quote(pattern, quoted, sizeof(quoted)));
            return false;
        }
    }
    return true;
}

/* A program can write what it likes in the record. */
static bool is_sound(const struct vb_attempt *baseline)
{
    for (uint32_t i = 0; i < baseline->record->call_count; i++) {
        struct vb_run_call call = baseline->record->calls[i];

        if (call.subject >= vb_subject_count || call.process - 1U >= vb_attempt_processes(baseline))
            return false;
    }
    return true;
}

static bool check_baseline(const struct vb_attempt *baseline, char why[VB_SENTENCE_MAX])
{
    const struct vb_run_record *record = baseline->record;

    if (baseline->has_hung)
        return vb_because(
            why, "it was still running after %g s (--timeout), as a server without its client is",
            (double)baseline->time_limit / VB_SECOND);
    if (WIFSIGNALED(baseline->status))
        return vb_because(why, "it was killed by SIG%s",
                          sigabbrev_np(WTERMSIG(baseline->status)) ?: "RT");
    if (baseline->status)
        return vb_because(why, "it exited with status %d", WEXITSTATUS(baseline->status));
    if (!record->call_count)
        return vb_because(why, "it made no control call");
    if (record->call_count > VB_RUN_CALLS || record->process_count > VB_RUN_PROCESSES)
        return vb_because(
            why, "it made %u control calls in %u processes, and the limits are %d and %d",
            record->call_count, record->process_count, VB_RUN_CALLS, VB_RUN_PROCESSES);
    return is_sound(baseline) || vb_because(why, "it damaged the record of its calls");
}

static bool is_wanted(const struct vb_sweep *sweep, const struct vb_sweep_trial *trial)
{
    return passes(sweep->options->texts[VB_OPTION_CALL], matches_call, trial->call) &&
           passes(sweep->options->texts[VB_OPTION_PROGRAM], matches_program,
                  vb_attempt_program(&sweep->baseline, trial->process));
}

static void write_fault(struct vb_sweep_trial *trial, unsigned process_count)
{
    vb_append(trial->fault, VB_SPEC_MAX, "%s:nth=%u", trial->call->name, trial->nth);
    if (process_count > 1)
        vb_append(trial->fault, VB_SPEC_MAX, ",process=%u", trial->process);
    vb_append(trial->fault, VB_SPEC_MAX, trial->call->traits & VB_RELEASES ? ":EBUSY" : ":ENOMEM");
}

/* Calls are named by their own counts, which the order of threads disturbs least. */
static bool list_trials(struct vb_sweep *sweep)
{
    const struct vb_run_record *record = sweep->baseline.record;
    unsigned processes = vb_attempt_processes(&sweep->baseline);
    unsigned *counts = calloc((size_t)processes * vb_subject_count, sizeof(*counts));

    sweep->trials = counts ? calloc(record->call_count, sizeof(*sweep->trials)) : NULL;
    for (uint32_t i = 0; sweep->trials && i < record->call_count; i++) {
        struct vb_run_call call = record->calls[i];
        unsigned nth = ++counts[(call.process - 1U) * vb_subject_count + call.subject];
        struct vb_sweep_trial trial = {&vb_subjects[call.subject], nth, call.process};

        write_fault(&trial, processes);
        if (is_wanted(sweep, &trial))
            sweep->trials[sweep->count++] = trial;
    }
    free(counts);
    return sweep->trials;
}

static bool refuse_filters(const struct vb_attempt *baseline, char why[VB_SENTENCE_MAX])
{
    uint32_t calls = baseline->record->call_count;

    vb_because(why, "it made no control call that the filters let through: it made %u, in", calls);
    for (unsigned process = 1; process <= vb_attempt_processes(baseline); process++) {
        char quoted[80];

        vb_quote(vb_attempt_program(baseline, process), quoted, sizeof(quoted));
        if (!strstr(why, quoted))
            vb_append(why, VB_SENTENCE_MAX, "%s %s", process > 1 ? "," : "", quoted);
    }
    return false;
}

bool vb_plan_make(struct vb_sweep *sweep, char why[VB_SENTENCE_MAX])
{
    if (!check_baseline(&sweep->baseline, why))
        return false;
    if (!list_trials(sweep))
        return vb_because(why, "it made more calls than there is memory for");
    if (!sweep->count)
        return refuse_filters(&sweep->baseline, why);

    void *outcomes = mmap(NULL, sweep->count * sizeof(*sweep->outcomes), PROT_READ | PROT_WRITE,
                          MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    sweep->outcomes = outcomes == MAP_FAILED ? NULL : outcomes;
    return sweep->outcomes || vb_because(why, "it made more calls than there is memory for");
}

void vb_plan_release(struct vb_sweep *sweep)
{
    if (sweep->outcomes)
        munmap(sweep->outcomes, sweep->count * sizeof(*sweep->outcomes));
    free(sweep->trials);
}
