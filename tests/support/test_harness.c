/* A harness that lost a failure would make every other test worthless. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/support.h"

static void fail_a_check(struct peer parent)
{
    check_equal(getpid(), parent.pid);
}

static void skip(struct peer parent)
{
    skip_case("it was asked to");
}

static void die(struct peer parent)
{
    raise(SIGKILL);
}

static int refuse(void *object)
{
    return EBUSY;
}

static void fail_to_destroy(struct peer parent)
{
    keep(&errno, refuse);
}

static void miss_a_byte(struct peer parent)
{
    uint8_t bytes[100];

    fill_pattern(bytes, sizeof(bytes), 1);
    bytes[50] = 0;
    check_pattern(bytes, sizeof(bytes), 1);
}

static void succeed(struct peer parent)
{
}

static const struct outcome {
    const char *name;
    void (*role)(struct peer parent);
    int status;
} outcomes[] = {
    {"success", succeed, EXIT_SUCCESS},
    {"a failed check", fail_a_check, EXIT_FAILURE},
    {"a wrong byte", miss_a_byte, EXIT_FAILURE},
    {"a failed destroy", fail_to_destroy, EXIT_FAILURE},
    {"a signal", die, EXIT_FAILURE},
    {"a skip", skip, SKIP_STATUS},
};

static void parent_ends_as_its_child_did(void)
{
    const struct outcome *outcome = case_row();
    pid_t pid = fork_dependent();
    int status;

    if (pid == 0) {
        spawn(outcome->role);
        finish_process();
    }
    check_equal(waitpid(pid, &status, 0), pid);
    check(WIFEXITED(status));
    check_equal(WEXITSTATUS(status), outcome->status);
}

static void blocks_take_turns(void)
{
    pid_t target_pid = 0;

    start_pair();
    on (target) {
        target_pid = getpid();
        fputs("verbatim: from the target.\n", stderr);
    }
    share(target, &target_pid, sizeof(target_pid));
    on (initiator) {
        check_equal(count_explanations("target"), 1);
        check_equal(target_pid == getpid(), case_is_in_one_process());
    }
}

static void facts_must_share_a_line(void)
{
    fputs("verbatim: rkey 0x3c01 covers 4096 bytes.\nverbatim: no receive.\nrkey\n", stderr);
    check_equal(count_explanations(""), 2);
    check_equal(count_explanations("RKEY", hex(0x3c01), decimal(4096)), 1);
    check_equal(count_explanations("covers|receive"), 2);
    check_equal(count_explanations("rkey", "receive"), 0);
    check_equal(count_explanations(decimal(409)), 0);
    check_equal(count_explanations(decimal(96)), 0);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(parent_ends_as_its_child_did, outcomes),
        PAIR_CASE(blocks_take_turns),
        CASE(facts_must_share_a_line),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
