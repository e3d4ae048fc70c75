#include "cli/cluster/on.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/cluster.h"
#include "base/report.h"
#include "cli/cluster/control.h"
#include "cli/cluster/launch.h"
#include "cli/cluster/processes.h"
#include "cli/cluster/sockets.h"
#include "cli/program.h"

#define USAGE "use verbatim on HOST -- PROGRAM [ARGUMENT...]"
#define SHELL "/bin/sh"

/* All but those of job control, and those that tell of this process's own faults and children. */
static void list_passed_signals(sigset_t *passed)
{
    static const int kept[] = {SIGCHLD, SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT, SIGSEGV,
                               SIGBUS,  SIGFPE,  SIGILL,  SIGTRAP, SIGSYS};

    sigfillset(passed);
    for (size_t i = 0; i < VB_COUNT(kept); i++)
        sigdelset(passed, kept[i]);
}

/* What a child would inherit, other than the mask of signals. */
static void describe_process(struct vb_launch *launch)
{
    struct stat folder = {0};
    struct sigaction action;

    stat(".", &folder);
    launch->folder_device = folder.st_dev;
    launch->folder_inode = folder.st_ino;
    launch->session = getsid(0);
    launch->process_group = getpgrp();
    launch->niceness = getpriority(PRIO_PROCESS, 0);
    sched_getaffinity(0, sizeof(launch->cores), &launch->cores);
    launch->umask = umask(0);
    umask(launch->umask);
    for (int number = 1; number < NSIG; number++) {
        if (sigaction(number, NULL, &action) == 0 && action.sa_handler == SIG_IGN)
            sigaddset(&launch->ignored, number);
    }
    for (int resource = 0; resource < VB_LAUNCH_LIMITS; resource++)
        getrlimit(resource, &launch->limits[resource]);
}

static uint32_t write_strings(char *const *strings, FILE *text)
{
    uint32_t count = 0;

    for (; strings && strings[count]; count++)
        fwrite(strings[count], 1, strlen(strings[count]) + 1, text);
    return count;
}

/* For the caller to free. NULL without memory. */
static char *make_text(char **arguments, struct vb_launch *launch)
{
    char folder[PATH_MAX];
    char *text = NULL;
    size_t size;
    FILE *stream = open_memstream(&text, &size);

    if (!stream)
        return NULL;
    write_strings((char *[]){getcwd(folder, sizeof(folder)) ?: "", NULL}, stream);
    launch->argument_count = write_strings(arguments, stream);
    launch->variable_count = write_strings(vb_cluster()->host ? environ : NULL, stream);
    if (fclose(stream) == 0) {
        launch->text_size = size;
        return text;
    }
    free(text);
    return NULL;
}

/* Those that would stay open in a program, for the caller to free. NULL on failure. */
static int *list_inheritable(struct vb_launch *launch)
{
    size_t count;
    int *all = vb_process_list_descriptors(&count);

    for (size_t i = 0; i < count; i++) {
        if (fcntl(all[i], F_GETFD) == 0)
            all[launch->descriptor_count++] = all[i];
    }
    return all;
}

static bool send_launch(int socket, struct vb_launch *launch, char **arguments)
{
    describe_process(launch);

    char *text = make_text(arguments, launch);
    int *descriptors = list_inheritable(launch);
    bool is_sent = text && descriptors && vb_unix_send(socket, launch, sizeof(*launch)) &&
                   vb_unix_send(socket, text, launch->text_size);

    for (uint32_t i = 0; is_sent && i < launch->descriptor_count; i++)
        is_sent = vb_unix_send_descriptor(socket, descriptors[i]);
    free(descriptors);
    free(text);
    return is_sent;
}

static void pass_signal(int signals, int socket)
{
    struct signalfd_siginfo news;

    if (read(signals, &news, sizeof(news)) != sizeof(news))
        return;

    struct vb_launch_signal message = {
        (int32_t)news.ssi_signo, vb_signal_is_from_terminal((int)news.ssi_signo, news.ssi_code)};

    vb_unix_send(socket, &message, sizeof(message));
}

