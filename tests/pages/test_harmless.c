/* What a correct program computes is the same while its memory is registered, and afterwards. */
#include <dlfcn.h>
#include <fcntl.h>
#include <malloc.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include "pages/circumstances.h"
#include "pages/direct_io.h"
#include "pages/observe.h"
#include "support/support.h"

#define LENGTH (256 * KIB)

static struct ibv_pd *pd;

static void open_in(const struct circumstance *circumstance)
{
    enter_circumstance(circumstance);
    end_open(target); /* with a QP, so that the device's thread is there too */
    pd = target->pd;
}

static struct ibv_mr *enroll(void *address, size_t length)
{
    return register_memory(pd, address, length, FULL_ACCESS);
}

static void require_mapped_route(void)
{
    require_verbatim("an adapter does not adopt pages");
    if (!is_route_auto())
        skip_case("VERBATIM_ROUTE turns adoption off");
}

static void calloc_gives_zeros_where_a_region_was_freed(void)
{
    size_t length = 16 * MIB;

    open_in(case_row());
    for (int keeps_region = 0; keeps_region < 2; keeps_region++) {
        uint8_t *block = memset(malloc(length), 0x5a, length);

        set_thread_running(false);

        struct ibv_mr *mr = enroll(block, length);

        set_thread_running(true);
        free(block);
        if (!keeps_region)
            dispose(mr);
        block = calloc(1, length);
        check_zeros(block, length);
        free(block);
    }
}

/* A context of AIO keeps them adopted, and a running thread makes them a leftover. */
static void pages_that_cannot_go_back_still_behave(void)
{
    uint8_t *pages = map_pattern(4 * LENGTH, 1);
    aio_context_t context = 0;

    open_in(case_row());
    set_thread_running(false);

    struct ibv_mr *mr = enroll(pages, 4 * LENGTH);

    set_thread_running(true);
    if (!((const struct circumstance *)case_row())->has_running_thread)
        syscall(SYS_io_setup, 1, &context);
    dispose(mr);
    check_equal(madvise(pages, LENGTH, MADV_DONTNEED), 0);
    check_zeros(pages, LENGTH);
    check_equal(madvise(pages + LENGTH, LENGTH, MADV_FREE), 0);
    pages = mremap(pages, 4 * LENGTH, 16 * LENGTH, MREMAP_MAYMOVE);
    check(pages != MAP_FAILED);
    check_pattern_from(pages + 2 * LENGTH, 2 * LENGTH, 1, 2 * LENGTH);
    check_zeros(pages + 4 * LENGTH, 12 * LENGTH);
}

static int require_direct_file(size_t length)
{
    int file = open_direct_file(length, 2);

    if (file < 0)
        skip_case("the disk has no direct I/O");
    return file;
}

static void an_asynchronous_read_is_not_lost(void)
{
    size_t length = 8 * MIB;
    uint8_t *pages = map_untouched(length);
    int file = require_direct_file(length);

    open_in(case_row());
    for (int round = 0; round < 6; round++) {
        memset(pages, 0, length);

        struct ibv_mr *mr = round % 2 ? enroll(pages, length) : NULL;
        aio_context_t context = begin_direct_read(file, pages, length);

        if (mr)
            dispose(mr);
        mr = round % 2 ? NULL : enroll(pages, length);
        finish_direct_read(context, length);
        check_pattern(pages, length, 2);
        if (mr)
            dispose(mr);
    }
}

static struct {
    uint8_t *pages;
    int file;
    int ends[2];
    atomic_bool is_done;
    atomic_int count;
} other;

/* Half of the reads are through a descriptor that is direct only meanwhile. */
static void *read_directly(void *unused)
{
    for (int round = 0; !other.is_done; round++) {
        check_equal(fcntl(other.file, F_SETFL, O_DIRECT), 0);
        memset(other.pages, 0, LENGTH);
        check_equal(pread(other.file, other.pages, LENGTH, 0), LENGTH);
        check_equal(fcntl(other.file, F_SETFL, 0), 0);
        check_pattern(other.pages, LENGTH, 2);
        other.count++;
        usleep(round % 2 * 300);
    }
    return NULL;
}

