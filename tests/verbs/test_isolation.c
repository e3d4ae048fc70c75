/* What the device leaves on a host, whom it lets in, and what it costs while idle. */
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "support/support.h"

#define NOBODY 65534

/* Namespaces of the case's own, so that whatever appears in them is the device's doing. */
static void enter_empty_host(const char *const *folders, size_t count)
{
    enter_namespaces(CLONE_NEWNS | CLONE_NEWNET);
    for (size_t i = 0; i < count; i++) {
        if (mount("none", folders[i], "tmpfs", 0, NULL) != 0)
            skip_case("cannot mount on %s: %s", folders[i], strerror(errno));
    }
}

/* Not counting the heading. */
static size_t count_sockets(const char *table)
{
    FILE *file = fopen(table, "re");
    char line[512];
    size_t count = 0;

    check(file);
    while (fgets(line, sizeof(line), file))
        count++;
    fclose(file);
    return count - 1;
}

static void talk_until_killed(struct peer parent)
{
    connect_pair();
    check_transfer(IBV_WR_SEND, 20000);
    on (initiator) {
        check_equal(count_sockets("/proc/self/net/tcp"), 0);
        kill_target();
        meet(parent);
        pause();
    }
}

static void killed_processes_leave_nothing_behind(void)
{
    static const char *const folders[] = {"/dev/shm", "/tmp", "/run"};

    require_verbatim("another device would not be in the new namespace");
    enter_empty_host(folders, COUNT_OF(folders));

    struct peer child = spawn(talk_until_killed);

    meet(child);
    kill_child(child);
    for (size_t i = 0; i < COUNT_OF(folders); i++)
        check_equal(count_entries(folders[i]), 0);
    wait_until(count_sockets("/proc/self/net/unix") == 0);
}

static const struct stranger {
    const char *name;
    bool is_initiator;
} strangers[] = {{"as the initiator", true}, {"as the target", false}};

static void another_user_cannot_connect(void)
{
    const struct stranger *stranger = case_row();
    struct end end = default_end();
    struct peer peer;

    require_verbatim("adapters connect any two users");

    bool in_child = fork_peer(&peer);

    if (in_child)
        become_user(NOBODY);
    end.attr.timeout = 8;
    end_connect(&end, peer);
    if (in_child == stranger->is_initiator) {
        fill_pattern(end.buffer, 8, 1);
        prepare(&end, IBV_WR_RDMA_WRITE, 8);
        complete(&end, IBV_WC_RETRY_EXC_ERR);
        expect_explanation("user", decimal(NOBODY));
    }
    meet(peer);
    if (in_child != stranger->is_initiator)
        check_zeros(end.buffer, 8);
}

static void ordinary_user_needs_no_privilege(void)
{
    require_verbatim("other devices need access to their device nodes");
    if (geteuid() == 0)
        become_user(NOBODY);
    check_equal(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){0, 0}), 0);
    connect_pair();
    for (size_t i = 0; i < COUNT_OF(rc_operations); i++)
        check_transfer(rc_operations[i].opcode, i < BULK_OPERATION_COUNT ? 20000 : 8);
}

/* Whether no other thread ran or woke during a short sleep. */
static bool stays_idle(void)
{
    clock_t start = clock();
    struct rusage before;
    struct rusage after;

    check_equal(getrusage(RUSAGE_SELF, &before), 0);
    usleep(200 * 1000);
    check_equal(getrusage(RUSAGE_SELF, &after), 0);
    return after.ru_nvcsw - before.ru_nvcsw <= 1 && clock() - start < CLOCKS_PER_SEC / 1000;
}

static void idle_connection_uses_no_cpu(void)
{
    connect_pair();
    check_transfer(IBV_WR_SEND, 20000);
    wait_until(stays_idle());
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(killed_processes_leave_nothing_behind),
        CASE_FOR_EACH(another_user_cannot_connect, strangers),
        CASE(ordinary_user_needs_no_privilege),
        CASE(idle_connection_uses_no_cpu),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
