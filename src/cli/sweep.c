#include "cli/sweep.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "cli/attempt.h"
#include "cli/json.h"
#include "cli/recorder.h"
#include "cli/supervisor.h"

#define FIRST_TIME_LIMIT (60 * VB_SECOND)
#define LEAST_TIME_LIMIT (3 * VB_SECOND)
#define SLOWDOWN_ALLOWED 5
#define LINES_SHOWN 4

enum verdict {
    HANDLED,
    CRASHED,
    HUNG,
    LEAKED,
    UNREACHED, /* this time the program did not make the call */
    VERDICT_COUNT,
};

static const char *const verdict_names[VERDICT_COUNT] = {"ok", "crash", "hang", "leak",
                                                         "unreached"};

struct trial {
    const struct vb_subject *call;
    unsigned nth;
    char fault[VB_SPEC_MAX];
    struct vb_attempt attempt;
    enum verdict verdict;
    char detail[VB_SENTENCE_MAX];
};

static const char *name_of(const struct vb_attempt *attempt, unsigned process)
{
    char *name = attempt->record->processes[process - 1].name;

    name[sizeof(attempt->record->processes[0].name) - 1] = '\0';
    return name;
}

static bool find_crash(struct trial *trial)
{
    const struct vb_attempt *attempt = &trial->attempt;
    const char *name = attempt->arguments[0];
    int number = attempt->has_ended && WIFSIGNALED(attempt->status) ? WTERMSIG(attempt->status) : 0;

    for (unsigned process = vb_attempt_processes(attempt); process; process--) {
        if (attempt->record->processes[process - 1].fatal_signal) {
            number = attempt->record->processes[process - 1].fatal_signal;
            name = name_of(attempt, process);
        }
    }
    if (number)
        vb_because(trial->detail, "%s was killed by SIG%s", name, sigabbrev_np(number) ?: "RT");
    return number;
}

static uint32_t count_left(const struct vb_run_process *process, const char *noun)
{
    for (const struct vb_leftovers *kind = process->leftovers;
         kind < process->leftovers + VB_RUN_KINDS; kind++) {
        if (strncmp(kind->noun, noun, sizeof(kind->noun)) == 0)
            return kind->count;
    }
    return 0;
}

/* Only what the program releases when all goes well can leak. */
static bool find_leak(struct trial *trial)
{
    const struct vb_attempt *attempt = &trial->attempt;
    const struct vb_run_process *usual = &attempt->baseline->record->processes[attempt->victim - 1];
    const struct vb_run_process *victim = &attempt->record->processes[attempt->victim - 1];

    if ((trial->call->traits & VB_RELEASES) || !usual->has_exited)
        return false;
    for (const struct vb_leftovers *kind = victim->leftovers;
         kind < victim->leftovers + VB_RUN_KINDS; kind++) {
        uint32_t usually = count_left(usual, kind->noun);

        if (kind->count > usually)
            vb_append(trial->detail, sizeof(trial->detail), "%s%u %.*s%s",
                      *trial->detail ? ", " : "it left ", kind->count - usually,
                      (int)sizeof(kind->noun), kind->noun, vb_plural(kind->count - usually));
    }
    return *trial->detail;
}

static enum verdict judge(struct trial *trial)
{
    const struct vb_attempt *attempt = &trial->attempt;

    if (find_crash(trial))
        return CRASHED;
    if (attempt->has_hung) {
        vb_because(trial->detail, "it was still running after %.1f s",
                   (double)attempt->time_limit / VB_SECOND);
        return HUNG;
    }
    if (!attempt->record->faults[0].counts[VB_FIRED]) {
        vb_because(trial->detail, "this time the call was not made");
        return UNREACHED;
    }
    if (find_leak(trial))
        return LEAKED;
    if (attempt->has_ended)
        vb_because(trial->detail, "exit status %d", WEXITSTATUS(attempt->status));
    else
        vb_because(trial->detail, "it ended, and the others were still waiting");
    return HANDLED;
}