static void register_beside(void *(*role)(void *), int least_count)
{
    pthread_t thread = start_thread(role, NULL);

    for (int round = 0; round < 100 || other.count < least_count; round++)
        dispose(enroll(other.pages, LENGTH));
    other.is_done = true;
    join_thread(thread);
}

static void another_threads_direct_read_is_not_lost(void)
{
    other.pages = map_untouched(LENGTH);
    other.file = require_direct_file(LENGTH);
    open_in(case_row());
    register_beside(read_directly, 100);
}

static void pass_through_a_pipe(void)
{
    uint64_t word = (uint64_t)++other.count;
    uint64_t *place = (uint64_t *)(other.pages + word * PAGE % LENGTH);

    check_equal(write(other.ends[1], &word, sizeof(word)), sizeof(word));
    check_equal(syscall(SYS_read, other.ends[0], place, sizeof(word)), sizeof(word));
    check_equal(*place, word);
}

static void *call_between_naps(void *unused)
{
    while (!other.is_done) {
        pass_through_a_pipe();
        if (other.count % 3 == 0)
            syscall(SYS_nanosleep, &(struct timespec){0, 400000}, NULL);
        else
            poll(NULL, 0, other.count % 2);
    }
    return NULL;
}

static void a_thread_that_wakes_gets_no_efault(void)
{
    other.pages = map_untouched(LENGTH);
    check_equal(pipe(other.ends), 0);
    open_in(case_row());
    register_beside(call_between_naps, 200);
}

static void handle_alarm(int number)
{
    int saved_errno = errno;

    pass_through_a_pipe();
    errno = saved_errno;
}

static void *take_alarms(void *unused)
{
    sigset_t alarm;

    sigemptyset(&alarm);
    sigaddset(&alarm, SIGUSR1);
    pthread_sigmask(SIG_UNBLOCK, &alarm, NULL);
    while (!other.is_done)
        pause();
    return NULL;
}

static void nor_does_a_handler_on_a_sleeping_thread(void)
{
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1};
    struct sigaction action = {.sa_handler = handle_alarm};
    timer_t timer;

    other.pages = map_untouched(LENGTH);
    check_equal(pipe(other.ends), 0);
    sigaddset(&action.sa_mask, SIGUSR1);
    check_equal(sigprocmask(SIG_BLOCK, &action.sa_mask, NULL), 0);
    check_equal(sigaction(SIGUSR1, &action, NULL), 0);
    open_in(&circumstances[2]);
    check_equal(timer_create(CLOCK_MONOTONIC, &event, &timer), 0);
    check_equal(timer_settime(timer, 0, &(struct itimerspec){{0, 700000}, {0, 700000}}, NULL), 0);
    register_beside(take_alarms, 300);
    check_equal(timer_delete(timer), 0);
    check_equal(sigaction(SIGUSR1, NULL, &action), 0);
    check(action.sa_handler == handle_alarm);
}

static void read_the_parents_pages(struct peer parent)
{
    static uint8_t copy[LENGTH];
    struct iovec here = {copy, LENGTH};
    struct iovec there = {other.pages, LENGTH};

    end_open(initiator);
    hear_number(parent);
    while (!has_spoken(parent)) {
        ssize_t length = process_vm_readv(parent.pid, &here, 1, &there, 1, 0);

        if (length < 0 && errno != EFAULT)
            skip_case("processes may not read each other here");
        check_equal(length, LENGTH);
        check_pattern(copy, LENGTH, 4);
    }
    hear_number(parent);
}

static const struct kernel {
    const char *name;
    bool has_userfaultfd;
} kernels[] = {{"userfaultfd", true}, {"no userfaultfd", false}};

