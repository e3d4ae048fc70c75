#include "adapter/census.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/cluster.h"
#include "base/system.h"

#define MOST_STATS (1 << 17)
/* A process may have been stopped in the middle of a change. */
#define MOST_READINGS 16

size_t vb_resident_text(pid_t pid, const char *file, char *text, size_t size)
{
    char path[64];

    snprintf(path, sizeof(path), "/proc/%d/%s", pid, file);

    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? 0 : read(fd, text, size - 1);

    if (fd >= 0)
        close(fd);
    text[VB_MAX(length, 0)] = '\0';
    return (size_t)VB_MAX(length, 0);
}

/* The one that getpid(2) gives it, in a container. */
static pid_t inner_pid(pid_t pid)
{
    char status[4096];

    vb_resident_text(pid, "status", status, sizeof(status));

    char *line = strstr(status, "\nNSpid:");

    if (!line)
        return pid;
    line[1 + strcspn(line + 1, "\n")] = '\0';
    return (pid_t)strtol(strrchr(line, '\t') ?: "", NULL, 10);
}

/* It has its peers' arenas too. Gives -1 unless this is its own. */
static int open_if_own_arena(pid_t pid, int folder, const char *entry, struct vb_presence *presence)
{
    static const char expected[] = "/memfd:" VB_ARENA_NAME " ";
    char target[sizeof(expected)] = "";

    if (readlinkat(folder, entry, target, sizeof(target) - 1) < 0 || strcmp(target, expected) != 0)
        return -1;

    int fd = openat(folder, entry, O_RDONLY | O_CLOEXEC);

    if (fd >= 0 && vb_read_at(fd, presence, sizeof(*presence), VB_AT_PRESENCE) &&
        presence->version == VB_PROTOCOL_VERSION &&
        presence->descriptor == strtol(entry, NULL, 10) && presence->pid == inner_pid(pid))
        return fd;
    if (fd >= 0)
        close(fd);
    return -1;
}

static int open_arena(pid_t pid, struct vb_presence *presence)
{
    char path[64];
    int fd = -1;

    snprintf(path, sizeof(path), "/proc/%d/fd", pid);

    DIR *folder = opendir(path);

    for (const struct dirent *entry; fd < 0 && folder && (entry = readdir(folder));)
        fd = open_if_own_arena(pid, dirfd(folder), entry->d_name, presence);
    if (folder)
        closedir(folder);
    return fd;
}

int vb_census_of_some(bool (*is_chosen)(pid_t pid, void *context), vb_census_visit *visit,
                      void *context)
{
    DIR *folder = opendir("/proc");
    int error = 0;

    if (!folder)
        return errno;
    for (const struct dirent *entry; !error && (entry = readdir(folder));) {
        struct vb_resident resident = {(pid_t)strtol(entry->d_name, NULL, 10)};

        if (resident.pid <= 0 || (is_chosen && !is_chosen(resident.pid, context)) ||
            (resident.arena = open_arena(resident.pid, &resident.presence)) < 0)
            continue;
        error = visit(&resident, context);
        close(resident.arena);
    }
    closedir(folder);
    return error;
}

int vb_census_take(vb_census_visit *visit, void *context)
{
    return vb_census_of_some(NULL, visit, context);
}

struct host_census {
    ino_t network;
    vb_census_visit *visit;
    void *context;
};

/* 0 where the kernel has no network namespaces. */
static ino_t network_at(const char *path)
{
    struct stat status;

    return stat(path, &status) == 0 ? status.st_ino : 0;
}

/* The hosts of a cluster may share a network namespace, with each other and with the machine. */
static bool is_on_our_host(const struct vb_presence *presence)
{
    const struct vb_cluster *cluster = vb_cluster();

    if (!cluster || !cluster->host)
        return !presence->host;
    return presence->cluster == cluster->id && presence->host == cluster->host;
}

static int visit_if_here(const struct vb_resident *resident, void *context)
{
    const struct host_census *census = context;
    char path[64];

    snprintf(path, sizeof(path), "/proc/%d/ns/net", resident->pid);
    return network_at(path) == census->network && is_on_our_host(&resident->presence)
               ? census->visit(resident, census->context)
               : 0;
}

int vb_census_of_host(vb_census_visit *visit, void *context)
{
    struct host_census census = {network_at("/proc/thread-self/ns/net"), visit, context};

    return vb_census_take(visit_if_here, &census);
}

/* Makes the count 0 if they cannot be read. */
static void *read_array(const struct vb_resident *resident, uint64_t offset, size_t item_size,
                        uint32_t *count)
{
    size_t size = *count * item_size;
    void *items = aligned_alloc(VB_CACHE_LINE, vb_round_up(size + 1, VB_CACHE_LINE));

    if (!items || !vb_read_at(resident->arena, items, size, offset))
        *count = 0;
    return items;
}

