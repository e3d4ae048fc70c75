#include "cli/sweep/sweep.h"

#include <sched.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "cli/log_file.h"
#include "cli/program.h"
#include "cli/recorder.h"
#include "cli/supervisor.h"
#include "cli/sweep/junit.h"
#include "cli/sweep/listing.h"
#include "cli/sweep/plan.h"
#include "cli/sweep/progress.h"
#include "cli/sweep/workers.h"

#define FIRST_TIME_LIMIT (60 * VB_SECOND)
#define LEAST_TIME_LIMIT (3 * VB_SECOND)
#define SLOWDOWN_ALLOWED 5
#define LINES_OF_REFUSAL 16

/* The trials before `next_to_list` are done with, and those from `next_to_start` on not begun. */
struct course {
    struct vb_sweep *sweep;
    struct vb_workers workers;
    struct vb_progress progress;
    uint32_t next_to_start;
    uint32_t next_to_list;
    uint32_t repeats;
};

/* Attempts that outnumber the cores slow each other down. */
static uint64_t time_limit_of(const struct vb_sweep *sweep, unsigned jobs)
{
    cpu_set_t allowed;
    unsigned cores = sched_getaffinity(0, sizeof(allowed), &allowed) ? 1 : CPU_COUNT(&allowed);
    uint64_t usual = VB_MAX(sweep->baseline.duration, sweep->baseline.last_call);
    uint64_t limit = usual * SLOWDOWN_ALLOWED * ((jobs + cores - 1) / cores);

    return sweep->options->own[VB_OPTION_TIMEOUT] ?: VB_MAX(LEAST_TIME_LIMIT, limit);
}

static void wait_a_while(struct course *course)
{
    uint32_t done = course->workers.finished - VB_MIN(course->repeats, course->workers.finished);

    vb_progress_show(&course->progress, course->sweep, done);
    vb_workers_wait(&course->workers);
}

static void wait_for_all(struct course *course)
{
    while (course->workers.busy)
        wait_a_while(course);
}

/* Whether another attempt may have been the cause, by having its port or its file. */
static bool is_suspect(const struct vb_workers *workers, const struct vb_outcome *outcome)
{
    return workers->room > 1 &&
           (!outcome->was_struck || (vb_is_bug(outcome->verdict) && !workers->have_own_networks));
}

static void repeat_alone(struct course *course, uint32_t index)
{
    wait_for_all(course);
    course->sweep->outcomes[index].is_known = false;
    course->repeats++;
    if (vb_workers_can_go_on(&course->workers))
        vb_workers_start(&course->workers, index);
    wait_for_all(course);
}

/* In the order of the calls, however the attempts overtake each other. */
static void list_next(struct course *course)
{
    uint32_t index = course->next_to_list++;
    const struct vb_outcome *outcome = &course->sweep->outcomes[index];

    if (is_suspect(&course->workers, outcome))
        repeat_alone(course, index);
    if (!outcome->is_known)
        return;
    course->sweep->totals[outcome->verdict]++;
    vb_progress_hide(&course->progress);
    vb_listing_add(course->sweep, index);
    vb_log(VB_LOG_NOTE, "the verdict on %s is %s: %s", course->sweep->trials[index].fault,
           vb_sweep_verdict_name(outcome->verdict), outcome->detail);
}

static void make_trials(struct course *course)
{
    struct vb_workers *workers = &course->workers;

    while (course->next_to_list < course->sweep->count && vb_workers_can_go_on(workers)) {
        if (course->next_to_list < course->next_to_start &&
            !vb_workers_are_on(workers, course->next_to_list))
            list_next(course);
        else if (course->next_to_start < course->sweep->count && workers->busy < workers->room)
            vb_workers_start(workers, course->next_to_start++);
        else
            wait_a_while(course);
    }
    wait_for_all(course);
    vb_progress_hide(&course->progress);
}

