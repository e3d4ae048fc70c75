#include "cli/chaos/play.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/faults/run_board.h"
#include "base/fd.h"
#include "base/log.h"
#include "cli/injection.h"
#include "cli/orphans.h"
#include "cli/program.h"

static sigset_t held;
/* For the child, which is started as a substitute for the program. */
static const struct vb_play *current;

void vb_plays_prepare(void)
{
    vb_program_hold_signals(&held);
    vb_orphans_adopt();
    /* The log is about the first run, in which the child speaks for the command. */
    vb_log_use("");
}

static void resume_log(void)
{
    vb_log_use(getenv(VB_LOG_VARIABLE) ?: "");
}

/* `verbatim run` within a cluster, which goes on after the program. */
static bool borrows_cluster(const struct vb_play *play)
{
    return !play->options->is_for_cluster && vb_cluster();
}

/* They are to tell of the run that the user saw. */
static void leave_files_alone(struct vb_options *options)
{
    static const enum vb_setting_id files[] = {VB_SETTING_LOG, VB_SETTING_TRACE,
                                               VB_SETTING_WRITE_SUPPRESSIONS};

    for (size_t i = 0; i < VB_COUNT(files); i++) {
        options->values[files[i]] = NULL;
        unsetenv(vb_setting_table[files[i]].variable);
    }
    options->log_fd = -1;
}

static int perform_in_child(char **arguments)
{
    struct vb_options options = *current->options;

    if (current->is_rerun)
        leave_files_alone(&options);
    resume_log();
    if (options.is_for_cluster) {
        options.schedule = current->faults;
    } else if (!borrows_cluster(current) && !vb_run_board_export(current->faults)) {
        vb_print("the environment could not be set: %m");
        return VB_STATUS_FAILED;
    }
    return current->perform(&options);
}

/* Returns false once the time is up. */
static bool take_signal(struct vb_play *play, pid_t child, uint64_t start)
{
    uint64_t elapsed = vb_now() - start;
    struct timespec left = vb_timespec(play->time_limit - elapsed);
    siginfo_t news;

    if (play->time_limit && elapsed >= play->time_limit)
        return false;

    int number = sigtimedwait(&held, &news, play->time_limit ? &left : NULL);

    if (number <= 0 || number == SIGCHLD)
        return true;
    if (number != SIGUSR1 && number != SIGUSR2)
        play->interruption = number;
    if (!play->is_rerun && !vb_signal_is_from_terminal(number, news.si_code))
        kill(child, number);
    return true;
}

/* Reaps orphans too, since a script may wait for one to be gone. */
static bool has_ended(pid_t child, int *status)
{
    for (pid_t pid; (pid = waitpid(-1, status, WNOHANG)) > 0;) {
        if (pid == child)
            return true;
    }
    return false;
}

static void announce_hang(const struct vb_play *play)
{
    resume_log();
    vb_print("the run is ended, since it was still going after %g s (--timeout)",
             (double)play->time_limit / VB_SECOND);
    vb_log_use("");
}

static void await_end(struct vb_play *play, pid_t child, uint64_t start)
{
    while (!play->has_hung && !(play->is_rerun && play->interruption) &&
           !has_ended(child, &play->status))
        play->has_hung = !take_signal(play, child, start);
    play->duration = vb_now() - start;
    if (play->has_hung && !play->is_rerun)
        announce_hang(play);
    if (play->has_hung || play->is_rerun)
        vb_orphans_end();
}

static enum vb_status run_child(struct vb_play *play, int output)
{
    uint64_t start = vb_now();
    enum vb_status status = VB_STATUS_OK;
    pid_t child;

    if (borrows_cluster(play))
        status = vb_inject_faults(play->faults, &(struct vb_choice){0});
    if (status != VB_STATUS_OK)
        return status;
    current = play;
    vb_program_substitute(perform_in_child);
    status = vb_program_start(play->options->operands, output, &child);
    if (status == VB_STATUS_OK)
        await_end(play, child, start);
    if (borrows_cluster(play))
        vb_heal_faults(play->faults, VB_HEAL_EXACTLY, &(struct vb_choice){0});
    return status;
}

enum vb_status vb_play(struct vb_play *play)
{
    if (!play->is_rerun)
        return run_child(play, -1);

    int output = vb_fd_lift(memfd_create("output", MFD_CLOEXEC));

    if (output < 0) {
        vb_print("the output of a rerun cannot be kept: %m");
        return VB_STATUS_FAILED;
    }

    enum vb_status status = run_child(play, output);

    vb_output_keep(output, play->output);
    close(output);
    return status;
}
