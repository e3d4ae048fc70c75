#include "support/hosts.h"

#include <fcntl.h>
#include <sched.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/across.h"

bool is_between_hosts(void)
{
    return getenv("TEST_OTHER_HOST") != NULL;
}

void require_one_host(const char *what)
{
    if (is_between_hosts())
        skip_case("between hosts, %s", what);
}

bool is_by_roce(void)
{
    return getenv("VERBATIM_PEERS") || is_across_devices();
}

void require_frames(const char *what)
{
    if (is_by_roce())
        skip_case("by RoCE, %s", what);
}

void move_to_other_host(void)
{
    const char *path = getenv("TEST_OTHER_HOST");

    if (!path)
        return;

    int fd = open(path, O_RDONLY | O_CLOEXEC);

    check_equal(setns(fd, CLONE_NEWNET), 0);
    close(fd);
}

void run_on_host(bool on_other_host, const char *format, ...)
{
    char script[1024];
    char namespace[64];
    char path[4096];
    char *entering[] = {"nsenter", namespace, "sh", "-ec", script, NULL};
    char **command = on_other_host ? entering : entering + 2;
    va_list arguments;
    int status;
    pid_t pid;

    va_start(arguments, format);
    vsnprintf(script, sizeof(script), format, arguments);
    va_end(arguments);
    snprintf(namespace, sizeof(namespace), "--net=%s", getenv("TEST_OTHER_HOST"));
    snprintf(path, sizeof(path), "PATH=%s", getenv("PATH"));
    check_equal(posix_spawnp(&pid, command[0], NULL, NULL, command, (char *[]){path, NULL}), 0);
    check_equal(waitpid(pid, &status, 0), pid);
    if (status)
        fail_case("this failed: %s", script);
}

void write_setting(const char *path, const char *text)
{
    FILE *file = fopen(path, "we");

    if (!file || fputs(text, file) < 0 || fclose(file) != 0)
        skip_case("cannot write %s", path);
}

void enter_namespaces(int kinds)
{
    char users[32];
    char groups[32];

    snprintf(users, sizeof(users), "0 %u 1", geteuid());
    snprintf(groups, sizeof(groups), "0 %u 1", getegid());
    if (unshare(CLONE_NEWUSER | kinds) != 0)
        skip_case("cannot make namespaces: %s", strerror(errno));
    write_setting("/proc/self/setgroups", "deny");
    write_setting("/proc/self/uid_map", users);
    write_setting("/proc/self/gid_map", groups);
}
