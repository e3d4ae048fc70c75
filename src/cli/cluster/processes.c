#include "cli/cluster/processes.h"

#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "adapter/census.h"
#include "base/log.h"
#include "cli/orphans.h"

/* The numbers that proc(5) gives to the fields of /proc/PID/stat. */
enum stat_field {
    STAT_STATE = 3,
    STAT_PARENT = 4,
    STAT_ARGUMENTS_START = 48,
    STAT_ARGUMENTS_END = 49,
};

struct relative {
    pid_t pid;
    pid_t parent;
};

bool vb_proc_is_ours(void)
{
    char self[16] = "";

    return readlink("/proc/self", self, sizeof(self) - 1) > 0 && strtol(self, NULL, 10) == getpid();
}

/* 0 if the process is gone. */
static uint64_t read_stat(pid_t pid, enum stat_field field)
{
    char text[1024];

    vb_resident_text(pid, "stat", text, sizeof(text));

    /* The name before it may hold anything. */
    const char *at = strrchr(text, ')');

    for (unsigned i = STAT_STATE; at && i <= field; i++)
        at = strchr(at + 1, ' ');
    return at ? strtoull(at, NULL, 10) : 0;
}

void vb_process_rename(const char *name)
{
    char *start = (char *)read_stat(getpid(), STAT_ARGUMENTS_START);
    char *end = (char *)read_stat(getpid(), STAT_ARGUMENTS_END);

    prctl(PR_SET_NAME, name);
    if (!start || end <= start)
        return;
    memset(start, 0, (size_t)(end - start));
    snprintf(start, (size_t)(end - start), "%s", name);
}

/* The entries of a folder of /proc that are numbers, less the descriptor that reads it. */
static int *list_numbers(const char *path, bool are_descriptors, size_t *count)
{
    DIR *folder = opendir(path);
    size_t room = 64;
    int *numbers = folder ? calloc(room, sizeof(*numbers)) : NULL;

    *count = 0;
    for (const struct dirent *entry; numbers && (entry = readdir(folder));) {
        char *end;
        int number = (int)strtol(entry->d_name, &end, 10);

        if (*end || (are_descriptors && number == dirfd(folder)))
            continue;
        numbers[(*count)++] = number;
        if (*count < room)
            continue;

        int *grown = reallocarray(numbers, room *= 2, sizeof(*numbers));

        if (!grown)
            free(numbers);
        numbers = grown;
    }
    if (folder)
        closedir(folder);
    *count = numbers ? *count : 0;
    return numbers;
}

int *vb_process_list_descriptors(size_t *count)
{
    return list_numbers("/proc/self/fd", true, count);
}

static bool is_among(int number, const int *numbers, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (numbers[i] == number)
            return true;
    }
    return false;
}

void vb_process_close_all_but(const int *kept, size_t count)
{
    size_t open_count;
    int *open = vb_process_list_descriptors(&open_count);

    for (size_t i = 0; i < open_count; i++) {
        if (!is_among(open[i], kept, count))
            close(open[i]);
    }
    free(open);
}

/* Other signals are how scripts stop their servers, and how a cluster ends. */
static bool is_crash(const siginfo_t *news)
{
    static const int signals[] = {SIGSEGV, SIGBUS, SIGABRT, SIGFPE, SIGILL, SIGTRAP, SIGSYS};

    return news->si_code != CLD_EXITED && is_among(news->si_status, signals, VB_COUNT(signals));
}

pid_t vb_child_reap(int *status)
{
    siginfo_t news = {0};

    if (waitid(P_ALL, 0, &news, WEXITED | WNOHANG | WNOWAIT) != 0 || !news.si_pid)
        return 0;
    if (is_crash(&news) && vb_log_is_on())
        vb_log_death(&news);
    return waitpid(news.si_pid, status, 0);
}

/* Moves the children of `parent` that are at or after `found` to there. Gives where they end. */
static size_t gather_children(struct relative *all, size_t count, size_t found, pid_t parent)
{
    for (size_t i = found; i < count; i++) {
        struct relative relative = all[i];

        if (relative.parent == parent) {
            all[i] = all[found];
            all[found++] = relative;
        }
    }
    return found;
}

/* Lists them breadth first, for the caller to free. */
static struct relative *list_descendants(const pid_t *spared, size_t spared_count, size_t *found)
{
    size_t count;
    pid_t *pids = list_numbers("/proc", false, &count);
    struct relative *all = calloc(count + 1, sizeof(*all));

    count = all ? count : 0;
    for (size_t i = 0; i < count; i++) {
        if (!is_among(pids[i], spared, spared_count))
            all[i] = (struct relative){pids[i], (pid_t)read_stat(pids[i], STAT_PARENT)};
    }
    free(pids);
    *found = gather_children(all, count, 0, getpid());
    for (size_t i = 0; i < *found; i++)
        *found = gather_children(all, count, *found, all[i].pid);
    return all;
}

void vb_descendants_signal(int signal_number)
{
    size_t count;
    struct relative *all = list_descendants(NULL, 0, &count);

    for (size_t i = 0; i < count; i++)
        kill(all[i].pid, signal_number);
    free(all);
}

/* Returns whether it reaped any. Their children are then ours, even those born meanwhile. */
static bool kill_once(const pid_t *spared, size_t spared_count)
{
    size_t count;
    struct relative *all = list_descendants(spared, spared_count, &count);
    bool has_reaped = false;

    for (size_t i = 0; i < count; i++) {
        /* One that has become another user cannot be killed, and must not be waited for. */
        if (kill(all[i].pid, SIGKILL) != 0)
            all[i].pid = 0;
    }
    for (size_t i = 0; i < count; i++)
        has_reaped |= all[i].pid && waitpid(all[i].pid, NULL, __WALL) > 0;
    free(all);
    return has_reaped;
}

void vb_descendants_kill(const pid_t *spared, size_t count)
{
    while (kill_once(spared, count))
        continue;
}
