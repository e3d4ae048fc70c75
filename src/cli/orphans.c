#include "cli/orphans.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/log.h"
#include "base/report.h"

static struct {
    pid_t pids[1024];
    size_t count;
} earlier;

static bool is_earlier(pid_t pid)
{
    for (size_t i = 0; i < earlier.count; i++) {
        if (earlier.pids[i] == pid)
            return true;
    }
    return false;
}

/* Reads /proc/PID/stat. Returns what follows the name, or NULL. */
static char *read_status(pid_t pid, char *text, size_t size)
{
    snprintf(text, size, "/proc/%d/stat", pid);

    FILE *file = fopen(text, "re");

    if (!file)
        return NULL;
    text[fread(text, 1, size - 1, file)] = '\0';
    fclose(file);
    return strrchr(text, ')');
}

static bool is_child(pid_t pid)
{
    char text[128];
    const char *rest = pid > 0 ? read_status(pid, text, sizeof(text)) : NULL;

    return rest && strlen(rest) > strlen(") S") &&
           strtol(rest + strlen(") S"), NULL, 10) == getpid();
}

/* For kernels without CONFIG_PROC_CHILDREN. */
static size_t search_all_processes(pid_t *pids, size_t room)
{
    DIR *all = opendir("/proc");
    size_t count = 0;

    for (const struct dirent *entry; all && count < room && (entry = readdir(all));) {
        pids[count] = (pid_t)strtol(entry->d_name, NULL, 10);
        count += is_child(pids[count]) && !is_earlier(pids[count]);
    }
    if (all)
        closedir(all);
    return count;
}

size_t vb_orphans_list(pid_t *pids, size_t room)
{
    FILE *file = fopen("/proc/thread-self/children", "re");
    size_t count = 0;

    if (!file)
        return search_all_processes(pids, room);
    for (char word[16]; count < room && fscanf(file, "%15s", word) == 1;) {
        pids[count] = (pid_t)strtol(word, NULL, 10);
        count += pids[count] > 0 && !is_earlier(pids[count]);
    }
    fclose(file);
    return count;
}

void vb_orphans_adopt(void)
{
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    earlier.count = 0;
    earlier.count = vb_orphans_list(earlier.pids, VB_COUNT(earlier.pids));
}

struct vb_process_name vb_process_name_read(pid_t pid)
{
    struct vb_process_name name = {"?"};
    char text[128];
    const char *end = read_status(pid, text, sizeof(text));
    const char *start = end ? strchr(text, '(') : NULL;

    if (start)
        snprintf(name.text, sizeof(name.text), "%.*s", (int)(end - start - 1), start + 1);
    vb_make_printable(name.text);
    return name;
}

void vb_log_death(const siginfo_t *death)
{
    char name[16];

    snprintf(name, sizeof(name), "SIG%s", sigabbrev_np(death->si_status) ?: "RT");
    vb_log_killing(death->si_pid, vb_process_name(death->si_pid), name);
}
