#include "cli/cluster/keeper.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "cli/cluster/control.h"
#include "cli/cluster/folder.h"
#include "cli/cluster/host.h"
#include "cli/cluster/namespaces.h"
#include "cli/cluster/power.h"
#include "cli/cluster/processes.h"
#include "cli/cluster/shaper.h"
#include "cli/cluster/sockets.h"
#include "cli/cluster/switch.h"
#include "cli/cluster/timetable.h"

/* Machines have their own uses for the first few, such as 127.0.1.1. */
#define FIRST_BLOCK 16
#define BLOCK_COUNT (UINT8_MAX - FIRST_BLOCK)

struct keeper {
    int lifeline;
    int signals;
    int control;
    bool has_folder;
};

/* Clusters share the machine's loopback addresses. The claim lasts until the keeper has ended. */
static bool claim_loopback_block(char *why)
{
    struct vb_cluster cluster = *vb_cluster();
    struct sockaddr_un name = {AF_UNIX};
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

    for (unsigned tries = 0; fd >= 0 && tries < BLOCK_COUNT; tries++) {
        cluster.loopback_block = FIRST_BLOCK + (uint32_t)((cluster.id + tries) % BLOCK_COUNT);

        int length = snprintf(name.sun_path + 1, sizeof(name.sun_path) - 1, "verbatim/cluster/%u",
                              cluster.loopback_block);

        if (bind(fd, (struct sockaddr *)&name,
                 (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length)) == 0) {
            vb_cluster_enter(&cluster);
            return true;
        }
    }
    return vb_because(why, "no block of loopback addresses can be claimed: %m");
}

/* Leaves the command's signals, process group and descriptors behind, but for stderr. */
static bool detach(struct keeper *keeper, char *why)
{
    sigset_t signals;

    sigfillset(&signals);
    sigprocmask(SIG_SETMASK, &signals, NULL);
    signal(SIGCHLD, SIG_DFL);
    setpgid(0, 0);
    vb_process_rename("vb-cluster");
    vb_process_close_all_but((int[]){STDERR_FILENO, keeper->lifeline}, 2);
    for (int fd = 0; fd >= 0 && fd < STDERR_FILENO;)
        fd = open("/dev/null", O_RDWR);
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    sigaddset(&signals, SIGTERM);
    keeper->signals = signalfd(-1, &signals, SFD_CLOEXEC);
    if (keeper->signals < 0 || prctl(PR_SET_CHILD_SUBREAPER, 1) != 0)
        return vb_because(why, "its keeper cannot be started: %m");
    return vb_proc_is_ours() || vb_because(why, "/proc is missing, or is another PID namespace's");
}

static bool build(struct keeper *keeper, char *why)
{
    bool has_network = vb_cluster()->kind == VB_CLUSTER_NAMESPACES
                           ? vb_namespaces_enter_network(why) && vb_switch_create(why)
                           : claim_loopback_block(why);

    keeper->has_folder = has_network && vb_folder_create(why);
    if (!keeper->has_folder)
        return false;
    keeper->control = vb_unix_listen(vb_cluster_path(0, VB_CONTROL_SOCKET));
    if (keeper->control < 0)
        return vb_because(why, "%s: %m", vb_cluster_path(0, VB_CONTROL_SOCKET));
    return vb_power_on(keeper->lifeline, why);
}

/* Returns false on SIGTERM. */
static bool take_signal(const struct keeper *keeper)
{
    struct signalfd_siginfo news = {0};

    if (read(keeper->signals, &news, sizeof(news)) > 0 && news.ssi_signo == SIGTERM)
        return false;
    if (vb_power_reap())
        vb_timetable_revive();
    return true;
}

/* Returns whether the command has asked for the end, and has not just died. */
static bool serve(const struct keeper *keeper)
{
    for (;;) {
        uint64_t next_change = vb_timetable_follow();
        uint64_t next_packet = vb_shaper_work();
        uint64_t next = VB_MIN(next_change, next_packet);
        uint64_t now = vb_now();
        struct timespec left = vb_timespec(next > now ? next - now : 0);
        struct pollfd watched[] = {{keeper->lifeline, POLLIN},
                                   {keeper->signals, POLLIN},
                                   {keeper->control, POLLIN},
                                   {vb_shaper_descriptor(), POLLIN}};
        char farewell;

        ppoll(watched, VB_COUNT(watched), next == UINT64_MAX ? NULL : &left, NULL);
        if (watched[0].revents)
            return vb_unix_receive(keeper->lifeline, &farewell, sizeof(farewell));
        if (watched[1].revents && !take_signal(keeper))
            return false;
        if (watched[2].revents)
            vb_timetable_take_request(keeper->control);
    }
}

static _Noreturn void keep(int lifeline)
{
    struct keeper keeper = {lifeline};
    struct vb_cluster cluster = *vb_cluster();
    struct vb_boot_report report = {0};

    cluster.keeper = getpid();
    vb_cluster_enter(&cluster);
    report.is_up = detach(&keeper, report.why) && build(&keeper, report.why);
    if (vb_unix_send(lifeline, &report, sizeof(report)) && report.is_up && serve(&keeper))
        vb_power_shut_down();
    if (keeper.has_folder) {
        vb_power_off();
        vb_folder_remove();
    }
    _exit(EXIT_SUCCESS);
}

/* The hosts have the lifeline too, so its end comes only after theirs. */
static void await_end(const struct vb_keeper *keeper)
{
    char byte;

    while (vb_unix_receive(keeper->lifeline, &byte, sizeof(byte)))
        continue;
    close(keeper->lifeline);
    waitpid(keeper->pid, NULL, 0);
}

bool vb_keeper_start(struct vb_keeper *keeper, char why[VB_SENTENCE_MAX])
{
    struct vb_boot_report report;
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return vb_because(why, "socketpair: %m");

    int keepers_end = vb_fd_lift(ends[1]);

    fflush(stdout);
    *keeper = (struct vb_keeper){.lifeline = vb_fd_lift(ends[0])};
    keeper->pid = fork();
    if (keeper->pid == 0)
        keep(keepers_end);
    if (keeper->pid < 0)
        vb_because(why, "its keeper cannot be started: %m");
    close(keepers_end);
    if (keeper->pid < 0) {
        close(keeper->lifeline);
        return false;
    }
    if (!vb_unix_receive(keeper->lifeline, &report, sizeof(report)))
        report = (struct vb_boot_report){false, "its keeper was killed"};
    if (report.is_up)
        return true;
    await_end(keeper);
    return vb_because(why, "%s", report.why);
}

void vb_keeper_stop(const struct vb_keeper *keeper)
{
    vb_unix_send(keeper->lifeline, "", 1);
    await_end(keeper);
}
