#include "cli/survey.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/settings.h"
#include "base/system.h"
#include "memory/tables.h"

#define MOST_GAUGES (1 << 17)

const char *const vb_gauge_route_names[4] = {"mapped", "copy", "message", "tcp"};

/* Gives its length. */
static size_t read_text(pid_t pid, const char *file, char *text, size_t size)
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

    read_text(pid, "status", status, sizeof(status));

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

#define bound(text) ((text)[sizeof(text) - 1] = '\0', vb_make_printable(text))

static bool read_gauges(int fd, const struct vb_presence *presence, struct vb_surveyed *process)
{
    uint32_t count = presence->gauge_count;
    size_t size = VB_MIN(count, MOST_GAUGES) * sizeof(struct vb_gauge);

    process->gauges = aligned_alloc(_Alignof(struct vb_gauge), size + sizeof(struct vb_gauge));
    if (!process->gauges)
        return false;
    process->time = vb_now();
    if (vb_read_at(fd, process->gauges, size, presence->gauges_offset))
        process->gauge_count = VB_MIN(count, MOST_GAUGES);
    for (struct vb_gauge *gauge = process->gauges; gauge < process->gauges + process->gauge_count;
         gauge++) {
        bound(gauge->type);
        bound(gauge->state);
        bound(gauge->peer);
        bound(gauge->error);
    }
    return true;
}

static void describe(const struct vb_presence *presence, struct vb_surveyed *process)
{
    size_t length = read_text(process->pid, "cmdline", process->command, sizeof(process->command));

    for (size_t i = 0; i + 1 < length; i++)
        process->command[i] = process->command[i] ?: ' ';
    read_text(process->pid, "comm", process->name, sizeof(process->name));
    process->name[strcspn(process->name, "\n")] = '\0';
    process->identity = presence->identity;
    process->device =
        vb_setting_table[VB_SETTING_DEVICE].choices[VB_MIN(presence->personality, VB_DEVICE_MLX5)];
}

/* Returns false without memory. */
static bool look_at(pid_t pid, struct vb_survey *survey)
{
    struct vb_presence presence;
    int fd = open_arena(pid, &presence);

    if (fd < 0)
        return true;

    struct vb_surveyed process = {pid};
    struct vb_surveyed *grown = reallocarray(survey->processes, survey->count + 1, sizeof(process));
    bool is_read = grown && read_gauges(fd, &presence, &process);

    close(fd);
    describe(&presence, &process);
    survey->processes = grown ? grown : survey->processes;
    if (is_read)
        survey->processes[survey->count++] = process;
    return is_read;
}

bool vb_survey_take(struct vb_survey *survey)
{
    DIR *folder = opendir("/proc");
    bool is_whole = folder;

    *survey = (struct vb_survey){0};
    for (const struct dirent *entry; is_whole && (entry = readdir(folder));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);

        is_whole = pid <= 0 || look_at(pid, survey);
    }
    if (!is_whole) {
        vb_print("the processes in /proc cannot be listed: %m");
        vb_survey_free(survey);
    }
    if (folder)
        closedir(folder);
    return is_whole;
}

void vb_survey_free(struct vb_survey *survey)
{
    for (size_t i = 0; i < survey->count; i++)
        free(survey->processes[i].gauges);
    free(survey->processes);
    *survey = (struct vb_survey){0};
}

struct vb_label vb_gauge_name(const struct vb_gauge *gauge)
{
    struct vb_label label;

    if (gauge->number)
        snprintf(label.text, sizeof(label.text), "%#x", gauge->number);
    else
        snprintf(label.text, sizeof(label.text), "%s", *gauge->address ? gauge->address : "-");
    return label;
}

struct vb_label vb_gauge_peer(const struct vb_gauge *gauge)
{
    struct vb_label label = {"-"};

    if (gauge->peer_number)
        snprintf(label.text, sizeof(label.text), "%#x%s%s", gauge->peer_number,
                 *gauge->peer ? " in " : "", gauge->peer);
    return label;
}

struct vb_label vb_gauge_routes(const struct vb_gauge *gauge)
{
    struct vb_label label = {""};

    for (unsigned i = 0; i < VB_COUNT(vb_gauge_route_names); i++) {
        if (gauge->routes & 1U << i)
            vb_append(label.text, sizeof(label.text), "%s%s", *label.text ? "+" : "",
                      vb_gauge_route_names[i]);
    }
    return *label.text ? label : (struct vb_label){"-"};
}

/* The counts were not read at one instant. */
static uint32_t outstanding(uint64_t begun, uint64_t ended, uint32_t depth)
{
    return begun > ended ? (uint32_t)VB_MIN(begun - ended, depth) : 0;
}

uint32_t vb_gauge_sends(const struct vb_gauge *gauge)
{
    return outstanding(gauge->requests_due, gauge->requests, gauge->send_depth);
}

uint32_t vb_gauge_receives(const struct vb_gauge *gauge)
{
    return outstanding(gauge->receives_posted, gauge->receives, gauge->receive_depth);
}