/* As the ranks of a host do, during a broadcast that also goes to other hosts. */
static void another_process_may_read_pages_while_they_move(void)
{
    other.pages = map_pattern(LENGTH, 4);
    become_ordinary();
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);

    struct peer reader = spawn(read_the_parents_pages);

    if (!((const struct kernel *)case_row())->has_userfaultfd)
        block_call(SYS_userfaultfd, EPERM);
    open_in(&circumstances[0]);
    tell_number(reader, 1);
    for (int round = 0; round < 200; round++)
        dispose(enroll(other.pages, LENGTH));
    tell_number(reader, 1);
}

static int scribble(void *pages)
{
    bool is_right = ((uint8_t *)pages)[LENGTH / 2] == pattern_byte(3, LENGTH / 2);

    memset(pages, 0, LENGTH);
    _exit(!is_right);
}

static void expect_success_of(pid_t child)
{
    int status;

    check_equal(waitpid(child, &status, 0), child);
    check_equal(status, 0);
}

static void a_fork_without_handlers_shares_nothing(void)
{
    uint8_t *pages = map_pattern(LENGTH, 3);
    pid_t child;

    open_in(&circumstances[0]);
    enroll(pages, LENGTH);
    if ((child = (pid_t)syscall(SYS_clone, SIGCHLD, 0L, 0L, 0L, 0L)) == 0)
        scribble(pages);
    expect_success_of(child);
    if ((child = (pid_t)syscall(SYS_clone3, (uint64_t[8]){[4] = SIGCHLD}, 64L)) == 0)
        scribble(pages);
    if (child > 0) /* containers refuse it */
        expect_success_of(child);
    expect_success_of(clone(scribble, map_untouched(MIB) + MIB, SIGCHLD, pages));
#if __GLIBC_PREREQ(2, 34)
    if ((child = _Fork()) == 0)
        scribble(pages);
    expect_success_of(child);
#endif
    check_pattern(pages, LENGTH, 3);
}

static void a_child_needs_no_proc(void)
{
    uint8_t *pages = map_pattern(2 * LENGTH, 3);
    pid_t child;

    if (is_sanitized())
        skip_case("the sanitizer needs /proc");
    open_in(&circumstances[0]);
    enroll(pages, 2 * LENGTH);
    check_equal(madvise(pages + LENGTH, PAGE, MADV_DONTFORK), 0);
    block_call(SYS_openat, ENOENT); /* as chroot(2) would */
    if ((child = fork()) == 0) {
        memset(pages + LENGTH + PAGE, 0, PAGE);
        scribble(pages);
    }
    expect_success_of(child);
    check_pattern(pages, 2 * LENGTH, 3);
}

static void stay_stopped(int number)
{
    other.count++;
    while (other.count % 2)
        sched_yield();
}

static void *protect_until_done(void *page)
{
    while (!other.is_done)
        mprotect(page, PAGE, READ_WRITE);
    return NULL;
}

/* As a garbage collector does. */
static void a_stopped_thread_holds_up_no_other_mapping(void)
{
    uint8_t *page = map_untouched(PAGE);

    open_in(&circumstances[0]);
    enroll(map_untouched(LENGTH), LENGTH);
    check_equal(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = stay_stopped}, NULL), 0);

    pthread_t thread = start_thread(protect_until_done, page);

    for (int round = 0; round < 300; round++) {
        usleep(50);
        check_equal(pthread_kill(thread, SIGUSR1), 0);
        wait_until(other.count % 2);
        check_equal(madvise(page, PAGE, MADV_DONTNEED), 0);
        other.count++;
    }
    other.is_done = true;
    join_thread(thread);
}

static void a_child_finds_wiped_pages_zeroed(void)
{
    uint8_t *pages = map_pattern(LENGTH, 3);
    pid_t child;

    open_in(&circumstances[0]);
    enroll(pages, LENGTH);
    check_equal(madvise(pages, LENGTH, MADV_WIPEONFORK), 0);
    if ((child = fork()) == 0)
        _exit(pages[PAGE]);
    expect_success_of(child);
    check_pattern(pages, LENGTH, 3);
}

