/* For test_daemons: does what its argument says, and exits with 0 if the device still works. */
#include <grp.h>
#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "support/support.h"

#define NOBODY 65534

static void give_up_root(void)
{
    check(setgroups(0, NULL) == 0 && setgid(NOBODY) == 0 && setuid(NOBODY) == 0);
}

static void talk_to_self(void)
{
    struct end one = default_end();
    struct end other = default_end();

    connect_ends(&one, &other);
    perform(&one, IBV_WR_RDMA_WRITE, KIB);
}

/* The child and its parent are then two users, whom only the key lets meet. */
static void talk_across_users(bool has_qp_first)
{
    struct end end = default_end();
    struct peer peer;
    bool in_child = fork_peer(&peer);

    if (has_qp_first)
        end_open(&end);
    if (in_child)
        give_up_root();
    end_connect(&end, peer);
    perform(&end, IBV_WR_RDMA_WRITE, KIB);
    meet(peer);
}

static void reopen(void)
{
    for (int i = 0; i < 3; i++) {
        size_t descriptors = count_descriptors();

        talk_to_self();
        dispose_since(0);
        check_equal(count_descriptors(), descriptors);
    }
}

static void exit_at_once(int signal)
{
    exit(0); /* NOLINT(bugprone-signal-handler) */
}

static void exit_inside_malloc(void)
{
    talk_to_self();
    signal(SIGALRM, exit_at_once);
    ualarm(5000, 0);
    /* Nearly all of it is under the allocator's lock. */
    for (;;)
        malloc_trim(0);
}

int main(int argc, char **argv)
{
    const char *habit = argc > 1 ? argv[1] : "";

    if (strcmp(habit, "setuid-first") == 0) {
        talk_across_users(false);
    } else if (strcmp(habit, "setuid-later") == 0) {
        talk_across_users(true);
    } else if (strcmp(habit, "chroot") == 0) {
        open_device();
        check_equal(chroot(argv[2]), 0);
        give_up_root();
        talk_to_self();
    } else if (strcmp(habit, "reopen") == 0) {
        reopen();
    } else if (strcmp(habit, "exit-inside-malloc") == 0) {
        exit_inside_malloc();
    } else {
        talk_to_self();
    }
    finish_process();
}
