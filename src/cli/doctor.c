#include "cli/doctor.h"

#include <net/if.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "adapter/port.h"
#include "base/cluster.h"
#include "cli/cluster/cluster.h"
#include "cli/cluster/namespaces.h"
#include "cli/device_trials.h"
#include "cli/facilities.h"

#define ROUTE_COUNT (VB_ROUTE_MESSAGE + 1)

static const char *const route_names[ROUTE_COUNT] = {"mapped", "copy", "message"};

static void print_heading(const char *folder)
{
    struct utsname system;
    char quoted[VB_SENTENCE_MAX];

    uname(&system);
    printf("Verbatim " VB_VERSION " in %s, on Linux %s, as user %u\n",
           vb_quote(folder, quoted, sizeof(quoted)), system.release, geteuid());
}

static struct vb_finding show(const char *name, struct vb_finding finding)
{
    printf("  %-28s %-7s %s\n", name, finding.works ? "yes" : "no", finding.detail);
    return finding;
}

/* Gives, for each route, the first thing that it needs and lacks, or else one that it has. */
static void check_machine(const char *folder, struct vb_finding needs[ROUTE_COUNT])
{
    puts("\nThis machine allows:");

    struct vb_finding memory = show("shared memory", vb_try_shared_memory());
    struct vb_finding sockets = show("abstract sockets", vb_try_abstract_sockets());

    needs[VB_ROUTE_MESSAGE] = memory.works ? sockets : memory;
    needs[VB_ROUTE_COPY] = show("copying between processes", vb_try_copying());
    needs[VB_ROUTE_MAPPED] = show("adoption, one thread", vb_try_adoption(VB_NO_OTHER_THREAD));
    show("adoption, sleeping threads", vb_try_adoption(VB_SLEEPING_THREAD));
    show("adoption, running threads", vb_try_adoption(VB_RUNNING_THREAD));
    show("huge pages for mailboxes", vb_try_huge_pages(folder));
    if (!needs[VB_ROUTE_MESSAGE].works)
        needs[VB_ROUTE_MAPPED] = needs[VB_ROUTE_COPY] = needs[VB_ROUTE_MESSAGE];
}

static void check_routes(const char *folder, const struct vb_finding needs[ROUTE_COUNT],
                         bool open[ROUTE_COUNT])
{
    puts("\nRoutes, fastest first:");
    for (unsigned route = 0; route < ROUTE_COUNT; route++) {
        struct vb_finding finding = vb_try_route(folder, route);
        const char *cause =
            finding.works || needs[route].works ? finding.detail : needs[route].detail;

        printf("  %-28s %-7s %s\n", route_names[route], finding.works ? "open" : "closed", cause);
        open[route] = finding.works;
    }
}

static void check_clusters(void)
{
    const struct vb_cluster *cluster = vb_cluster();

    puts("\nClusters:");
    if (cluster && cluster->host) {
        printf("  This is h%u of one, which %s.\n", cluster->host,
               cluster->kind == VB_CLUSTER_NAMESPACES ? "has namespaces"
                                                      : "runs on loopback addresses");
        return;
    }
    if (show("hosts with namespaces", vb_try_cluster_namespaces()).works)
        return;
    printf("  So they run on loopback addresses: " VB_LOOPBACK_LOSSES
           ".\n  For the full kind, %s.\n",
           vb_namespaces_remedy());
}

static void list_ports(void)
{
    puts("\nPorts, and the addresses that they go by:");
    for (uint32_t slot = 0; slot < vb_port_count(); slot++) {
        const struct vb_port *port = vb_port_at(slot);
        char name[IBV_SYSFS_NAME_MAX + sizeof(":255")];
        char interface[IF_NAMESIZE] = "";

        snprintf(name, sizeof(name), "%s:%u", port->device->ibv.name, port->number);
        if_indextoname(port->interface_index, interface);
        printf("  %-28s %-7s %s%s\n", name, interface, vb_host_text(&port->address),
               vb_host_is_loopback(&port->address) ? ", which only this host can reach" : "");
    }
}

/* Returns the fastest route that the user's setting allows, and lifts it for the trials. */
static unsigned lift_route_setting(void)
{
    const struct vb_setting *setting = &vb_setting_table[VB_SETTING_ROUTE];
    const char *text = getenv(setting->variable);
    uint64_t route = VB_ROUTE_MAPPED;

    if (text)
        vb_setting_parse(setting, text, &route);
    unsetenv(setting->variable);
    return (unsigned)route;
}

bool vb_doctor(const char *folder)
{
    unsigned allowed = lift_route_setting();
    unsigned best = allowed;
    struct vb_finding needs[ROUTE_COUNT];
    bool open[ROUTE_COUNT];

    /* If whoever started us ignores it, a child's id could be reused before we are done with it. */
    signal(SIGCHLD, SIG_DFL);
    print_heading(folder);
    check_machine(folder, needs);
    check_routes(folder, needs, open);
    check_clusters();
    if (vb_port_count() > 1)
        list_ports();
    if (!open[VB_ROUTE_MESSAGE]) {
        puts("\nPrograms will not work here: they all need the message route.");
        return false;
    }
    while (best < VB_ROUTE_MESSAGE && !open[best])
        best++;
    printf("\nPrograms will work, at best on the %s route%s.\n", route_names[best],
           allowed == VB_ROUTE_MAPPED ? "" : " (VERBATIM_ROUTE or --route rules out faster ones)");
    return true;
}
