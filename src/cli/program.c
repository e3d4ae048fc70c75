#include "cli/program.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/report.h"

static sigset_t inherited_mask;
static struct sigaction inherited_child_action;
static vb_substitute *substitute;

void vb_program_substitute(vb_substitute *function)
{
    substitute = function;
}

/* It may start real programs in turn. */
static void become_substitute(char **arguments)
{
    vb_substitute *function = substitute;

    substitute = NULL;
    if (function)
        _exit(function(arguments));
}

static enum vb_status refuse(const char *program)
{
    char quoted[VB_SENTENCE_MAX];

    vb_print("%s cannot be run: %m", vb_quote(program, quoted, sizeof(quoted)));
    return errno == ENOENT ? VB_STATUS_NOT_FOUND : VB_STATUS_CANNOT_RUN;
}

enum vb_status vb_program_become(char **arguments)
{
    become_substitute(arguments);
    execvp(arguments[0], arguments);
    return refuse(arguments[0]);
}

void vb_program_hold_signals(sigset_t *held)
{
    static const int numbers[] = {SIGCHLD, SIGHUP,  SIGINT,  SIGQUIT,
                                  SIGTERM, SIGUSR1, SIGUSR2, SIGALRM};

    sigemptyset(held);
    /* If it is ignored, there is no exit status to wait for. */
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL}, &inherited_child_action);
    for (size_t i = 0; i < VB_COUNT(numbers); i++) {
        struct sigaction action;

        if (sigaction(numbers[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(held, numbers[i]);
    }
    sigprocmask(SIG_BLOCK, held, &inherited_mask);
}

static bool prepare_child(int output, pid_t parent)
{
    sigaction(SIGCHLD, &inherited_child_action, NULL);
    sigprocmask(SIG_SETMASK, &inherited_mask, NULL);
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent)
        return false;
    return output < 0 || (setpgid(0, 0) == 0 && dup2(output, STDOUT_FILENO) >= 0 &&
                          dup2(output, STDERR_FILENO) >= 0 && freopen("/dev/null", "r", stdin));
}

enum vb_status vb_program_start(char **arguments, int output, pid_t *child)
{
    pid_t parent = getpid();
    int news[2];
    int error = 0;

    fflush(stdout);
    if (pipe2(news, O_CLOEXEC) != 0 || (*child = fork()) < 0)
        return refuse(arguments[0]);
    if (*child == 0) {
        bool is_prepared = prepare_child(output, parent);

        if (is_prepared && substitute) {
            close(news[1]);
            become_substitute(arguments);
        }
        if (is_prepared)
            execvp(arguments[0], arguments);
        _exit(write(news[1], &errno, sizeof(errno)) < 0);
    }
    close(news[1]);

    bool has_failed = read(news[0], &error, sizeof(error)) > 0;

    close(news[0]);
    if (!has_failed)
        return VB_STATUS_OK;
    waitpid(*child, NULL, 0);
    errno = error;
    return refuse(arguments[0]);
}

bool vb_signal_is_from_terminal(int number, int code)
{
    return code == SI_KERNEL && number != SIGALRM && (number != SIGHUP || getsid(0) != getpid());
}

void vb_die_of(int signal_number)
{
    sigset_t only;

    fflush(stdout);
    /* A core of ours would take the place of the program's. */
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    signal(signal_number, SIG_DFL);
    sigemptyset(&only);
    sigaddset(&only, signal_number);
    sigprocmask(SIG_UNBLOCK, &only, NULL);
    raise(signal_number);
    _exit(128 + signal_number);
}

int vb_end_like(int wait_status)
{
    if (WIFSIGNALED(wait_status))
        vb_die_of(WTERMSIG(wait_status));
    return WEXITSTATUS(wait_status);
}
