#include "support/hosts.h"

#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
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