static bool await_status(int socket, int signals, int *status)
{
    struct pollfd watched[] = {{socket, POLLIN}, {signals, POLLIN}};

    while (!watched[0].revents) {
        if (poll(watched, VB_COUNT(watched), -1) > 0 && watched[1].revents)
            pass_signal(signals, socket);
    }
    return vb_unix_receive(socket, status, sizeof(*status));
}

static int converse(unsigned host, int socket, char **arguments)
{
    struct vb_launch launch = {VB_CLUSTER_PROTOCOL_VERSION};
    sigset_t passed;
    int status;

    list_passed_signals(&passed);
    sigprocmask(SIG_BLOCK, &passed, &launch.blocked);

    int signals = signalfd(-1, &passed, SFD_CLOEXEC);

    if ((signals < 0 || !send_launch(socket, &launch, arguments)) && errno != EPIPE &&
        errno != ECONNRESET) {
        vb_print("the command could not be sent to h%u: %m", host);
        status = W_EXITCODE(VB_STATUS_FAILED, 0);
    } else if (!await_status(socket, signals, &status)) {
        vb_print("h%u went down while it ran the command", host);
        status = W_EXITCODE(VB_STATUS_HOST_IS_DOWN, 0);
    } else if (status < 0) {
        vb_print("h%u cannot start the command: %s", host, strerror(-status));
        status = W_EXITCODE(VB_STATUS_FAILED, 0);
    }
    if (signals >= 0)
        close(signals);
    return status;
}

int vb_run_on(unsigned host, char **arguments)
{
    char *own_shell = getenv("SHELL");
    char *shell[] = {own_shell && *own_shell ? own_shell : SHELL, NULL};
    int socket = vb_unix_connect(vb_cluster_path(host, VB_LAUNCH_SOCKET));

    if (socket < 0 && (errno == ECONNREFUSED || errno == ENOENT)) {
        vb_print("h%u is down", host);
        return W_EXITCODE(VB_STATUS_HOST_IS_DOWN, 0);
    }
    if (socket < 0) {
        vb_print("h%u cannot be reached%s: %m", host,
                 errno == EACCES ? " but by the user who started the cluster" : "");
        return W_EXITCODE(VB_STATUS_FAILED, 0);
    }

    int status = converse(host, socket, *arguments ? arguments : shell);

    close(socket);
    return status;
}

/* As ssh does, which is what launchers count on. */
static int run_in_shell(unsigned host, char **words)
{
    char *line = NULL;
    size_t size;
    FILE *stream = open_memstream(&line, &size);

    for (char **word = words; stream && *word; word++)
        fprintf(stream, "%s%s", word == words ? "" : " ", *word);

    int status = W_EXITCODE(VB_STATUS_FAILED, 0);

    if (stream && fclose(stream) == 0)
        status = vb_run_on(host, (char *[]){SHELL, "-c", "--", line, NULL});
    else
        vb_print("there is no memory for the command");
    free(line);
    return status;
}

int vb_on(char **arguments)
{
    char quoted[80];

    if (!*arguments || !strcmp(*arguments, "--")) {
        vb_print("a host is needed: " USAGE);
        return VB_STATUS_USAGE;
    }

    const char *option = *arguments[0] == '-' || !arguments[1] ? arguments[0] : arguments[1];

    if (*option == '-' && strcmp(option, "--") != 0) {
        vb_print("on takes no options, and %s is one: " USAGE,
                 vb_quote(option, quoted, sizeof(quoted)));
        return VB_STATUS_USAGE;
    }

    unsigned host = vb_cluster_choose_host(arguments[0]);
    char **command = arguments + 1;

    if (!host)
        return VB_STATUS_USAGE;
    if (!*command)
        return vb_end_like(vb_run_on(host, command));
    if (strcmp(*command, "--") != 0)
        return vb_end_like(run_in_shell(host, command));
    if (command[1])
        return vb_end_like(vb_run_on(host, command + 1));
    vb_print("nothing to run: " USAGE);
    return VB_STATUS_USAGE;
}