struct vb_stats *vb_resident_stats(const struct vb_resident *resident, uint32_t *count)
{
    *count = VB_MIN(resident->presence.stats_count, MOST_STATS);
    return read_array(resident, resident->presence.stats_offset, sizeof(struct vb_stats), count);
}

struct vb_resource_summary vb_resident_summary(const struct vb_resident *resident)
{
    struct vb_resource_summary summary;

    return vb_read_at(resident->arena, &summary, sizeof(summary), VB_AT_RESOURCES)
               ? summary
               : (struct vb_resource_summary){0};
}

struct vb_resource *vb_resident_resources(const struct vb_resident *resident, uint32_t *count)
{
    uint32_t end = vb_resident_summary(resident).end;

    *count = VB_MIN(end, VB_RESOURCES_LISTED);
    return read_array(resident, VB_AT_RESOURCES + offsetof(struct vb_resource_table, records),
                      sizeof(struct vb_resource), count);
}

static void add_up(struct vb_traffic *total, const struct vb_traffic *traffic)
{
    vb_flow_add(&total->sent, traffic->sent.packets, traffic->sent.bytes);
    vb_flow_add(&total->received, traffic->received.packets, traffic->received.bytes);
    total->multicasts_sent += traffic->multicasts_sent;
    total->multicasts_received += traffic->multicasts_received;
    /* The processes of one run each have the same faults. */
    total->outages = VB_MAX(total->outages, traffic->outages);
}

/* Returns EAGAIN if a queue pair's counts moved meanwhile, so that they may be wrong. */
static int read_traffic(const struct vb_resident *resident, uint32_t slot,
                        struct vb_traffic *traffic)
{
    struct vb_traffic_table table;
    uint64_t version;
    uint32_t count;

    /* The version is read by itself, since one read may fetch its bytes in any order. */
    if (!vb_read_at(resident->arena, &version, sizeof(version), VB_AT_TRAFFIC) ||
        !vb_read_at(resident->arena, &table, sizeof(table), VB_AT_TRAFFIC))
        return EIO;

    struct vb_stats *stats = vb_resident_stats(resident, &count);

    if (!stats)
        return ENOMEM;
    for (uint32_t i = 0; i < count; i++)
        vb_traffic_add_stats(table.retired, &stats[i]);
    free(stats);
    *traffic = table.counted[slot];
    add_up(traffic, &table.retired[slot]);
    if (!vb_read_at(resident->arena, &table.version, sizeof(table.version), VB_AT_TRAFFIC))
        return EIO;
    return table.version == version && version % 2 == 0 ? 0 : EAGAIN;
}

struct port_census {
    uint32_t slot;
    struct vb_traffic traffic;
    uint64_t counters[VB_COUNTER_COUNT];
};

static int add_traffic(const struct vb_resident *resident, void *context)
{
    struct port_census *census = context;
    struct vb_traffic traffic;
    int error = read_traffic(resident, census->slot, &traffic);

    for (unsigned readings = 1; error == EAGAIN && readings < MOST_READINGS; readings++) {
        sched_yield();
        error = read_traffic(resident, census->slot, &traffic);
    }
    if (error && error != EAGAIN)
        return error;
    add_up(&census->traffic, &traffic);
    return 0;
}

int vb_census_of_traffic(const struct vb_port *port, struct vb_traffic *total)
{
    struct port_census census = {port->slot};
    int error = vb_census_of_host(add_traffic, &census);

    *total = census.traffic;
    return error;
}

static int add_counters(const struct vb_resident *resident, void *context)
{
    struct port_census *census = context;
    uint32_t count = VB_MIN(resident->presence.guard_count, VB_COUNTER_ROWS);
    struct vb_error_counts errors;
    struct vb_counter_row row;

    if (!vb_read_at(resident->arena, &errors, sizeof(errors), vb_error_counts_at(census->slot)))
        return EIO;
    for (size_t i = 0; i < VB_COUNT(errors.counts); i++)
        census->counters[VB_COUNTERS_IN_ROW + i] += errors.counts[i];
    for (uint32_t index = 0; index < count; index++) {
        if (!vb_read_at(resident->arena, &row, sizeof(row),
                        vb_counter_rows_at(census->slot) + index * sizeof(row)))
            return EIO;
        for (size_t i = 0; i < VB_COUNTERS_IN_ROW; i++)
            census->counters[i] += row.counts[i];
    }
    return 0;
}

int vb_census_of_counters(const struct vb_port *port, uint64_t totals[VB_COUNTER_COUNT])
{
    struct port_census census = {port->slot};
    int error = vb_census_of_host(add_counters, &census);

    memcpy(totals, census.counters, sizeof(census.counters));
    return error;
}
