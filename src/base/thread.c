#include "base/thread.h"

#include <fcntl.h>
#include <link.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/system.h"
#include "base/timer.h"

/* Under mlockall all of a stack is resident, and counts against the limit. */
#define STACK_SIZE (512 * VB_KIB)
#define FIRST_CENSUS VB_MILLISECOND
#define CENSUS_INTERVAL (250 * VB_MILLISECOND)

/* What the process had when it was loaded, as from taskset or mpirun. */
static cpu_set_t first_cores;
/* Each thread's copy comes out of its stack. */
static size_t thread_local_size;

static void take_census(struct vb_timer *timer);

/*
 * After pthread_exit() in main, libc exits when the last thread ends, which ours never do. Nothing
 * tells of another thread's end, so from then on the threads are counted now and then.
 */
static struct census {
    struct vb_timer timer;
    uint64_t interval;
    _Atomic uint32_t own_threads; /* never more than there are */
    atomic_bool main_will_tell;
    sigset_t main_signal_mask;
} census = {.timer.expire = take_census};

static pthread_key_t at_main_exit;
static bool has_key;

static void note_main_exit(void *unused)
{
    if (gettid() != getpid())
        return;
    pthread_sigmask(SIG_BLOCK, NULL, &census.main_signal_mask);
    census.main_will_tell = false;
    vb_timer_start(&census.timer, 0);
}

static void ask_main_to_tell(void)
{
    if (has_key && gettid() == getpid() && pthread_setspecific(at_main_exit, &census) == 0)
        census.main_will_tell = true;
}

/* The thread that forked is the main one here. */
static void forget_threads(void)
{
    census = (struct census){.timer.expire = take_census,
                             .main_will_tell = has_key && pthread_getspecific(at_main_exit)};
}

static int add_thread_locals(struct dl_phdr_info *module, size_t size, void *unused)
{
    for (unsigned i = 0; i < module->dlpi_phnum; i++) {
        if (module->dlpi_phdr[i].p_type == PT_TLS)
            thread_local_size += module->dlpi_phdr[i].p_memsz + module->dlpi_phdr[i].p_align;
    }
    return 0;
}

__attribute__((constructor)) static void survey_process(void)
{
    sched_getaffinity(getpid(), sizeof(first_cores), &first_cores);
    dl_iterate_phdr(add_thread_locals, NULL);
    has_key = pthread_key_create(&at_main_exit, note_main_exit) == 0;
    ask_main_to_tell();
    vb_on_fork(forget_threads);
}

/* A main thread that has ended is a zombie, and still counts. */
static bool only_ours_are_left(void)
{
    const unsigned fields_from_state_to_threads = 17;
    char line[512] = "";
    int fd = vb_fd_make(syscall(SYS_openat, AT_FDCWD, "/proc/self/stat", O_RDONLY | O_CLOEXEC));

    syscall(SYS_read, fd, line, sizeof(line) - 1);
    vb_fd_close(fd);

    const char *field = strrchr(line, ')');

    if (!field || strncmp(++field, " Z", 2) != 0)
        return false;
    for (unsigned i = 0; field && i < fields_from_state_to_threads; i++)
        field = strchr(field + 1, ' ');
    return field && strtoul(field, NULL, 10) == census.own_threads + 1;
}

/* In a thread of its own, since exit handlers may use the device, and close it. */
static void *exit_process(void *unused)
{
    pthread_sigmask(SIG_SETMASK, &census.main_signal_mask, NULL);
    exit(EXIT_SUCCESS);
}

static void take_census(struct vb_timer *timer)
{
    pthread_t thread;

    if (census.main_will_tell ||
        (only_ours_are_left() && pthread_create(&thread, NULL, exit_process, NULL) == 0))
        return;
    census.interval = VB_MIN(VB_MAX(2 * census.interval, FIRST_CENSUS), CENSUS_INTERVAL);
    vb_timer_start(timer, census.interval);
}

static bool is_real_time(void)
{
    int policy = sched_getscheduler(0) & ~SCHED_RESET_ON_FORK;

    return policy == SCHED_FIFO || policy == SCHED_RR;
}

static bool move(pthread_t thread, const cpu_set_t *cores)
{
    return pthread_setaffinity_np(thread, sizeof(*cores), cores) == 0;
}

/* A real-time thread that spins leaves nothing of its cores, so any others are better. */
static bool move_aside(pthread_t thread)
{
    cpu_set_t own;
    cpu_set_t others;
    cpu_set_t preferred;

    if (sched_getaffinity(0, sizeof(own), &own) != 0)
        return false;
    memset(&others, 0xff, sizeof(others));
    CPU_XOR(&others, &others, &own);
    CPU_AND(&preferred, &others, &first_cores);
    return move(thread, &preferred) || move(thread, &others);
}

static void place(pthread_t thread)
{
    if (is_real_time())
        pthread_setschedparam(thread, SCHED_OTHER, &(struct sched_param){0});
    if (!is_real_time() || !move_aside(thread))
        move(thread, &first_cores);
}

struct launch {
    void *(*function)(void *argument);
    void *argument;
    sem_t placed;
    sem_t begun;
};

static void await(sem_t *semaphore)
{
    while (sem_wait(semaphore) != 0)
        continue;
}

static void *begin(void *argument)
{
    struct launch *launch = argument;
    void *(*function)(void *argument) = launch->function;

    argument = launch->argument;
    await(&launch->placed);
    sem_post(&launch->begun);
    return function(argument);
}

static int create(pthread_t *thread, struct launch *launch)
{
    pthread_attr_t attributes;
    sigset_t all;
    sigset_t before;

    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE + thread_local_size);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);

    int error = pthread_create(thread, &attributes, begin, launch);

    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return error;
}

int vb_thread_start(pthread_t *thread, void *(*function)(void *argument), void *argument)
{
    struct launch launch = {function, argument};
    int cancelling;

    sem_init(&launch.placed, 0, 0);
    sem_init(&launch.begun, 0, 0);

    int error = create(thread, &launch);

    if (error)
        return error;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancelling);
    place(*thread);
    sem_post(&launch.placed);
    await(&launch.begun);
    pthread_setcancelstate(cancelling, NULL);
    census.own_threads++;
    ask_main_to_tell();
    if (!census.main_will_tell)
        vb_timer_start(&census.timer, FIRST_CENSUS);
    return 0;
}

void vb_thread_retire(void)
{
    census.own_threads--;
}
