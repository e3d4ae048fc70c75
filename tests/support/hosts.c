#include "support/hosts.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

bool is_between_hosts(void)
{
    return getenv("TEST_OTHER_HOST") != NULL;
}

void require_one_host(const char *what)
{
    if (is_between_hosts())
        skip_case("between hosts, %s", what);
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