/* Cuts the output up. */
static void print_last_lines(FILE *to, char *output, unsigned most)
{
    size_t length = strlen(output);
    char *rest = output + length - (length && output[length - 1] == '\n');

    *rest = '\0';
    for (unsigned lines = 0; rest > output && (lines += rest[-1] == '\n') < most;)
        rest--;
    while (rest && *output) {
        char *line = strsep(&rest, "\n");

        vb_make_printable(line);
        fprintf(to, "            | %s\n", line);
    }
}

static const char *place_of(const struct trial *trial)
{
    char *place = trial->attempt.record->struck_at;

    place[VB_SENTENCE_MAX - 1] = '\0';
    vb_make_printable(place);
    return *place ? place : NULL;
}

static void print_text(struct trial *trial)
{
    vb_make_printable(trial->detail);
    printf("%-9s %-50s %s\n", verdict_names[trial->verdict], trial->fault, trial->detail);
    if (trial->verdict == HANDLED || trial->verdict == UNREACHED)
        return;
    if (place_of(trial))
        printf("          the call was at %s\n", place_of(trial));
    print_last_lines(stdout, trial->attempt.output, LINES_SHOWN);
}

static void print_json(const struct trial *trial, bool is_first)
{
    const struct vb_attempt *attempt = &trial->attempt;

    printf("%s\n  {\"call\": \"%s\", \"nth\": %u, \"process\": %u", is_first ? "" : ",",
           trial->call->name, trial->nth, attempt->victim);
    vb_json_member("program", name_of(attempt->baseline, attempt->victim));
    vb_json_member("fault", trial->fault);
    vb_json_member("verdict", verdict_names[trial->verdict]);
    vb_json_member("detail", trial->detail);
    vb_json_member("at", place_of(trial));
    vb_json_member("output", attempt->output);
    putchar('}');
}