static void churn_heap(uint64_t *state, void **blocks, size_t count)
{
    void **block = &blocks[random_below(state, count)];

    free(*block);
    *block = malloc(1200 + random_below(state, 3000));
}

static void *churned[64];

static void *churn_until_done(void *unused)
{
    uint64_t state = 1;

    while (!other.is_done)
        churn_heap(&state, churned, COUNT_OF(churned));
    return NULL;
}

/* A registration cache keeps regions on memory that malloc has since cut up for others. */
static void a_child_finds_mallocs_heap_whole(void)
{
    size_t length = 120 * KIB;
    uint64_t state = 2;

    if (is_sanitized())
        skip_case("the allocator is the sanitizer's");
    mallopt(M_ARENA_MAX, 1);
    open_in(case_row());
    for (int i = 0; i < 4; i++)
        enroll(churned[i] = malloc(length), length);

    pthread_t thread = start_thread(churn_until_done, NULL);

    for (int round = 0; round < 30; round++) {
        pid_t child = fork();

        if (child == 0) {
            void *blocks[64] = {0};

            for (int i = 0; i < 2000; i++)
                churn_heap(&state, blocks, COUNT_OF(blocks));
            _exit(0);
        }
        expect_success_of(child);
    }
    other.is_done = true;
    join_thread(thread);
}

static void a_region_on_the_heap_is_shared_again_after_a_fork(void)
{
    uint8_t *block = allocate_pages(16 * PAGE);
    pid_t child;

    require_mapped_route();
    open_in(&circumstances[0]);
    enroll(block, 16 * PAGE);
    if ((child = fork()) == 0)
        _exit(0);
    expect_success_of(child);
    check(is_shared(block));
}

static void *fork_here(void *unused)
{
    volatile int local = 1;
    pid_t child = fork();

    if (child == 0) {
        local = 2;
        _exit(0);
    }
    expect_success_of(child);
    check_equal(local, 1);
    other.is_done = true;
    return NULL;
}

static void a_child_may_have_a_registered_stack(void)
{
    uint8_t *stack = map_untouched(MIB);
    pthread_attr_t attributes;
    pthread_t thread;

    open_in(&circumstances[0]);
    enroll(stack, MIB);
    check_equal(pthread_attr_init(&attributes), 0);
    check_equal(pthread_attr_setstack(&attributes, stack, MIB), 0);
    check_equal(pthread_create(&thread, &attributes, fork_here, NULL), 0);
    /* To join it at once would be to wait on a shared futex in the range. */
    wait_until(other.is_done);
    join_thread(thread);
    check_equal(pthread_attr_destroy(&attributes), 0);
}

static void leftovers_go_with_their_mappings(void)
{
    size_t length = 4 * MIB;

    require_mapped_route();
    open_in(&circumstances[3]);

    size_t before = shared_memory_in_use();

    for (int round = 0; round < 4; round++) {
        uint8_t *pages = map_untouched(length);

        set_thread_running(false);

        struct ibv_mr *mr = enroll(pages, length);

        set_thread_running(true);
        usleep(5000);
        dispose(mr);
        memset(pages, 1, length);
        check_equal(round % 2 ? munmap(pages, length) : madvise(pages, length, MADV_DONTNEED), 0);
        check(shared_memory_in_use() < before + length / 4);
    }
}

static void orphans_go_with_their_regions(void)
{
    size_t mappings = 0;
    size_t address_space = 0;

    if (is_sanitized())
        skip_case("the sanitizer maps memory of its own");
    open_in(case_row());
    for (int round = 0; round < 40; round++) {
        uint8_t *pages = map_pattern(LENGTH, 1);
        struct ibv_mr *mr = enroll(pages + 1, LENGTH - 2);

        check_equal(madvise(pages + PAGE, 3 * PAGE, MADV_DONTNEED), 0);
        check_equal(munmap(pages - PAGE, LENGTH + 2 * PAGE), 0);
        dispose(mr);
        if (round == 9) {
            mappings = all_mappings();
            address_space = status_number("VmSize:");
        }
    }
    check_equal(all_mappings(), mappings);
    check_equal(status_number("VmSize:"), address_space);
}

