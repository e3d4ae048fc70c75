#include "cli/chaos/chaos.h"

#include <inttypes.h>
#include <string.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "cli/orphans.h"
#include "cli/program.h"

/* Without --timeout, a rerun gets this many times as long as the run that failed. */
#define SLOWDOWN_ALLOWED 3
#define LEAST_TIME_LIMIT (10 * VB_SECOND)
#define LINES_SHOWN 8
#define INDENT "    "

struct shrinking {
    struct vb_shrink_client client;
    const struct vb_schedule *schedule;
    const struct vb_play *first;
    unsigned reruns;
    int interruption;
    char output[VB_OUTPUT_KEPT]; /* of the last rerun that failed alike */
};

static double seconds(uint64_t nanoseconds)
{
    return (double)nanoseconds / VB_SECOND;
}

static bool has_failed(const struct vb_play *play)
{
    return play->has_hung || play->status;
}

/* The exit status is all that tells one failure from another. */
static bool have_ended_alike(const struct vb_play *one, const struct vb_play *other)
{
    if (one->has_hung || other->has_hung)
        return one->has_hung == other->has_hung;
    return (one->status & ~WCOREFLAG) == (other->status & ~WCOREFLAG);
}

/* Such as "exited with status 1 after 2.5 s". */
static const char *describe(const struct vb_play *play, char text[VB_SENTENCE_MAX])
{
    if (play->has_hung)
        vb_because(text, "was still going");
    else if (WIFSIGNALED(play->status))
        vb_because(text, "was killed by SIG%s", sigabbrev_np(WTERMSIG(play->status)) ?: "RT");
    else if (play->status)
        vb_because(text, "exited with status %d", WEXITSTATUS(play->status));
    else
        vb_because(text, "passed");
    vb_append(text, VB_SENTENCE_MAX, " after %.1f s", seconds(play->duration));
    return text;
}

static bool save(const struct vb_schedule *schedule, const struct vb_options *options)
{
    const char *path = options->files[VB_OPTION_CHAOS_SAVE];

    return !path || vb_schedule_save(schedule, path);
}

static enum vb_rerun_result rerun(struct vb_shrink_client *client, vb_fault_set *faults)
{
    struct shrinking *shrinking = vb_container_of(client, struct shrinking, client);
    const struct vb_play *first = shrinking->first;
    struct vb_schedule part;
    struct vb_play play = {
        first->perform,
        first->options,
        &part.faults,
        first->time_limit ?: VB_MAX(LEAST_TIME_LIMIT, SLOWDOWN_ALLOWED * first->duration),
        .is_rerun = true,
    };
    char text[VB_SENTENCE_MAX];

    vb_schedule_select(shrinking->schedule, *faults, &part);

    enum vb_status status = vb_play(&play);

    shrinking->interruption = play.interruption;
    if (status != VB_STATUS_OK || play.interruption)
        return VB_RERUN_ABANDONED;

    bool is_alike = have_ended_alike(first, &play);

    vb_print("rerun %u, with %u fault%s, %s%s", ++shrinking->reruns, part.faults.count,
             vb_plural(part.faults.count), describe(&play, text),
             has_failed(&play) && !is_alike ? ", which is not the same failure" : "");
    if (!is_alike)
        return VB_RERUN_DIFFERS;
    memcpy(shrinking->output, play.output, sizeof(play.output));
    *faults &= vb_schedule_begun(shrinking->schedule, play.duration);
    return VB_RERUN_FAILS_ALIKE;
}

/* At once, so that the file has the best so far even if the command is killed. */
static void save_best(struct vb_shrink_client *client, vb_fault_set faults)
{
    struct shrinking *shrinking = vb_container_of(client, struct shrinking, client);
    struct vb_schedule part;

    vb_schedule_select(shrinking->schedule, faults, &part);
    if (faults)
        save(&part, shrinking->first->options);
}