/* Gives the command's ending, in the form of waitpid(2). */
static int try_each(struct vb_sweep *sweep)
{
    unsigned jobs = (unsigned)VB_MIN(sweep->options->own[VB_OPTION_JOBS] ?: 1, sweep->count);
    int error_status = (int)vb_options_value(sweep->options, VB_SETTING_ERROR_EXITCODE);
    struct course course = {sweep};

    sweep->time_limit = time_limit_of(sweep, jobs);
    vb_workers_prepare(&course.workers, sweep, jobs);
    vb_listing_begin(sweep);
    vb_progress_begin(&course.progress, sweep->options);
    make_trials(&course);
    if (course.workers.interruption)
        return W_EXITCODE(0, course.workers.interruption);
    if (course.workers.has_failed)
        return W_EXITCODE(VB_STATUS_FAILED, 0);
    vb_listing_end(sweep);
    return W_EXITCODE(vb_sweep_bugs(sweep) ? error_status ?: VB_STATUS_UNHEALTHY : VB_STATUS_OK, 0);
}

/* Gives the command's ending, in the form of waitpid(2). `junit` may be NULL. */
static int sweep_program(struct vb_sweep *sweep, FILE *junit)
{
    enum vb_status status = vb_attempt_make(&sweep->baseline);
    char why[VB_SENTENCE_MAX] = "it was not run to its end";
    int ending = W_EXITCODE(VB_STATUS_FAILED, 0);

    if (status != VB_STATUS_OK) {
        int signal_number = sweep->baseline.interruption;

        ending = signal_number ? W_EXITCODE(0, signal_number) : W_EXITCODE((int)status, 0);
    } else if (vb_plan_make(sweep, why)) {
        ending = try_each(sweep);
    } else {
        vb_print("the program cannot be swept, since with no call failing %s", why);
        vb_output_print_last(stderr, VB_LISTING_INDENT, sweep->baseline.output, LINES_OF_REFUSAL);
    }
    if (junit && sweep->outcomes)
        vb_junit_write(junit, sweep);
    else if (junit)
        vb_junit_write_refusal(junit, sweep, why);
    vb_plan_release(sweep);
    if (status == VB_STATUS_OK)
        vb_attempt_release(&sweep->baseline);
    return ending;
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

/* The sweep is itself a run, which has the log. Each attempt is a run within it. */
static int run_sweep(const struct vb_options *options, FILE *junit)
{
    uint64_t time_limit = options->own[VB_OPTION_TIMEOUT] ?: FIRST_TIME_LIMIT;
    struct vb_sweep sweep = {options, {options->operands, time_limit}};
    struct vb_recorder recorder;

    if (!vb_recorder_start(&recorder, options))
        return W_EXITCODE(VB_STATUS_FAILED, 0);
    vb_choose_seed(options);
    make_sanitizers_abort();
    setenv(VB_JOB_VARIABLE, "0", true);
    vb_attempts_prepare();
    vb_log_run(options->operands);

    int ending = sweep_program(&sweep, junit);

    vb_log_verdict(ending);
    vb_recorder_dismiss(&recorder);
    return ending;
}

static enum vb_status refuse_junit(const char *path)
{
    char quoted[VB_SENTENCE_MAX];

    vb_print("the JUnit XML cannot be written to %s: %m", vb_quote(path, quoted, sizeof(quoted)));
    return VB_STATUS_FAILED;
}

int vb_sweep(const struct vb_options *options)
{
    const char *path = options->files[VB_OPTION_JUNIT];

    if (!vb_plan_check_filters(options))
        return VB_STATUS_USAGE;

    /* First, so that a bad path does not cost the whole sweep. */
    FILE *junit = path ? fopen(path, "we") : NULL;

    if (path && !junit)
        return (int)refuse_junit(path);

    int ending = run_sweep(options, junit);
    bool has_failed = junit && ferror(junit);

    if (junit && (fclose(junit) != 0 || has_failed))
        return (int)refuse_junit(path);
    if (WIFSIGNALED(ending))
        vb_die_of(WTERMSIG(ending));
    return WEXITSTATUS(ending);
}
