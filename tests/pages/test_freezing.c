/* No write is lost while pages move, whoever makes it. */
#include <linux/futex.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>

#include "pages/fixture.h"

#define LENGTH (64 * PAGE)
#define ROUNDS 100

static void a_running_thread_loses_no_write(void)
{
    uint8_t *pages = map_untouched(LENGTH);

    require_userfaultfd(true);

    struct writer *writer = start_writer(pages, LENGTH);

    for (int round = 0; round < ROUNDS; round++)
        vb_pages_release(share_all(pages, LENGTH));
    stop_writer(writer);
    check_equal(mappings_in(pages, LENGTH), 1);
}

struct filler {
    uint8_t *pages;
    size_t length;
    atomic_bool done;
};

static void *touch_each_page_once(void *argument)
{
    struct filler *filler = argument;

    for (size_t i = 0, count = filler->length / PAGE; i < count; i++)
        filler->pages[i * 37 % count * PAGE] = 1;
    filler->done = true;
    return NULL;
}

static void first_touches_are_not_lost(void)
{
    require_userfaultfd(true);
    for (int round = 0; round < 8; round++) {
        struct filler filler = {map_untouched(2048 * PAGE), 2048 * PAGE};
        struct vb_share *share = round % 2 ? share_all(filler.pages, filler.length) : NULL;
        pthread_t thread;

        check_equal(pthread_create(&thread, NULL, touch_each_page_once, &filler), 0);
        wait_until(resident_pages(filler.pages, filler.length) > 64);
        do {
            vb_pages_release(share);
            share = share_all(filler.pages, filler.length);
        } while (!filler.done);
        vb_pages_release(share);
        check_equal(pthread_join(thread, NULL), 0);
        for (size_t at = 0; at < filler.length; at += PAGE)
            check_equal(filler.pages[at], 1);
    }
}

static void *pipe_words_through(void *argument)
{
    struct filler *filler = argument;
    int ends[2];

    check_equal(pipe(ends), 0);
    for (uint64_t word = 1; !filler->done; word++) {
        uint64_t *slot = (uint64_t *)(filler->pages + word * PAGE % filler->length);

        check_equal(write(ends[1], &word, sizeof(word)), sizeof(word));
        check_equal(read(ends[0], slot, sizeof(word)), sizeof(word));
        check_equal(*slot, word);
    }
    return NULL;
}

static void system_calls_wait_for_a_privileged_freeze(void)
{
    struct filler filler = {map_untouched(LENGTH), LENGTH};
    pthread_t thread;
    int shared = 0;

    require_userfaultfd(true);
    check_equal(pthread_create(&thread, NULL, pipe_words_through, &filler), 0);
    for (int round = 0; round < ROUNDS; round++) {
        struct vb_share *share = acquire(filler.pages, LENGTH);

        shared += share != NULL;
        vb_pages_release(share);
    }
    filler.done = true;
    check_equal(pthread_join(thread, NULL), 0);
    check(shared > 0);
}

static void *write_between_naps(void *argument)
{
    struct filler *filler = argument;

    for (uint8_t lap = 0; !filler->done; lap++) {
        for (size_t at = 0; at < filler->length; at += PAGE)
            check_equal(filler->pages[at]++, lap);
        usleep(100);
    }
    return NULL;
}

static void a_thread_that_wakes_loses_no_write(void)
{
    struct filler filler = {map_untouched(4 * LENGTH), 4 * LENGTH};
    pthread_t thread;
    int shared = 0;

    become_ordinary();
    require_userfaultfd(false);
    check_equal(pthread_create(&thread, NULL, write_between_naps, &filler), 0);
    for (int round = 0; round < ROUNDS; round++) {
        struct vb_share *share = acquire(filler.pages, filler.length);

        shared += share != NULL;
        vb_pages_release(share);
    }
    filler.done = true;
    check_equal(pthread_join(thread, NULL), 0);
    check(shared > 0);
}

static void as_an_ordinary_user(void)
{
    become_ordinary();
    require_userfaultfd(false);
}

static void under_seccomp(void)
{
    block_call(SYS_userfaultfd, EPERM);
}

