#include "cli/cluster/session.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/cluster.h"
#include "base/report.h"
#include "cli/cluster/launch.h"
#include "cli/cluster/processes.h"
#include "cli/cluster/sockets.h"
#include "cli/cluster/variables.h"
#include "cli/program.h"

/* More than execve(2) takes. */
#define TEXT_MAX (16 * VB_MIB)

struct session {
    int socket;
    struct vb_launch launch;
    const char *folder;
    char **arguments;
    char **variables;
    /*
     * The command joins the caller's process group if it can. It then has the caller's terminal,
     * and job control treats the two as one.
     */
    bool shares_group;
    pid_t command;
};

/* Gives an array that ends with NULL and moves `text` on, or NULL if there are too few. */
static char **split_strings(char **text, const char *end, uint32_t count)
{
    char **strings = calloc((size_t)count + 1, sizeof(*strings));

    for (uint32_t i = 0; strings && i < count; i++) {
        if (*text >= end) {
            free(strings);
            return NULL;
        }
        strings[i] = *text;
        *text += strlen(*text) + 1;
    }
    return strings;
}

static bool receive_text(struct session *session)
{
    const struct vb_launch *launch = &session->launch;
    char *text = launch->text_size <= TEXT_MAX ? calloc(launch->text_size + 1, 1) : NULL;

    session->folder = text;
    if (!text || !vb_unix_receive(session->socket, text, launch->text_size))
        return false;

    const char *end = text + launch->text_size;

    text += strlen(text) + 1;
    session->arguments = split_strings(&text, end, launch->argument_count);
    session->variables = split_strings(&text, end, launch->variable_count);
    return session->arguments && *session->arguments && session->variables;
}

/* Each goes under the number that the caller has for it. */
static bool receive_descriptors(struct session *session)
{
    for (uint32_t i = 0; i < session->launch.descriptor_count; i++) {
        int number;
        int fd = vb_unix_receive_descriptor(session->socket, &number);

        if (fd < 0)
            return false;
        if (number == session->socket)
            session->socket = fcntl(number, F_DUPFD_CLOEXEC, 0);
        if (fd == number)
            continue;
        /* One that was opened before the limit was lowered is left out. */
        if (dup2(fd, number) < 0 && errno != EBADF)
            return false;
        close(fd);
    }
    return true;
}

/* The caller's own limit on descriptors may be lower than the numbers of those that it has. */
static void allow_all_descriptors(void)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
}

static bool receive_launch(struct session *session)
{
    allow_all_descriptors();
    return vb_unix_receive(session->socket, &session->launch, sizeof(session->launch)) &&
           session->launch.version == VB_CLUSTER_PROTOCOL_VERSION && receive_text(session) &&
           receive_descriptors(session);
}

/* The host starts in the cluster's first folder, which may have no path that this user can take. */
static bool enter_folder(const struct session *session)
{
    char quoted[VB_SENTENCE_MAX / 2];
    struct stat here = {0};

    stat(".", &here);
    if ((here.st_dev == session->launch.folder_device &&
         here.st_ino == session->launch.folder_inode) ||
        chdir(session->folder) == 0)
        return true;
    vb_print("the working directory %s cannot be entered on h%u: %m",
             vb_quote(session->folder, quoted, sizeof(quoted)), vb_cluster()->host);
    return false;
}

static int become_command(const struct session *session)
{
    const struct vb_launch *launch = &session->launch;

    if (!session->shares_group || setpgid(0, launch->process_group) != 0)
        setsid();
    if (!enter_folder(session) ||
        (launch->variable_count && !vb_cluster_adopt_variables(session->variables)))
        return VB_STATUS_FAILED;
    umask(launch->umask);
    setpriority(PRIO_PROCESS, 0, launch->niceness);
    sched_setaffinity(0, sizeof(launch->cores), &launch->cores);
    for (int resource = 0; resource < VB_LAUNCH_LIMITS; resource++)
        setrlimit(resource, &launch->limits[resource]);
    for (int number = 1; number < NSIG; number++)
        signal(number, sigismember(&launch->ignored, number) == 1 ? SIG_IGN : SIG_DFL);
    sigprocmask(SIG_SETMASK, &launch->blocked, NULL);
    return vb_program_become(session->arguments);
}

/* Returns false if the caller has gone. */
static bool pass_signal(const struct session *session)
{
    struct vb_launch_signal message;

    if (!vb_unix_receive(session->socket, &message, sizeof(message)))
        return false;
    if (message.is_from_terminal && session->shares_group)
        return true;
    if (!message.is_from_terminal || killpg(session->command, message.number) != 0)
        kill(session->command, message.number);
    return true;
}

static int await_command(const struct session *session)
{
    struct signalfd_siginfo news;
    sigset_t only;
    int status = 0;

    sigemptyset(&only);
    sigaddset(&only, SIGCHLD);

    struct pollfd watched[] = {{session->socket, POLLIN},
                               {signalfd(-1, &only, SFD_CLOEXEC | SFD_NONBLOCK), POLLIN}};

    while (vb_child_reap(&status) == 0) {
        poll(watched, VB_COUNT(watched), -1);
        while (read(watched[1].fd, &news, sizeof(news)) > 0)
            continue;
        if (watched[0].revents && !pass_signal(session)) {
            kill(session->command, SIGKILL);
            watched[0].fd = -1;
        }
    }
    return status;
}

/* Gives a wait status, or minus errno. */
static int run_command(struct session *session)
{
    /* What the caller is told unless a system call fails. */
    errno = EPROTO;
    if (!receive_launch(session))
        return -errno;
    session->shares_group = session->launch.process_group && session->launch.session == getsid(0);
    session->command = fork();
    if (session->command < 0)
        return -errno;
    if (session->command == 0)
        _exit(become_command(session));
    vb_process_close_all_but(&session->socket, 1);
    return await_command(session);
}

void vb_session_serve(int socket)
{
    struct session session = {socket};

    vb_process_close_all_but(&socket, 1);

    int status = run_command(&session);

    _exit(!vb_unix_send(session.socket, &status, sizeof(status)));
}
