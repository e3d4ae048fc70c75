#include "cli/orphans.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/report.h"

#define GRACE (2 * VB_SECOND)
#define LOOK_AGAIN (5 * VB_MILLISECOND)
#define ENDED_AT_ONCE 256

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

/* An orphan that has been asked to end. Its id stays its own until it is reaped. */
struct notice {
    pid_t pid;
    uint64_t deadline;
};

/* Gives its deadline, having asked it to end unless that has been done. */
static uint64_t give_notice(pid_t pid, const struct notice *given, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (given[i].pid == pid)
            return given[i].deadline;
    }
    kill(pid, SIGTERM);
    kill(pid, SIGCONT);
    return vb_now() + GRACE;
}

void vb_orphans_end(void)
{
    struct notice given[ENDED_AT_ONCE];
    size_t given_count = 0;

    for (bool has_any = true; has_any; vb_sleep(has_any ? LOOK_AGAIN : 0)) {
        pid_t pids[ENDED_AT_ONCE];
        struct notice left[ENDED_AT_ONCE];
        size_t count = vb_orphans_list(pids, ENDED_AT_ONCE);
        size_t left_count = 0;

        has_any = false;
        for (size_t i = 0; i < count; i++) {
            uint64_t deadline = give_notice(pids[i], given, given_count);

            /* One that has become another user cannot be killed, and must not be waited for. */
            has_any |= kill(pids[i], vb_now() < deadline ? 0 : SIGKILL) == 0;
            if (waitpid(pids[i], NULL, WNOHANG) == 0)
                left[left_count++] = (struct notice){pids[i], deadline};
        }
        memcpy(given, left, left_count * sizeof(*left));
        given_count = left_count;
    }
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