static void print_result(const struct shrinking *shrinking, enum vb_shrink_ending ending,
                         const struct vb_tally *best)
{
    unsigned count = vb_fault_set_count(best->faults);
    unsigned total = shrinking->schedule->faults.count;
    struct vb_schedule part;

    if (ending == VB_SHRINK_UNREPEATABLE) {
        vb_print("nothing can be shrunk, since the failure did not come again in %u reruns",
                 best->runs - 1);
        return;
    }
    if (*shrinking->output) {
        vb_print("the last rerun that failed in the same way ended with these lines");
        vb_output_print_last(stderr, INDENT, shrinking->output, LINES_SHOWN);
    }
    if (!count) {
        vb_print("nothing can be shrunk, since the failure comes with no fault at all");
        return;
    }
    vb_print("%s %u of the %u fault%s, which failed in %u of %u run%s",
             ending == VB_SHRUNK ? "the schedule shrinks to"
                                 : "the search was cut short, and so far it has come to",
             count, total, vb_plural(total), best->failures, best->runs, vb_plural(best->runs));
    vb_schedule_select(shrinking->schedule, best->faults, &part);
    vb_schedule_print(&part, INDENT, stderr);
}

static void shrink(const struct vb_schedule *schedule, const struct vb_play *first)
{
    struct shrinking shrinking = {{rerun, save_best}, schedule, first};
    vb_fault_set begun = vb_schedule_begun(schedule, first->duration);
    struct vb_tally best;

    vb_orphans_end();

    enum vb_shrink_ending ending = vb_shrink(&shrinking.client, begun, &best);

    if (ending != VB_SHRINK_UNREPEATABLE)
        save_best(&shrinking.client, best.faults);
    print_result(&shrinking, ending, &best);
    if (shrinking.interruption)
        vb_die_of(shrinking.interruption);
}

static void announce(const struct vb_chaos_plan *plan)
{
    unsigned count = plan->schedule.faults.count;
    char name[VB_SENTENCE_MAX / 2];

    if (!plan->file)
        vb_print("--seed %" PRIu64 " gives %u fault%s, and --chaos-file takes these lines back",
                 plan->schedule.seed, count, vb_plural(count));
    else if (plan->schedules_in_file > 1)
        vb_print("%s has %u schedules, and this is the last",
                 vb_quote(plan->file, name, sizeof(name)), plan->schedules_in_file);
    else
        vb_print("%s gives %u fault%s", vb_quote(plan->file, name, sizeof(name)), count,
                 vb_plural(count));
    vb_schedule_print(&plan->schedule, INDENT, stderr);
}

/* It also speaks up after a pass, since a program that is over before the faults proves little. */
static void sum_up(const struct vb_chaos_plan *plan, const struct vb_play *play)
{
    const struct vb_schedule *schedule = &plan->schedule;
    unsigned count = schedule->faults.count;
    unsigned begun = vb_fault_set_count(vb_schedule_begun(schedule, play->duration));
    char text[VB_SENTENCE_MAX];

    if (!has_failed(play) && begun == count)
        return;
    describe(play, text);
    if (begun < count)
        vb_append(text, sizeof(text), ", when %u of %u fault%s had begun", begun, count,
                  vb_plural(count));
    if (!plan->file && !has_failed(play))
        vb_append(text, sizeof(text), ": a shorter --chaos-time brings in the others");
    else if (!plan->file && begun > 1 && !play->options->own[VB_OPTION_SHRINK])
        vb_append(text, sizeof(text), ": --shrink finds the faults that matter");
    vb_print("with seed %" PRIu64 " the run %s", schedule->seed, text);
}

int vb_chaos_run(const struct vb_chaos_plan *plan, const struct vb_options *options,
                 vb_performer *perform)
{
    struct vb_play play = {perform, options, &plan->schedule.faults,
                           options->own[VB_OPTION_TIMEOUT]};

    if (!save(&plan->schedule, options))
        return VB_STATUS_FAILED;
    vb_plays_prepare();
    announce(plan);

    enum vb_status status = vb_play(&play);

    if (status != VB_STATUS_OK)
        return (int)status;
    if (!play.interruption)
        sum_up(plan, &play);
    if (!play.interruption && has_failed(&play) && options->own[VB_OPTION_SHRINK])
        shrink(&plan->schedule, &play);
    return play.has_hung ? VB_STATUS_TIMED_OUT : vb_end_like(play.status);
}