static void pages_that_go_one_by_one_need_few_mappings(void)
{
    size_t length = 1024 * PAGE;
    uint8_t *pages = map_pattern(length, 1);

    open_in(case_row());
    enroll(pages, length);

    size_t mappings = all_mappings();

    for (size_t at = 0; at < length; at += PAGE)
        check_equal(madvise(pages + at, PAGE, MADV_DONTNEED), 0);
    check_zeros(pages, length);
    check(all_mappings() < mappings + 64);
}

static const struct order {
    const char *name;
    bool locks_first;
} orders[] = {{"before the device is opened", true}, {"afterwards", false}};

static void mlockall_leaves_the_devices_memory_out(void)
{
    const struct order *order = case_row();
    uint8_t *pages = map_untouched(LENGTH);
    size_t limit = 8 * MIB; /* the usual one */

    if (is_sanitized() || setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){limit, limit}) != 0 ||
        status_number("VmSize:") * KIB > limit - 2 * MIB)
        skip_case("the program itself does not fit the limit on locked memory");
    start_pair();
    become_ordinary();
    if (order->locks_first)
        check_equal(mlockall(MCL_CURRENT | MCL_FUTURE), 0);
    connect_pair();
    on (initiator)
        perform(initiator, IBV_WR_RDMA_WRITE, 8);
    if (!order->locks_first)
        check_equal(mlockall(MCL_CURRENT | MCL_FUTURE), 0);
    check_equal(resident_pages(pages, LENGTH), LENGTH / PAGE);
    check(has_flag(pages, "lo") && has_flag(map_untouched(PAGE), "lo"));
    check(status_number("VmRSS:") * KIB < limit);
}

static void a_gpus_pointer_is_refused_as_such(void)
{
    void *reserved = map_pages(LENGTH, PROT_NONE);

    require_verbatim("an adapter explains nothing");
    pd = create_pd(open_device());
    check_refused(ibv_reg_mr(pd, reserved, LENGTH, FULL_ACCESS), EFAULT);
    check_equal(count_explanations("GPU"), 0);
    check(dlopen(MOCK_GPU_RUNTIME, RTLD_NOW));
    check_refused(ibv_reg_mr(pd, reserved, LENGTH, FULL_ACCESS), EFAULT);
    expect_explanation("device pointer of a GPU", "libcuda.so");
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(calloc_gives_zeros_where_a_region_was_freed, circumstances),
        CASE_FOR_EACH(pages_that_cannot_go_back_still_behave, circumstances),
        CASE_FOR_EACH(an_asynchronous_read_is_not_lost, circumstances),
        CASE_FOR_EACH(another_threads_direct_read_is_not_lost, circumstances),
        CASE_FOR_EACH(a_thread_that_wakes_gets_no_efault, circumstances),
        CASE(nor_does_a_handler_on_a_sleeping_thread),
        CASE_FOR_EACH(another_process_may_read_pages_while_they_move, kernels),
        CASE(a_fork_without_handlers_shares_nothing),
        CASE(a_child_needs_no_proc),
        CASE(a_stopped_thread_holds_up_no_other_mapping),
        CASE(a_child_finds_wiped_pages_zeroed),
        CASE_FOR_EACH(a_child_finds_mallocs_heap_whole, circumstances),
        CASE(a_region_on_the_heap_is_shared_again_after_a_fork),
        CASE(a_child_may_have_a_registered_stack),
        CASE(leftovers_go_with_their_mappings),
        CASE_FOR_EACH(orphans_go_with_their_regions, circumstances),
        CASE_FOR_EACH(pages_that_go_one_by_one_need_few_mappings, circumstances),
        CASE_FOR_EACH(mlockall_leaves_the_devices_memory_out, orders),
        CASE(a_gpus_pointer_is_refused_as_such),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