static const struct setting weak_settings[] = {
    {"ordinary user", as_an_ordinary_user},
    {"userfaultfd blocked", under_seccomp},
};

static void a_running_thread_prevents_adoption(void)
{
    uint8_t *pages = map_untouched(LENGTH);

    enter_setting();

    struct writer *writer = start_writer(pages, LENGTH);

    expect_unshared(pages, LENGTH, "userfaultfd");
    stop_writer(writer);
}

/* Each round also adopts the leftover of the one before. */
static void pages_return_without_a_freeze(void)
{
    uint8_t *pages = map_untouched(4 * LENGTH);

    enter_setting();
    for (int round = 0; round < ROUNDS / 2; round++) {
        struct vb_share *share = NULL;

        memset(pages, 0, 4 * LENGTH);
        /* The previous writer takes a moment to vanish. */
        wait_until((share = acquire(pages, 4 * LENGTH)));

        struct writer *writer = start_writer(pages, 4 * LENGTH);
        size_t others = arena_bytes() - 4 * LENGTH;

        vb_pages_release(share);
        stop_writer(writer);
        check(!is_shared(pages));
        /* A fault that the copying overtakes reads its page from the file, and so refills it. */
        check(arena_bytes() <= others + PAGE);
    }
    check_equal(madvise(pages, LENGTH, MADV_DONTNEED), 0);
    check_zeros(pages, LENGTH);
}

/* The file under a leftover gets pages of zeros when its holes are touched. */
static void a_leftover_is_adopted_under_a_running_thread(void)
{
    require_userfaultfd(true);
    block_call_with(SYS_ioctl, 1, UFFDIO_WRITEPROTECT, EINVAL);
    start_sleeper();
    for (int round = 0; round < 10; round++) {
        uint8_t *pages = map_untouched(4 * LENGTH);

        vb_pages_release(share_all(pages, 4 * LENGTH));

        struct writer *writer = start_writer(pages, 4 * LENGTH);

        vb_pages_release(share_all(pages, 4 * LENGTH));
        stop_writer(writer);
    }
}

static struct sleeper {
    pthread_t thread;
    atomic_int id;
    int ends[2];
    uint8_t *pages;
} sleeper;

static void start_in_call(void *(*role)(void *), long call)
{
    sleeper.id = 0;
    check_equal(pipe(sleeper.ends), 0);
    check_equal(pthread_create(&sleeper.thread, NULL, role, NULL), 0);
    wait_until(sleeper.id != 0);
    await_sleep_in(sleeper.id, call);
}

static void *read_into_pages(void *unused)
{
    sleeper.id = gettid();
    check_equal(read(sleeper.ends[0], sleeper.pages + PAGE - 1, 2), 2);
    return NULL;
}

static void a_sleeping_read_prevents_an_unprivileged_freeze(void)
{
    as_an_ordinary_user();
    sleeper.pages = map_untouched(LENGTH);
    start_in_call(read_into_pages, SYS_read);
    expect_unshared(sleeper.pages + PAGE, PAGE, "privileged userfaultfd");
    vb_pages_release(share_all(sleeper.pages + 2 * PAGE, PAGE));
    check_equal(write(sleeper.ends[1], "ab", 2), 2);
    check_equal(pthread_join(sleeper.thread, NULL), 0);
}

static void *wait_on_futex(void *unused)
{
    sleeper.id = gettid();
    check_equal(syscall(SYS_futex, sleeper.pages, FUTEX_WAIT, 0, NULL), 0);
    return NULL;
}

static void wake_the_waiter(void)
{
    check_equal(syscall(SYS_futex, sleeper.pages, FUTEX_WAKE, 1), 1);
    check_equal(pthread_join(sleeper.thread, NULL), 0);
}

static void a_waiter_on_a_shared_futex_can_still_be_woken(void)
{
    sleeper.pages = map_untouched(LENGTH);

    struct vb_share *share = share_all(sleeper.pages, LENGTH);

    start_in_call(wait_on_futex, SYS_futex);
    vb_pages_release(share);
    wake_the_waiter();
    sleeper.pages = map_untouched(LENGTH);
    start_in_call(wait_on_futex, SYS_futex);
    expect_unshared(sleeper.pages, LENGTH, "in a system call");
    wake_the_waiter();
}

