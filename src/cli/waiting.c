/*
 * Any process that the program leaves running may yet use the device, but some never end, such as a
 * compiler's cache server. So all get a few seconds, and those that show that they will use it get
 * as long as they need.
 */
#include "cli/waiting.h"

#include <stdio.h>
#include <string.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "cli/orphans.h"
#include "cli/program.h"

#define USUAL_LINGER (5 * VB_SECOND)
/* The program was killed, so the run has failed whatever the others do. */
#define LINGER_AFTER_DEATH VB_SECOND
#define LOOK_AGAIN VB_SECOND
#define MOST_NAMED 3
#define MOST_SIGNALLED 4096

/* Reaps every child that has ended. Returns whether the program was among them. */
static bool reap(struct vb_waiting *waiting)
{
    bool has_program = false;

    for (;;) {
        siginfo_t news = {0};
        int status;

        /* Its name can be read only until it is reaped. */
        if (waitid(P_ALL, 0, &news, WEXITED | WNOHANG | WNOWAIT) != 0 || !news.si_pid)
            return has_program;
        if (news.si_code != CLD_EXITED && vb_log_is_on())
            vb_log_death(&news);
        if (waitpid(news.si_pid, &status, 0) == waiting->program) {
            waiting->status = status;
            waiting->program = 0;
            has_program = true;
        }
    }
}

static void wait_for_program(struct vb_waiting *waiting)
{
    while (!reap(waiting)) {
        siginfo_t news;

        if (sigwaitinfo(&waiting->held, &news) > 0 && news.si_signo != SIGCHLD &&
            !vb_signal_is_from_terminal(news.si_signo, news.si_code))
            kill(waiting->program, news.si_signo);
    }
}

/* Such as "ceph-osd (71) and sleep (80)". */
static const char *name_orphans(char text[VB_SENTENCE_MAX])
{
    pid_t pids[MOST_NAMED + 1];
    size_t count = vb_orphans_list(pids, VB_COUNT(pids));

    *text = '\0';
    for (size_t i = 0; i < count; i++) {
        vb_append(text, VB_SENTENCE_MAX, "%s", i == 0 ? "" : i + 1 < count ? ", " : " and ");
        if (i < MOST_NAMED)
            vb_append(text, VB_SENTENCE_MAX, "%s (%d)", vb_process_name(pids[i]), pids[i]);
        else
            vb_append(text, VB_SENTENCE_MAX, "others");
    }
    return text;
}

/* A daemon has left the terminal, so it gets even the signals that came from there. */
static void pass_on(int number)
{
    pid_t pids[MOST_SIGNALLED];

    for (size_t count = vb_orphans_list(pids, VB_COUNT(pids)); count > 0;)
        kill(pids[--count], number);
}

static uint64_t linger_of(const struct vb_waiting *waiting)
{
    return waiting->linger ?: WIFSIGNALED(waiting->status) ? LINGER_AFTER_DEATH : USUAL_LINGER;
}

static bool must_outwait_users(const struct vb_waiting *waiting)
{
    return waiting->status_is_at_stake && !waiting->linger && !waiting->interruption &&
           WIFEXITED(waiting->status) && vb_record_is_locked(waiting->file, VB_RUN_LOCK_USER);
}

/* Sleeps until a signal or the next look. Returns the deadline, which an interruption moves. */
static uint64_t pause_until(struct vb_waiting *waiting, uint64_t now, uint64_t deadline)
{
    struct timespec pause = vb_timespec(VB_MIN(deadline - now, LOOK_AGAIN));
    int number = sigtimedwait(&waiting->held, NULL, &pause);
    bool is_second = waiting->interruption;

    if (number <= 0 || number == SIGCHLD)
        return deadline;
    pass_on(number);
    if (number == SIGUSR1 || number == SIGUSR2)
        return deadline;
    waiting->interruption = number;
    return is_second ? 0 : vb_now() + USUAL_LINGER;
}

static void wait_for_orphans(struct vb_waiting *waiting)
{
    uint64_t start = vb_now();
    uint64_t deadline = start + linger_of(waiting);
    bool has_said = false;
    char names[VB_SENTENCE_MAX];

    for (; vb_orphans_list(&(pid_t){0}, 1); reap(waiting)) {
        uint64_t now = vb_now();

        if (must_outwait_users(waiting))
            deadline = now + USUAL_LINGER;
        if (now >= deadline) {
            vb_print("the verdict does not cover what is still running: %s (--linger)",
                     name_orphans(names));
            return;
        }
        if (!has_said && now - start >= LOOK_AGAIN) {
            vb_print("the verdict waits for %s, which the program left running (--linger)",
                     name_orphans(names));
            has_said = true;
        }
        deadline = pause_until(waiting, now, deadline);
    }
    waiting->is_complete = true;
}

void vb_wait_for_run(struct vb_waiting *waiting)
{
    wait_for_program(waiting);
    wait_for_orphans(waiting);
}
