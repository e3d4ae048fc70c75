#include "cli/sweep/workers.h"

#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "cli/cluster/namespaces.h"
#include "cli/orphans.h"
#include "cli/program.h"
#include "cli/sweep/verdict.h"

/* In place of a trial's index, for an attempt in which no call fails. */
#define REHEARSAL UINT32_MAX

static bool enter_own_network(char why[VB_SENTENCE_MAX])
{
    struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP};

    if (!vb_namespaces_enter_network(why))
        return false;

    int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    bool is_up = ioctl(fd, SIOCSIFFLAGS, &loopback) == 0 || vb_because(why, "raising lo: %m");

    close(fd);
    return is_up;
}

/* A program that needs another machine, or an interface by its name, fails here. */
static int rehearse(const struct vb_sweep *sweep)
{
    struct vb_attempt attempt = {sweep->options->operands, sweep->time_limit};
    char why[VB_SENTENCE_MAX];

    if (!enter_own_network(why)) {
        vb_print("attempts share this machine's ports, since they cannot have networks of their "
                 "own (%s): choose ports by $" VB_JOB_VARIABLE,
                 why);
        return VB_STATUS_UNHEALTHY;
    }
    if (vb_attempt_make(&attempt) == VB_STATUS_OK && !attempt.has_hung && !attempt.status &&
        attempt.record->process_count == sweep->baseline.record->process_count)
        return VB_STATUS_OK;
    if (attempt.interruption)
        vb_die_of(attempt.interruption);
    vb_print("attempts share this machine's ports, since the program fails in a network of its "
             "own: choose ports by $" VB_JOB_VARIABLE);
    return VB_STATUS_UNHEALTHY;
}

static int make_trial(const struct vb_workers *workers, uint32_t index)
{
    const struct vb_sweep *sweep = workers->sweep;
    const struct vb_sweep_trial *trial = &sweep->trials[index];
    struct vb_attempt attempt = {sweep->options->operands, sweep->time_limit, trial->fault,
                                 trial->process, &sweep->baseline};
    char why[VB_SENTENCE_MAX];

    if (workers->have_own_networks && !enter_own_network(why)) {
        vb_print("an attempt could not get a network of its own: %s", why);
        return VB_STATUS_FAILED;
    }

    enum vb_status status = vb_attempt_make(&attempt);

    if (attempt.interruption)
        vb_die_of(attempt.interruption);
    if (status == VB_STATUS_OK)
        vb_trial_judge(sweep, trial, &attempt, &sweep->outcomes[index]);
    return (int)status;
}

/* SIGTERM is held, so a worker that loses the command still ends its attempt in full. */
static int work(const struct vb_workers *workers, unsigned job, uint32_t trial, pid_t command)
{
    char number[16];

    snprintf(number, sizeof(number), "%u", job);
    if (prctl(PR_SET_PDEATHSIG, SIGTERM) != 0 || getppid() != command ||
        setenv(VB_JOB_VARIABLE, number, true) != 0)
        return VB_STATUS_FAILED;
    vb_orphans_adopt();
    return trial == REHEARSAL ? rehearse(workers->sweep) : make_trial(workers, trial);
}

void vb_workers_start(struct vb_workers *workers, uint32_t trial)
{
    pid_t command = getpid();
    unsigned job = 0;

    while (workers->jobs[job].pid)
        job++;
    fflush(NULL);

    pid_t pid = fork();

    if (pid == 0)
        _exit(work(workers, job, trial, command));
    if (pid < 0) {
        vb_print("an attempt could not be started: %m");
        workers->has_failed = true;
        return;
    }
    workers->jobs[job].pid = pid;
    workers->jobs[job].trial = trial;
    workers->busy++;
}

bool vb_workers_are_on(const struct vb_workers *workers, uint32_t trial)
{
    for (unsigned job = 0; job < workers->room; job++) {
        if (workers->jobs[job].pid && workers->jobs[job].trial == trial)
            return true;
    }
    return false;
}

static void note_end(struct vb_workers *workers, uint32_t trial, int status)
{
    if (WIFSIGNALED(status))
        workers->interruption = workers->interruption ?: WTERMSIG(status);
    else if (trial == REHEARSAL)
        workers->have_own_networks = status == 0;
    else if (status)
        workers->has_failed = true;
    else
        workers->finished++;
}

void vb_workers_wait(struct vb_workers *workers)
{
    int number = vb_attempts_await_signal(VB_SECOND);

    workers->interruption = workers->interruption ?: number;
    for (unsigned job = 0; job < workers->room; job++) {
        pid_t pid = workers->jobs[job].pid;
        int status;

        if (pid && waitpid(pid, &status, WNOHANG) == pid) {
            workers->jobs[job].pid = 0;
            workers->busy--;
            note_end(workers, workers->jobs[job].trial, status);
        } else if (pid && workers->interruption) {
            kill(pid, workers->interruption);
        }
    }
}

void vb_workers_prepare(struct vb_workers *workers, const struct vb_sweep *sweep, unsigned jobs)
{
    *workers = (struct vb_workers){sweep, jobs};
    if (jobs > 1)
        vb_workers_start(workers, REHEARSAL);
    while (workers->busy)
        vb_workers_wait(workers);
}