#define TICKED_LENGTH (256 * KIB)
#define TICKED_STRIDE (4 * KIB)

static volatile sig_atomic_t ticks;

static void count_tick(int number)
{
    for (size_t at = 0; at < TICKED_LENGTH; at += TICKED_STRIDE)
        ((volatile int *)(sleeper.pages + at))[0]++;
    ticks++;
}

static void signal_handlers_lose_no_write(void)
{
    struct itimerspec period = {{0, 200000}, {0, 200000}};
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1};
    timer_t timer;

    under_seccomp();
    sleeper.pages = map_untouched(LENGTH);
    check(signal(SIGUSR1, count_tick) != SIG_ERR);
    check_equal(timer_create(CLOCK_MONOTONIC, &event, &timer), 0);
    check_equal(timer_settime(timer, 0, &period, NULL), 0);
    while (ticks < 300)
        vb_pages_release(share_all(sleeper.pages, LENGTH));
    check_equal(timer_delete(timer), 0);
    for (size_t at = 0; at < TICKED_LENGTH; at += TICKED_STRIDE)
        check_equal(((int *)(sleeper.pages + at))[0], ticks);
}

static uint8_t *below_frame(void)
{
    return (uint8_t *)__builtin_frame_address(0) - 4 * PAGE;
}

static void *offer_stack(void *unused)
{
    expect_unshared(below_frame(), 2 * PAGE, "stack");
    sleeper.pages = below_frame();
    sleeper.id = gettid();
    check_equal(read(sleeper.ends[0], &(char){0}, 1), 1);
    return NULL;
}

static void stacks_are_never_adopted(void)
{
    expect_unshared(below_frame(), 2 * PAGE, "stack");
    start_in_call(offer_stack, SYS_read);
    expect_unshared(sleeper.pages, 2 * PAGE, "stack");
    check_equal(write(sleeper.ends[1], "a", 1), 1);
    check_equal(pthread_join(sleeper.thread, NULL), 0);
}

static void *register_main_thread_block(void *page)
{
    expect_unshared(page, PAGE, "stack");
    return NULL;
}

static void the_block_of_the_main_thread_is_never_adopted(void)
{
    void *page = (void *)vb_round_down((uintptr_t)pthread_self(), PAGE);
    pthread_t thread;

    register_main_thread_block(page);
    register_main_thread_block((void *)vb_round_down((uintptr_t)&errno, PAGE));
    check_equal(pthread_create(&thread, NULL, register_main_thread_block, page), 0);
    check_equal(pthread_join(thread, NULL), 0);
}

static void *release_own_stack(void *share)
{
    vb_pages_release(share);
    check(!is_shared(__builtin_frame_address(0)));
    sleeper.id = gettid();
    return NULL;
}

static void a_thread_can_deregister_its_own_stack(void)
{
    uint8_t *stack = map_untouched(MIB);
    pthread_attr_t attributes;
    pthread_t thread;

    check_equal(pthread_attr_init(&attributes), 0);
    check_equal(pthread_attr_setstack(&attributes, stack, MIB), 0);
    check_equal(pthread_create(&thread, &attributes, release_own_stack, share_all(stack, MIB)), 0);
    /* To join it at once would be to wait on a shared futex in the range. */
    wait_until(sleeper.id != 0);
    check_equal(pthread_join(thread, NULL), 0);
    check_equal(pthread_attr_destroy(&attributes), 0);
}

static struct {
    bool refuses;
    int held;
    bool shared_at_hold;
    bool shared_at_release;
} mock;

static bool hold(bool (*is_urgent)(void))
{
    mock.shared_at_hold = is_shared(sleeper.pages);
    mock.held += !mock.refuses;
    return !mock.refuses;
}

static void release(void)
{
    mock.shared_at_release = is_shared(sleeper.pages);
    mock.held--;
}

static int service_thread(void)
{
    return sleeper.id;
}

static const struct vb_move_guard guard = {hold, release, service_thread};

