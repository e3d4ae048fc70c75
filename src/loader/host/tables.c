#include "loader/host/tables.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <net/route.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "loader/host/seeming.h"

#define IPV6_LOCALHOST "00000000000000000000000000000001 "
#define COUNTERS_PER_INTERFACE 16
/* The kernel pads each line of routes to this. */
#define ROUTE_WIDTH 127
#define LINE_ROOM 256

static void copy_headings(FILE *machines, FILE *hosts, unsigned count)
{
    for (char line[LINE_ROOM]; count && fgets(line, sizeof(line), machines); count--)
        fputs(line, hosts);
}

/* Nothing counts a host's own packets. */
static void list_interfaces(FILE *machines, FILE *hosts)
{
    copy_headings(machines, hosts, 2);
    for (unsigned index = 1; index <= vb_seeming_count(); index++) {
        fprintf(hosts, "%6s:", vb_seeming_at(index).name);
        for (unsigned i = 0; i < COUNTERS_PER_INTERFACE; i++)
            fprintf(hosts, " %7d", 0);
        fputc('\n', hosts);
    }
}

static void list_routes(FILE *machines, FILE *hosts)
{
    copy_headings(machines, hosts, 1);
    for (unsigned index = VB_FIRST_RAIL_INDEX; index <= vb_seeming_count(); index++) {
        struct vb_seeming_interface rail = vb_seeming_at(index);
        in_addr_t mask = rail.netmask.sin_addr.s_addr;
        int length = fprintf(hosts, "%s\t%08X\t00000000\t%04X\t0\t0\t0\t%08X\t0\t0\t0", rail.name,
                             rail.address.sin_addr.s_addr & mask, RTF_UP, mask);

        fprintf(hosts, "%*s\n", ROUTE_WIDTH - length, "");
    }
}

/* A host has ::1 if the machine has, and no other IPv6 address. */
static void keep_ipv6_localhost(FILE *machines, FILE *hosts)
{
    for (char line[LINE_ROOM]; fgets(line, sizeof(line), machines);) {
        if (!strncmp(line, IPV6_LOCALHOST, strlen(IPV6_LOCALHOST)))
            fputs(line, hosts);
    }
}

static const struct table {
    const char *name;
    void (*write)(FILE *machines, FILE *hosts);
} tables[] = {
    {"dev", list_interfaces},
    {"if_inet6", keep_ipv6_localhost},
    {"ipv6_route", keep_ipv6_localhost},
    {"route", list_routes},
};

/* Not by libc's string functions, which may be a sanitizer's that is not ready. */
static const struct table *find(const char *path)
{
    const char *name = path;

    for (; *path; path++)
        name = *path == '/' ? path + 1 : name;
    for (size_t i = 0; i < VB_COUNT(tables); i++) {
        for (size_t at = 0; name[at] == tables[i].name[at]; at++) {
            if (!name[at])
                return &tables[i];
        }
    }
    return NULL;
}

bool vb_may_be_host_table(const char *path)
{
    return path && find(path) && vb_is_on_cluster_host(VB_CLUSTER_LOOPBACK);
}

/* Many paths lead to a table, so the kernel is asked where this one has led. */
static const struct table *identify(int fd)
{
    char link[sizeof("/proc/thread-self/fd/-2147483648")];
    char target[sizeof("/proc/2147483647/task/2147483647/net/ipv6_route") + 1] = "";

    snprintf(link, sizeof(link), "/proc/thread-self/fd/%d", fd);
    if (readlink(link, target, sizeof(target) - 1) < 0 ||
        (fnmatch("/proc/[0-9]*/net/*", target, FNM_PATHNAME) != 0 &&
         fnmatch("/proc/[0-9]*/task/*/net/*", target, FNM_PATHNAME) != 0))
        return NULL;
    return find(target);
}

int vb_host_table_read(int fd, char **text)
{
    const struct table *table = identify(fd);
    size_t size;

    *text = NULL;
    if (!table)
        return 0;

    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    FILE *machines = copy < 0 ? NULL : fdopen(copy, "r");
    FILE *hosts = machines ? open_memstream(text, &size) : NULL;

    if (hosts)
        table->write(machines, hosts);

    int error = hosts && fclose(hosts) == 0 ? 0 : errno;

    if (machines)
        fclose(machines);
    else if (copy >= 0)
        close(copy);
    return error;
}
