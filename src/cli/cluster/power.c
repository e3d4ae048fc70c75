#include "cli/cluster/power.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "cli/cluster/host.h"
#include "cli/cluster/processes.h"
#include "cli/cluster/switch.h"

#define TIME_TO_SHUT_DOWN VB_SECOND

/* By number. 0 for one that is off. */
static pid_t hosts[VB_MAX_HOSTS + 1];
static int hosts_lifeline;

static bool has_switch(void)
{
    return vb_cluster()->kind == VB_CLUSTER_NAMESPACES;
}

/* What is left of it is killed by the next vb_descendants_kill() that spares `hosts`. */
static void disown(unsigned host)
{
    if (has_switch())
        vb_switch_silence(host);
    hosts[host] = 0;
}

/* Each host's report is short enough to be written and read whole. */
static bool await_reports(int reports, unsigned count, char *why)
{
    bool are_up = true;

    for (; count; count--) {
        struct vb_boot_report report;

        if (read(reports, &report, sizeof(report)) != sizeof(report))
            return are_up && vb_because(why, "a host was killed while it booted");
        if (are_up && !report.is_up)
            are_up = vb_because(why, "%s", report.why);
    }
    return are_up;
}

/* They boot side by side. */
static bool boot_all_but(const bool *is_off, char *why)
{
    static bool has_booted[VB_MAX_HOSTS + 1];
    unsigned count = 0;
    bool are_up = true;
    int reports[2];

    if (pipe2(reports, O_CLOEXEC) != 0)
        return vb_because(why, "pipe: %m");
    for (unsigned host = 1; are_up && host <= vb_cluster()->host_count; host++) {
        if (hosts[host] || is_off[host])
            continue;
        if (has_switch() && has_booted[host])
            vb_switch_unplug(host);

        pid_t pid = fork();

        if (pid == 0)
            vb_host_serve(host, reports[1], hosts_lifeline);
        are_up = pid > 0 || vb_because(why, "h%u cannot be started: fork: %m", host);
        hosts[host] = VB_MAX(pid, 0);
        has_booted[host] = true;
        count += are_up;
    }
    close(reports[1]);
    are_up &= await_reports(reports[0], count, why);
    close(reports[0]);
    return are_up;
}

bool vb_power_on(int lifeline, char why[VB_SENTENCE_MAX])
{
    hosts_lifeline = lifeline;
    return boot_all_but((bool[VB_MAX_HOSTS + 1]){0}, why);
}

bool vb_power_set(const bool is_off[VB_MAX_HOSTS + 1], char why[VB_SENTENCE_MAX])
{
    bool has_victims = false;

    for (unsigned host = 1; host <= vb_cluster()->host_count; host++) {
        if (hosts[host] && is_off[host]) {
            disown(host);
            has_victims = true;
        }
    }
    if (has_victims)
        vb_descendants_kill(hosts, VB_COUNT(hosts));
    return boot_all_but(is_off, why);
}

bool vb_power_reap(void)
{
    bool has_lost_host = false;
    bool was_killed = false;
    int status;

    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        for (unsigned host = 1; host <= vb_cluster()->host_count; host++) {
            if (hosts[host] == pid) {
                disown(host);
                has_lost_host = true;
                was_killed |= WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
            }
        }
    }
    if (has_lost_host)
        vb_descendants_kill(hosts, VB_COUNT(hosts));
    return was_killed;
}

static void await_children(void)
{
    uint64_t end = vb_now() + TIME_TO_SHUT_DOWN;
    sigset_t only;

    sigemptyset(&only);
    sigaddset(&only, SIGCHLD);
    for (uint64_t now; (now = vb_now()) < end;) {
        struct timespec left = vb_timespec(end - now);
        pid_t reaped = waitpid(-1, NULL, WNOHANG);

        if (reaped < 0)
            return;
        if (reaped == 0)
            sigtimedwait(&only, NULL, &left);
        for (unsigned host = 1; host <= vb_cluster()->host_count; host++)
            hosts[host] = hosts[host] == reaped ? 0 : hosts[host];
    }
}

void vb_power_shut_down(void)
{
    vb_descendants_signal(SIGTERM);
    vb_descendants_signal(SIGCONT);
    await_children();
}

/* If the keeper killed the hosts first and then were killed itself, nobody would clean up. */
void vb_power_off(void)
{
    vb_descendants_kill(hosts, VB_COUNT(hosts));
    for (unsigned host = 1; host <= vb_cluster()->host_count; host++) {
        if (hosts[host]) {
            kill(hosts[host], VB_HOST_CLEAN_UP);
            kill(hosts[host], SIGCONT);
        }
    }
    await_children();
    vb_descendants_kill(NULL, 0);
}