static void pages_move_only_under_the_guard(void)
{
    uint8_t *other = map_untouched(PAGE);

    under_seccomp();
    sleeper.pages = map_pattern(LENGTH, 1);
    vb_pages_set_guard(&guard);
    mock.refuses = true;
    expect_unshared(sleeper.pages, LENGTH, "a peer has stopped");
    mock.refuses = false;

    struct vb_share *share;

    wait_until((share = acquire(sleeper.pages, LENGTH)));

    check(!mock.shared_at_hold && mock.shared_at_release);
    mock.refuses = true;
    vb_pages_release(share);
    check(is_shared(sleeper.pages));
    mock.refuses = false;
    /* The more mappings there are, the more deregistrations it takes to pay for a sweep. */
    for (uint64_t start = now_ms(); is_shared(sleeper.pages); keep_waiting(start, "a sweep"))
        vb_pages_release(acquire(other, PAGE));
    check(mock.shared_at_hold && !mock.shared_at_release);
    check_pattern(sleeper.pages, LENGTH, 1);
    check_equal(mock.held, 0);
}

static void the_service_thread_does_not_count(void)
{
    uint8_t *pages = map_untouched(LENGTH);

    under_seccomp();
    sleeper.pages = map_untouched(LENGTH);
    start_in_call(read_into_pages, SYS_read);
    expect_unshared(pages, LENGTH, "other threads");
    vb_pages_set_guard(&guard);
    vb_pages_release(share_all(pages, LENGTH));
}

static void *register_repeatedly(void *pages)
{
    uint64_t state = (uint64_t)gettid();

    for (int round = 0; round < ROUNDS; round++) {
        uint8_t *start = (uint8_t *)pages + random_below(&state, 32) * PAGE;

        vb_pages_release(share_all(start, (1 + random_below(&state, 32)) * PAGE));
    }
    return NULL;
}

static void threads_register_the_same_pages_at_once(void)
{
    uint8_t *pages = map_untouched(LENGTH);
    pthread_t threads[3];

    require_userfaultfd(true);

    struct writer *writer = start_writer(pages, LENGTH);

    for (size_t i = 0; i < COUNT_OF(threads); i++)
        check_equal(pthread_create(&threads[i], NULL, register_repeatedly, pages), 0);
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        check_equal(pthread_join(threads[i], NULL), 0);
    stop_writer(writer);
    check_equal(arena_bytes(), 0);
}

static void *validate_until_done(void *argument)
{
    struct filler *filler = argument;

    while (!filler->done)
        check(!acquire(filler->pages + 1, PAGE));
    return NULL;
}

static void a_range_stays_valid_while_it_moves(void)
{
    struct filler filler = {map_pattern(LENGTH, 1), LENGTH};
    pthread_t thread;

    require_userfaultfd(true);
    check_equal(pthread_create(&thread, NULL, validate_until_done, &filler), 0);
    for (int round = 0; round < 5 * ROUNDS; round++)
        vb_pages_release(share_all(filler.pages, LENGTH));
    filler.done = true;
    check_equal(pthread_join(thread, NULL), 0);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(a_running_thread_loses_no_write),
        CASE(first_touches_are_not_lost),
        CASE(system_calls_wait_for_a_privileged_freeze),
        CASE(a_thread_that_wakes_loses_no_write),
        CASE_FOR_EACH(a_running_thread_prevents_adoption, weak_settings),
        CASE_FOR_EACH(pages_return_without_a_freeze, weak_settings),
        CASE(a_leftover_is_adopted_under_a_running_thread),
        CASE(a_sleeping_read_prevents_an_unprivileged_freeze),
        CASE(a_waiter_on_a_shared_futex_can_still_be_woken),
        CASE(signal_handlers_lose_no_write),
        CASE(stacks_are_never_adopted),
        CASE(the_block_of_the_main_thread_is_never_adopted),
        CASE(a_thread_can_deregister_its_own_stack),
        CASE(pages_move_only_under_the_guard),
        CASE(the_service_thread_does_not_count),
        CASE(threads_register_the_same_pages_at_once),
        CASE(a_range_stays_valid_while_it_moves),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
