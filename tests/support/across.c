#include "support/across.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "support/case.h"
#include "support/explanation.h"

static bool has_forked;

bool is_across_devices(void)
{
    return getenv("TEST_PEER_COMMAND") != NULL;
}

const char *resumed_case(void)
{
    return getenv("TEST_RESUMED_CASE");
}

bool resume_as_child(struct peer *parent)
{
    if (has_forked && is_across_devices())
        skip_case("across devices, a case can have only one child");
    has_forked = true;
    *parent = (struct peer){getppid(), (int)number_from_environment("TEST_PARENT_SOCKET", 0)};
    return resumed_case();
}

void restart_as_child(struct peer parent)
{
    setenv("TEST_RESUMED_CASE", case_name(), true);
    setenv("TEST_PARENT_SOCKET", decimal((uint64_t)parent.socket), true);
    check_equal(fcntl(parent.socket, F_SETFD, 0), 0);
    execl("/bin/sh", "sh", "-c", "exec $TEST_PEER_COMMAND \"$0\"", program_invocation_name, NULL);
    fail_case("the child could not be started anew");
}

void require_both_devices(void)
{
    if (!has_forked && is_across_devices())
        skip_case("it has only one process");
}
