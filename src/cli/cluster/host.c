#include "cli/cluster/host.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/cluster/folder.h"
#include "cli/cluster/launch.h"
#include "cli/cluster/namespaces.h"
#include "cli/cluster/netlink.h"
#include "cli/cluster/processes.h"
#include "cli/cluster/session.h"
#include "cli/cluster/sockets.h"
#include "cli/cluster/switch.h"
#include "cli/cluster/variables.h"

struct host {
    pid_t keeper;
    int listener;
    int signals;
};

static bool isolate(char *why)
{
    int switch_socket = vb_nl_open();

    if (switch_socket < 0)
        return vb_because(why, "netlink: %m");

    bool done = vb_namespaces_enter_host(why) && vb_switch_plug_in(switch_socket, why);

    close(switch_socket);
    vb_namespaces_drop_capabilities();
    return done;
}

static int watch_signals(void)
{
    sigset_t watched;

    sigemptyset(&watched);
    sigaddset(&watched, SIGCHLD);
    sigaddset(&watched, SIGTERM);
    sigaddset(&watched, VB_HOST_CLEAN_UP);
    return signalfd(-1, &watched, SFD_CLOEXEC);
}

static bool boot(struct host *host, char *why)
{
    unsigned number = vb_cluster()->host;

    if (!vb_folder_boot_host(why) || (vb_cluster()->kind == VB_CLUSTER_NAMESPACES && !isolate(why)))
        return false;
    host->signals = watch_signals();
    host->listener = vb_unix_listen(vb_cluster_path(number, VB_LAUNCH_SOCKET));
    if (host->signals < 0 || host->listener < 0 || !vb_cluster_set_host_variables() ||
        prctl(PR_SET_CHILD_SUBREAPER, 1) != 0 || prctl(PR_SET_PDEATHSIG, VB_HOST_CLEAN_UP) != 0)
        return vb_because(why, "h%u cannot be started: %m", number);
    return true;
}

static void start_session(const struct host *host)
{
    int socket = accept4(host->listener, NULL, NULL, SOCK_CLOEXEC);

    if (socket < 0)
        return;
    if (fork() == 0)
        vb_session_serve(socket);
    close(socket);
}

/* Gives its number if the keeper has sent it, and otherwise 0. */
static int take_signal(const struct host *host)
{
    struct signalfd_siginfo news;

    if (read(host->signals, &news, sizeof(news)) != sizeof(news))
        return 0;
    return (pid_t)news.ssi_pid == host->keeper ? (int)news.ssi_signo : 0;
}

/* Returns whether any child is left. How one ends is of no interest once the cluster is ending. */
static bool reap_in_silence(void)
{
    pid_t reaped;

    while ((reaped = waitpid(-1, NULL, WNOHANG)) > 0)
        continue;
    return reaped == 0;
}

/* A host outlasts its processes, so that they end even if the keeper is killed. */
static void serve(const struct host *host)
{
    struct pollfd watched[] = {{host->signals, POLLIN}, {host->listener, POLLIN}};
    bool is_ending = false;

    while (getppid() == host->keeper) {
        poll(watched, is_ending ? 1 : VB_COUNT(watched), -1);

        int order = watched[0].revents ? take_signal(host) : 0;

        if (order == VB_HOST_CLEAN_UP)
            break;
        while (!is_ending && vb_child_reap(NULL) > 0)
            continue;
        if (order == SIGTERM && !is_ending) {
            close(host->listener);
            is_ending = true;
        }
        if (is_ending && !reap_in_silence())
            return;
        if (!is_ending && watched[1].revents)
            start_session(host);
    }
    vb_descendants_kill(NULL, 0);
    vb_folder_remove();
}

void vb_host_serve(unsigned number, int report, int lifeline)
{
    struct vb_cluster cluster = *vb_cluster();
    struct host host = {getppid()};
    struct vb_boot_report outcome = {0};
    char name[16];

    cluster.host = number;
    vb_cluster_enter(&cluster);
    snprintf(name, sizeof(name), VB_HOST_PROCESS_PREFIX "h%u", number);
    vb_process_rename(name);
    vb_process_close_all_but((int[]){STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO, report, lifeline},
                             5);
    outcome.is_up = boot(&host, outcome.why);
    if (write(report, &outcome, sizeof(outcome)) < 0 || !outcome.is_up)
        _exit(EXIT_FAILURE);
    close(report);
    serve(&host);
    _exit(EXIT_SUCCESS);
}
