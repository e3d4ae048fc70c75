#include "cli/supervisor.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/faults/plan.h"
#include "base/random.h"
#include "base/run/run.h"
#include "cli/program.h"

/* What this command answers for. Within another run, that is only what its own options ask. */
struct duties {
    const struct vb_specs *faults; /* may be NULL */
    bool checks;
    bool requires_traffic;
    int error_status;
};

static uint64_t asked(const struct vb_options *options, enum vb_setting_id id)
{
    return options->values[id] || !vb_run_is_named() ? vb_options_value(options, id) : 0;
}

bool vb_choose_seed(const struct vb_options *options)
{
    const char *variable = vb_setting_table[VB_SETTING_SEED].variable;
    const char *given = getenv(variable);
    bool is_needed = vb_options_value(options, VB_SETTING_CHECK);
    char seed[24];

    for (unsigned i = 0; i < options->faults.count; i++)
        is_needed |= options->faults.items[i].when.chance != 0;
    if (!is_needed || (given && *given))
        return false;
    snprintf(seed, sizeof(seed), "%" PRIu64, vb_seed());
    return setenv(variable, seed, true) == 0;
}

/*
 * A terminal signals the program too, but tells only the leader of a session that it has hung up.
 */
static bool is_for_us_alone(const siginfo_t *news)
{
    return news->si_code != SI_KERNEL || news->si_signo == SIGALRM ||
           (news->si_signo == SIGHUP && getsid(0) == getpid());
}

static int wait_for(pid_t child, const sigset_t *held)
{
    int status = 0;

    while (waitpid(child, &status, WNOHANG) == 0) {
        siginfo_t news;

        if (sigwaitinfo(held, &news) > 0 && news.si_signo != SIGCHLD && is_for_us_alone(&news))
            kill(child, news.si_signo);
    }
    return status;
}

static unsigned report_unfired(const struct vb_run_record *record, const struct vb_specs *faults)
{
    unsigned count = 0;

    for (unsigned i = 0; faults && i < faults->count; i++) {
        if (record->faults[i].counts[VB_FIRED])
            continue;
        vb_fault_report_unfired(&faults->items[i], record->faults[i].counts[VB_SEEN]);
        count++;
    }
    return count;
}

static int supervise(const struct vb_options *options, const struct duties *duties)
{
    bool has_chosen_seed = vb_choose_seed(options);
    int fd;
    struct vb_run_record *record = vb_run_create(&fd);
    sigset_t held;
    pid_t child;

    if (!record) {
        vb_print("no record of the run could be made: %m");
        return VB_STATUS_FAILED;
    }
    for (; duties->faults && record->fault_count < duties->faults->count; record->fault_count++)
        memcpy(record->faults[record->fault_count].text,
               duties->faults->items[record->fault_count].text, VB_SPEC_MAX);
    vb_program_hold_signals(&held);

    enum vb_status started = vb_program_start(options->operands, -1, &child);

    if (started != VB_STATUS_OK)
        return (int)started;

    int status = wait_for(child, &held);
    struct vb_ending ending = {record->findings + report_unfired(record, duties->faults),
                               duties->requires_traffic && !record->has_traffic,
                               duties->error_status};

    if (has_chosen_seed && status && record->process_count)
        vb_print("--seed %" PRIu64 " repeats the random choices of this run", vb_seed());
    if (WIFEXITED(status))
        return vb_ending_judge(&ending, WEXITSTATUS(status));
    vb_die_of(WTERMSIG(status));
}

int vb_run(const struct vb_options *options)
{
    bool has_faults = options->faults.count && (options->has_own_faults || !vb_run_is_named());
    struct duties duties = {
        has_faults ? &options->faults : NULL,
        asked(options, VB_SETTING_CHECK),
        asked(options, VB_SETTING_REQUIRE_TRAFFIC),
        (int)asked(options, VB_SETTING_ERROR_EXITCODE),
    };

    if (duties.faults || duties.checks || duties.requires_traffic || duties.error_status)
        return supervise(options, &duties);
    return (int)vb_program_become(options->operands);
}
