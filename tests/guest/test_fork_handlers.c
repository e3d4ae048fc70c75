/* The core's fork handlers where they are not the innermost, as when only the provider is loaded.
 */
#include <semaphore.h>
#include <sys/eventfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "link/link.h"
#include "support/case.h"
#include "support/process.h"

static pthread_mutex_t library_mutex = PTHREAD_MUTEX_INITIALIZER;
static sem_t is_locked;
static sem_t is_forking;

static void lock_library(void)
{
    sem_post(&is_forking);
    pthread_mutex_lock(&library_mutex);
}

static void unlock_library(void)
{
    pthread_mutex_unlock(&library_mutex);
}

__attribute__((constructor(101))) static void register_first(void)
{
    sem_init(&is_forking, 0, 0);
    pthread_atfork(lock_library, unlock_library, unlock_library);
}

static void fork_and_wait(void (*in_child)(void))
{
    pid_t child = fork();
    int status;

    if (child == 0) {
        in_child();
        _exit(0);
    }
    check_equal(waitpid(child, &status, 0), child);
    check_equal(status, 0);
}

static void use_core(void)
{
    vb_progress_lock();
    vb_fd_close(vb_fd_make(eventfd(0, 0)));
    vb_progress_unlock();
}

static void *use_core_under_the_mutex(void *unused)
{
    pthread_mutex_lock(&library_mutex);
    sem_post(&is_locked);
    sem_wait(&is_forking);
    use_core();
    unlock_library();
    return NULL;
}

static void older_handler_may_wait_for_a_thread_in_the_core(void)
{
    sem_init(&is_locked, 0, 0);
    sem_init(&is_forking, 0, 0);

    pthread_t thread = start_thread(use_core_under_the_mutex, NULL);

    case_set_deadline(10);
    sem_wait(&is_locked);
    fork_and_wait(use_core);
    join_thread(thread);
}

static void *hold_lock_across_fork(void *unused)
{
    vb_progress_lock();
    sem_post(&is_locked);
    sem_wait(&is_forking);
    sem_wait(&is_forking);
    vb_progress_unlock();
    return NULL;
}

static void child_is_free_of_a_lock_that_was_held(void)
{
    sem_init(&is_locked, 0, 0);
    sem_init(&is_forking, 0, 0);

    pthread_t thread = start_thread(hold_lock_across_fork, NULL);

    case_set_deadline(10);
    sem_wait(&is_locked);
    fork_and_wait(use_core);
    sem_post(&is_forking);
    join_thread(thread);
}

static unsigned waits;

static void *use_core_in_thread(void *unused)
{
    use_core();
    return NULL;
}

static void wait_for_another_thread(void)
{
    join_thread(start_thread(use_core_in_thread, NULL));
    waits++;
}

static void do_nothing(void)
{
}

static void core_is_served_while_pages_are_copied(void)
{
    static const struct vb_fork_hooks hooks = {wait_for_another_thread, wait_for_another_thread,
                                               do_nothing};

    vb_fork_set_hooks(VB_FORK_PAGES, &hooks);
    case_set_deadline(10);
    fork_and_wait(do_nothing);
    check_equal(waits, 2);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(older_handler_may_wait_for_a_thread_in_the_core),
        CASE(child_is_free_of_a_lock_that_was_held),
        CASE(core_is_served_while_pages_are_copied),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
