#include "cli/trial.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define DEADLINE_SECONDS 10
#define PARTS 2

static int findings_fd = -1; /* in a part: the pipe to the parent */

void vb_conclude(bool works, const char *format, ...)
{
    struct vb_finding finding = {.works = works};
    va_list values;

    va_start(values, format);
    vsnprintf(finding.detail, sizeof(finding.detail), format, values);
    va_end(values);
    _exit(write(findings_fd, &finding, sizeof(finding)) != sizeof(finding));
}

void vb_swap(int peer, void *data, size_t size)
{
    if (send(peer, data, size, MSG_NOSIGNAL) != (ssize_t)size ||
        recv(peer, data, size, MSG_WAITALL) != (ssize_t)size)
        _exit(0);
}

void vb_meet(int peer)
{
    vb_swap(peer, &(char){0}, 1);
}

static pid_t start_part(vb_part *part, const void *argument, int own_end, int other_end)
{
    pid_t parent = getpid();
    pid_t pid = part ? fork() : 0;

    if (part && pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        close(other_end);
        if (getppid() == parent)
            part(own_end, argument);
        _exit(0);
    }
    return pid;
}

/* Returns the signal that ended the process before we could, or 0. */
static int end_part(pid_t pid)
{
    int status = 0;

    if (pid <= 0)
        return 0;
    kill(pid, SIGKILL);
    waitpid(pid, &status, 0);
    return WIFSIGNALED(status) && WTERMSIG(status) != SIGKILL ? WTERMSIG(status) : 0;
}

static struct vb_finding not_started(const char *call)
{
    struct vb_finding finding = {0};

    vb_append(finding.detail, sizeof(finding.detail), "it could not be tried: %s: %m", call);
    return finding;
}

static struct vb_finding await_finding(int pipe_end)
{
    struct pollfd readable = {.fd = pipe_end, .events = POLLIN};
    struct vb_finding finding = {0};

    if (poll(&readable, 1, DEADLINE_SECONDS * 1000) != 1)
        vb_append(finding.detail, sizeof(finding.detail), "it took over %d s", DEADLINE_SECONDS);
    else if (read(pipe_end, &finding, sizeof(finding)) != sizeof(finding))
        finding = (struct vb_finding){.detail = "its process ended early"};
    return finding;
}

/* Closes the sockets and the pipe's writing end. */
static struct vb_finding run_parts(vb_part *const parts[PARTS], const void *argument,
                                   const int sockets[PARTS], const int pipe_ends[2])
{
    pid_t pids[PARTS];

    findings_fd = pipe_ends[1];
    for (unsigned i = 0; i < PARTS; i++)
        pids[i] = start_part(parts[i], argument, sockets[i], sockets[!i]);
    close(sockets[0]);
    close(sockets[1]);
    close(pipe_ends[1]);

    struct vb_finding finding =
        pids[0] < 0 || pids[1] < 0 ? not_started("fork") : await_finding(pipe_ends[0]);

    for (unsigned i = 0; i < PARTS; i++) {
        int number = end_part(pids[i]);

        if (number && !finding.works)
            vb_append(finding.detail, sizeof(finding.detail), " (%s)", strsignal(number));
    }
    return finding;
}

struct vb_finding vb_try(vb_part *first, vb_part *second, const void *argument)
{
    struct vb_finding finding;
    int sockets[PARTS];
    int pipe_ends[2];

    fflush(stdout);
    if (pipe2(pipe_ends, O_CLOEXEC) != 0)
        return not_started("pipe2");
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) == 0) {
        finding = run_parts((vb_part *[]){first, second}, argument, sockets, pipe_ends);
    } else {
        finding = not_started("socketpair");
        close(pipe_ends[1]);
    }
    close(pipe_ends[0]);
    return finding;
}
