#include "pages/circumstances.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "pages/observe.h"

const struct circumstance circumstances[] = {
    {"as started", false, false, false},    {"as started, a thread", false, false, true},
    {"ordinary user", true, false, false},  {"ordinary user, a thread", true, false, true},
    {"in a container", false, true, false}, {"in a container, a thread", false, true, true},
};

static atomic_bool is_running = true;

static void *run_or_sleep(void *unused)
{
    for (;;) {
        if (is_running)
            sched_yield();
        else
            usleep(2000);
    }
    return NULL;
}

void set_thread_running(bool running)
{
    is_running = running;
}

void enter_circumstance(const struct circumstance *circumstance)
{
    static const long filtered[] = {SYS_userfaultfd, SYS_process_vm_readv, SYS_process_vm_writev,
                                    SYS_io_uring_setup};
    pthread_t thread;

    if (circumstance->is_ordinary)
        become_ordinary();
    for (size_t i = 0; circumstance->is_filtered && i < COUNT_OF(filtered); i++)
        block_call(filtered[i], EPERM);
    if (circumstance->has_running_thread) {
        check_equal(pthread_create(&thread, NULL, run_or_sleep, NULL), 0);
        check_equal(pthread_detach(thread), 0);
    }
}
