/* However a program ends, it does end. */
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cm/fixture.h"
#include "guest/fixture.h"

#define ROUNDS 25
#define HANDLER_STATUS 42

static void exit_at_once(int signal)
{
    exit(0); /* NOLINT(bugprone-signal-handler) */
}

static void *write_for_ever(void *argument)
{
    struct end *end = argument;

    for (;;) {
        for (int i = 0; i < 16; i++)
            post_send(end, IBV_WR_RDMA_WRITE, end->size);
        /* They fail once the process has said goodbye. */
        for (int i = 0; i < 16; i++)
            next_completion(end->cq);
    }
    return NULL;
}

static void write_until_signalled(struct peer parent)
{
    static struct end ends[2];

    for (size_t i = 0; i < COUNT_OF(ends); i++) {
        ends[i] = default_end();
        end_connect(&ends[i], parent);
    }
    signal(SIGTERM, exit_at_once);
    start_thread(write_for_ever, &ends[1]);
    meet(parent);
    write_for_ever(&ends[0]);
}

static void exit_returns_from_a_signal_handler(void)
{
    if (is_sanitized())
        skip_case("the sanitizer's own exit takes locks");
    for (unsigned round = 0; round < ROUNDS; round++) {
        struct peer child = spawn(write_until_signalled);
        size_t mark = kept_so_far();

        for (int i = 0; i < 2; i++) {
            struct end end = default_end();

            end_connect(&end, child);
        }
        meet(child);
        usleep(2000 + 97 * round);
        check_equal(kill(child.pid, SIGTERM), 0);
        case_set_deadline(10);
        join_child(child);
        dispose_since(mark);
    }
}

static struct end one;
static struct end other;

static void connect_to_self(void)
{
    one = other = default_end();
    connect_ends(&one, &other);
}

static void use_device_and_exit(void)
{
    post_receive(&other, 0, KIB);
    perform(&one, IBV_WR_SEND, KIB);
    expect_completion(other.cq, IBV_WC_SUCCESS);
    dispose_since(0);
    _exit(HANDLER_STATUS);
}

static void close_first(void)
{
    connect_to_self();
    dispose_since(0);
}

static void listen_for_connections(void)
{
    listen_on(create_event_channel(), RDMA_PS_TCP, LOOPBACK);
}

static void use_device_at_exit(void)
{
    connect_to_self();
    check_equal(atexit(use_device_and_exit), 0);
}

static void *work_on(void *unused)
{
    usleep(50000);
    connect_to_self();
    usleep(300000);
    check_equal(atexit(use_device_and_exit), 0);
    return NULL;
}

static void leave_it_to_a_thread(void)
{
    pthread_detach(start_thread(work_on, NULL));
}

static const struct ending {
    const char *name;
    void (*prepare)(void);
    int status;
} endings[] = {
    {"after the last close", close_first},
    {"with the device open", connect_to_self},
    {"with a listener", listen_for_connections},
    {"with an exit handler that uses the device", use_device_at_exit, HANDLER_STATUS},
    {"only after the last thread", leave_it_to_a_thread, HANDLER_STATUS},
};

static void *fork_and_end_main(void *argument)
{
    const struct ending *ending = argument;
    pid_t child = fork_dependent();

    if (child == 0) {
        ending->prepare();
        pthread_exit(NULL);
    }
    check_equal(await_exit(child), ending->status);
    return NULL;
}

static void process_ends_after_pthread_exit_in_main(void)
{
    if (is_sanitized())
        skip_case("the sanitizer takes what the main thread had for leaked");
    fork_and_end_main((void *)case_row());
}

static void so_does_the_child_of_another_thread(void)
{
    if (is_sanitized())
        skip_case("the sanitizer takes what the main thread had for leaked");
    join_thread(start_thread(fork_and_end_main, (void *)case_row()));
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(exit_returns_from_a_signal_handler),
        CASE_FOR_EACH(process_ends_after_pthread_exit_in_main, endings),
        CASE_FOR_EACH(so_does_the_child_of_another_thread, endings),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
