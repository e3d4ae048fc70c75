#include "cli/sweep/verdict.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>

#include "base/clock.h"

/* What sanitizers and glibc print before they abort a program that has damaged its memory. */
static const char *const signs_of_damage[] = {
    "==ABORTING",  "Sanitizer:",     "double free",      "free(): ",       "malloc(): ",
    "realloc(): ", "corrupted size", "corrupted double", "munmap_chunk()", "detected ***",
};

static bool shows_damage(const struct vb_attempt *attempt)
{
    for (size_t i = 0; i < VB_COUNT(signs_of_damage); i++) {
        if (strstr(attempt->output, signs_of_damage[i]))
            return true;
    }
    for (unsigned i = 0; i < vb_attempt_processes(attempt); i++) {
        if (attempt->record->processes[i].has_sanitizer_report)
            return true;
    }
    return false;
}

struct death {
    int signal; /* 0 if there was none */
    const char *program;
};

/* Of the first process that was killed, and an abort only if there was no other signal. */
static struct death find_death(const struct vb_attempt *attempt)
{
    bool was_killed = attempt->has_ended && WIFSIGNALED(attempt->status);
    struct death death = {was_killed ? WTERMSIG(attempt->status) : 0, attempt->arguments[0]};

    for (unsigned process = vb_attempt_processes(attempt); process; process--) {
        int number = attempt->record->processes[process - 1].fatal_signal;

        if (number && (number != SIGABRT || !death.signal || death.signal == SIGABRT))
            death = (struct death){number, vb_attempt_program(attempt, process)};
    }
    return death;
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
static bool find_leak(const struct vb_sweep_trial *trial, const struct vb_attempt *attempt,
                      char detail[VB_SENTENCE_MAX])
{
    const struct vb_run_process *usual = &attempt->baseline->record->processes[trial->process - 1];
    const struct vb_run_process *victim = &attempt->record->processes[trial->process - 1];

    if ((trial->call->traits & VB_RELEASES) || !usual->has_exited)
        return false;
    for (const struct vb_leftovers *kind = victim->leftovers;
         kind < victim->leftovers + VB_RUN_KINDS; kind++) {
        uint32_t usually = count_left(usual, kind->noun);

        if (kind->count > usually)
            vb_append(detail, VB_SENTENCE_MAX, "%s%u %.*s%s", *detail ? ", " : "it left ",
                      kind->count - usually, (int)sizeof(kind->noun), kind->noun,
                      vb_plural(kind->count - usually));
    }
    return *detail;
}

static enum vb_sweep_verdict judge(const struct vb_sweep *sweep, const struct vb_sweep_trial *trial,
                                   const struct vb_attempt *attempt, struct vb_outcome *outcome)
{
    struct death death = find_death(attempt);
    bool is_accepted = death.signal == SIGABRT && sweep->options->own[VB_OPTION_ACCEPT_ABORTS] &&
                       outcome->was_struck && !shows_damage(attempt);
    char *detail = outcome->detail;

    if (death.signal && !is_accepted) {
        vb_because(detail, "%s was killed by SIG%s", death.program,
                   sigabbrev_np(death.signal) ?: "RT");
        return VB_CRASHED;
    }
    if (attempt->has_hung) {
        vb_because(detail, "it was still running after %.1f s",
                   (double)attempt->time_limit / VB_SECOND);
        return VB_HUNG;
    }
    if (!outcome->was_struck) {
        vb_because(detail, "this time the call was not made");
        return VB_UNREACHED;
    }
    if (find_leak(trial, attempt, detail))
        return VB_LEAKED;
    if (is_accepted)
        vb_because(detail, "%s aborted, which is accepted", death.program);
    else if (attempt->has_ended)
        vb_because(detail, "exit status %d", WEXITSTATUS(attempt->status));
    else
        vb_because(detail, "it ended, and the others were still waiting");
    return VB_HANDLED;
}

void vb_trial_judge(const struct vb_sweep *sweep, const struct vb_sweep_trial *trial,
                    const struct vb_attempt *attempt, struct vb_outcome *outcome)
{
    *outcome = (struct vb_outcome){
        .was_struck = attempt->record->faults[0].counts[VB_FIRED],
        .duration = attempt->duration,
    };
    outcome->verdict = judge(sweep, trial, attempt, outcome);
    memcpy(outcome->place, attempt->record->struck_at, sizeof(outcome->place) - 1);
    vb_make_printable(outcome->place);
    memcpy(outcome->output, attempt->output, sizeof(outcome->output));
    outcome->is_known = true;
}
