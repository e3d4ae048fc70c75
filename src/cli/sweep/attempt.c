#include "cli/sweep/attempt.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/settings.h"
#include "cli/orphans.h"
#include "cli/program.h"
#include "cli/records.h"

#define LOOK_AGAIN (5 * VB_MILLISECOND)
/* For processes that are left when the one that matters has gone. */
#define LEAST_GRACE (300 * VB_MILLISECOND)
/* After the end of the first attempt's program, for daemons to make their calls. */
#define LONGEST_AFTERMATH (5 * VB_SECOND)

static sigset_t held;
static char *users_faults;

void vb_attempts_prepare(void)
{
    users_faults = strdup(getenv(vb_setting_table[VB_SETTING_FAULT].variable) ?: "");
    vb_program_hold_signals(&held);
    /* So that we can end the last of an attempt, and wait for it to let go of its ports. */
    vb_orphans_adopt();
}

static bool is_running(const struct vb_run_process *process)
{
    char text[128];

    snprintf(text, sizeof(text), "/proc/%d/stat", process->pid);

    FILE *file = process->has_exited ? NULL : fopen(text, "re");
    const char *name_end = file && fgets(text, sizeof(text), file) ? strrchr(text, ')') : NULL;

    if (file)
        fclose(file);
    return name_end && strncmp(name_end, ") Z", 3) != 0;
}

/* A server that was still running at the end of the first attempt is not waited for. */
static bool awaits_others(const struct vb_attempt *attempt)
{
    for (unsigned i = 0; i < vb_attempt_processes(attempt); i++) {
        if (attempt->baseline->record->processes[i].has_exited &&
            is_running(&attempt->record->processes[i]))
            return true;
    }
    return false;
}

/* A peer that goes on waiting for a process that has given up is not at fault. */
static bool is_decided(const struct vb_attempt *attempt)
{
    return attempt->record->faults[0].counts[VB_FIRED] &&
           !is_running(&attempt->record->processes[attempt->victim - 1]);
}

/* It stays unreaped, so that its id, which is also its group's, cannot become another's. */
static bool has_exited(pid_t child)
{
    siginfo_t news = {0};

    return waitid(P_PID, (id_t)child, &news, WEXITED | WNOHANG | WNOWAIT) == 0 && news.si_pid;
}

/* Orphans become our children, also those that left the group. Returns whether there was one. */
static bool end_an_orphan(void)
{
    pid_t pid;

    return vb_orphans_list(&pid, 1) && kill(pid, SIGKILL) == 0 && waitpid(pid, NULL, 0) == pid;
}

static void end_all(pid_t child, int *status)
{
    killpg(child, SIGKILL);
    kill(child, SIGKILL);
    waitpid(child, status, 0);
    while (waitpid(-child, NULL, 0) > 0 || end_an_orphan())
        ;
}

int vb_attempts_await_signal(uint64_t longest)
{
    const struct timespec pause = vb_timespec(longest);
    int number = sigtimedwait(&held, NULL, &pause);

    return number > 0 && number != SIGCHLD ? number : 0;
}

/* Whether anything but the program itself is still running, once that has ended. */
static bool has_daemons(pid_t child)
{
    pid_t pids[2];

    while (vb_orphans_list(pids, VB_COUNT(pids)) == VB_COUNT(pids)) {
        if (waitpid(pids[pids[0] == child], NULL, WNOHANG) <= 0)
            return true;
    }
    return false;
}

/* How an attempt is getting on. Times count from its start. */
struct watch {
    pid_t child;
    uint64_t now;
    uint32_t calls;
    uint64_t decided_at; /* 0 until it is */
};

/* Daemons get a second after each call. They get longer for the first, as they may be starting. */
static bool is_first_over(struct vb_attempt *attempt, const struct watch *watch)
{
    uint64_t quiet_since = VB_MAX(attempt->duration, attempt->last_call);

    attempt->has_hung = !attempt->has_ended && watch->now >= attempt->time_limit;
    if (!attempt->has_ended)
        return attempt->has_hung;
    return !has_daemons(watch->child) || watch->now >= attempt->duration + LONGEST_AFTERMATH ||
           (watch->calls && watch->now >= quiet_since + VB_SECOND);
}

/* If daemons made calls after the program's end in the first attempt, they get time to again. */
static bool awaits_daemons(const struct vb_attempt *attempt, const struct watch *watch)
{
    const struct vb_attempt *baseline = attempt->baseline;

    return baseline->last_call > baseline->duration &&
           watch->now < 2 * baseline->last_call + LEAST_GRACE && has_daemons(watch->child);
}

static bool is_trial_over(struct vb_attempt *attempt, struct watch *watch)
{
    if (!watch->decided_at && is_decided(attempt))
        watch->decided_at = watch->now;
    if (watch->decided_at &&
        watch->now - watch->decided_at >= LEAST_GRACE + attempt->baseline->duration)
        return true;
    if (attempt->has_ended && !awaits_others(attempt))
        return !awaits_daemons(attempt, watch);
    attempt->has_hung = !watch->decided_at && watch->now >= attempt->time_limit;
    return attempt->has_hung;
}

static void await_end(struct vb_attempt *attempt, pid_t child)
{
    struct watch watch = {child};
    uint64_t start = vb_now();

    while (!attempt->interruption) {
        watch.now = vb_now() - start;
        attempt->duration = attempt->has_ended ? attempt->duration : watch.now;
        attempt->has_ended = has_exited(child);
        if (watch.calls != attempt->record->call_count)
            attempt->last_call = watch.now;
        watch.calls = attempt->record->call_count;
        if (attempt->baseline ? is_trial_over(attempt, &watch) : is_first_over(attempt, &watch))
            return;
        attempt->interruption = vb_attempts_await_signal(LOOK_AGAIN);
    }
}

static bool set_faults(struct vb_attempt *attempt)
{
    const char *fault = attempt->fault ? attempt->fault : "";
    char *list;

    attempt->record->fault_count = 1;
    snprintf(attempt->record->faults[0].text, VB_RUN_FAULT_TEXT, "%s", fault);
    if (!users_faults || asprintf(&list, "%s;%s", fault, users_faults) < 0)
        return false;

    bool done = setenv(vb_setting_table[VB_SETTING_FAULT].variable, list, true) == 0;

    free(list);
    return done;
}

enum vb_status vb_attempt_make(struct vb_attempt *attempt)
{
    int output = memfd_create("output", MFD_CLOEXEC);
    struct vb_record_file file;
    pid_t child;

    if (!vb_record_create(&file, true))
        return VB_STATUS_FAILED;
    attempt->record = file.record;
    if (output < 0 || !set_faults(attempt)) {
        vb_print("the attempt could not be prepared: %m");
        return VB_STATUS_FAILED;
    }

    enum vb_status status = vb_program_start(attempt->arguments, output, &child);

    if (status == VB_STATUS_OK) {
        await_end(attempt, child);
        end_all(child, &attempt->status);
        vb_output_keep(output, attempt->output);
        status = attempt->interruption ? VB_STATUS_FAILED : status;
    }
    vb_record_close(&file);
    close(output);
    if (status != VB_STATUS_OK)
        vb_attempt_release(attempt);
    return status;
}

const char *vb_attempt_program(const struct vb_attempt *attempt, unsigned process)
{
    char *name = attempt->record->processes[process - 1].name;

    name[sizeof(attempt->record->processes[0].name) - 1] = '\0';
    return name;
}

void vb_attempt_release(struct vb_attempt *attempt)
{
    munmap(attempt->record, sizeof(*attempt->record));
}