/* Calls are named by their own counts, which the order of threads disturbs least. */
static void plan(struct trial *trial, const struct vb_attempt *baseline, uint32_t index)
{
    const struct vb_run_call *calls = baseline->record->calls;

    trial->call = &vb_subjects[calls[index].subject];
    trial->attempt.victim = calls[index].process;
    trial->attempt.fault = trial->fault;
    for (uint32_t i = 0; i <= index; i++)
        trial->nth += memcmp(&calls[i], &calls[index], sizeof(*calls)) == 0;
    vb_append(trial->fault, VB_SPEC_MAX, "%s:nth=%u", trial->call->name, trial->nth);
    if (vb_attempt_processes(baseline) > 1)
        vb_append(trial->fault, VB_SPEC_MAX, ",process=%u", trial->attempt.victim);
    vb_append(trial->fault, VB_SPEC_MAX, trial->call->traits & VB_RELEASES ? ":EBUSY" : ":ENOMEM");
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

static bool check_baseline(struct vb_attempt *baseline)
{
    const struct vb_run_record *record = baseline->record;
    char why[VB_SENTENCE_MAX];

    if (baseline->has_hung)
        vb_because(why,
                   "it was still running after %g s (--timeout), as a server without its client is",
                   (double)baseline->time_limit / VB_SECOND);
    else if (WIFSIGNALED(baseline->status))
        vb_because(why, "it was killed by SIG%s", sigabbrev_np(WTERMSIG(baseline->status)) ?: "RT");
    else if (baseline->status)
        vb_because(why, "it exited with status %d", WEXITSTATUS(baseline->status));
    else if (!record->call_count)
        vb_because(why, "it made no control call");
    else if (record->call_count > VB_RUN_CALLS || record->process_count > VB_RUN_PROCESSES)
        vb_because(why, "it made %u control calls in %u processes, and the limits are %d and %d",
                   record->call_count, record->process_count, VB_RUN_CALLS, VB_RUN_PROCESSES);
    else if (!is_sound(baseline))
        vb_because(why, "it damaged the record of its calls");
    else
        return true;
    vb_print("the program cannot be swept, since with no call failing %s", why);
    print_last_lines(stderr, baseline->output, 4 * LINES_SHOWN);
    return false;
}

static void print_heading(const struct vb_attempt *baseline)
{
    unsigned count = vb_attempt_processes(baseline);

    printf("Failing each of %u control call%s in turn.\n", baseline->record->call_count,
           vb_plural(baseline->record->call_count));
    for (unsigned process = 1; count > 1 && process <= count; process++) {
        char quoted[80];

        printf("Process %u is %s.\n", process,
               vb_quote(name_of(baseline, process), quoted, sizeof(quoted)));
    }
}

static void print_totals(const unsigned *totals, bool as_json)
{
    if (as_json)
        printf("\n], \"totals\": {");
    for (unsigned verdict = 0; verdict < VERDICT_COUNT; verdict++) {
        if (as_json)
            printf("%s\"%s\": %u", verdict ? ", " : "", verdict_names[verdict], totals[verdict]);
        else
            printf("%s%u %s", verdict ? ", " : "", totals[verdict], verdict_names[verdict]);
    }
    puts(as_json ? "}}" : ".");
    if (!as_json && totals[CRASHED] + totals[HUNG] + totals[LEAKED])
        puts("To see one again: verbatim run --check --fault FAULT -- PROGRAM");
}

static int try_each(const struct vb_options *options, const struct vb_attempt *baseline)
{
    uint64_t limit = VB_MAX(LEAST_TIME_LIMIT, SLOWDOWN_ALLOWED * baseline->duration);
    bool as_json = options->own[VB_OPTION_JSON];
    unsigned totals[VERDICT_COUNT] = {0};

    if (as_json)
        printf("{\"calls\": [");
    else
        print_heading(baseline);
    for (uint32_t index = 0; index < baseline->record->call_count; index++) {
        struct trial trial = {.attempt = {options->operands,
                                          options->own[VB_OPTION_TIMEOUT] ?: limit,
                                          .baseline = baseline}};

        plan(&trial, baseline, index);

        enum vb_status status = vb_attempt_make(&trial.attempt);

        if (status != VB_STATUS_OK)
            return (int)status;
        trial.verdict = judge(&trial);
        totals[trial.verdict]++;
        if (as_json)
            print_json(&trial, index == 0);
        else
            print_text(&trial);
        vb_attempt_release(&trial.attempt);
    }
    print_totals(totals, as_json);
    if (totals[CRASHED] + totals[HUNG] + totals[LEAKED] == 0)
        return VB_STATUS_OK;
    return (int)(vb_options_value(options, VB_SETTING_ERROR_EXITCODE) ?: VB_STATUS_UNHEALTHY);
}

/* AddressSanitizer would take a crash for its own, and end the program as if it had given up. */
static void make_sanitizers_abort(void)
{
    char *flags;

    if (asprintf(&flags, "abort_on_error=1:%s", getenv("ASAN_OPTIONS") ?: "") < 0)
        return;
    setenv("ASAN_OPTIONS", flags, true);
    free(flags);
}

int vb_sweep(const struct vb_options *options)
{
    struct vb_attempt baseline = {options->operands,
                                  options->own[VB_OPTION_TIMEOUT] ?: FIRST_TIME_LIMIT};
    struct vb_recorder recorder;

    if (!vb_recorder_start(&recorder, options->log_fd, options->log_file))
        return VB_STATUS_FAILED;
    vb_choose_seed(options);
    make_sanitizers_abort();
    vb_attempts_prepare();

    int status = (int)vb_attempt_make(&baseline);

    if (status == VB_STATUS_OK) {
        status = check_baseline(&baseline) ? try_each(options, &baseline) : VB_STATUS_FAILED;
        vb_attempt_release(&baseline);
    }
    vb_recorder_dismiss(&recorder);
    return status;
}
