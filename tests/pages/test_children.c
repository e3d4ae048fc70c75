/* Adopted pages are still private as far as fork can tell. */
#include <pthread.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "pages/fixture.h"
#include "support/explanation.h"

#define LENGTH (16 * PAGE)

/* Without the exit handlers: a leak checker would scan memory that a child lacks. */
#define in_child(statements)                                                                       \
    do {                                                                                           \
        pid_t child_ = fork_dependent();                                                           \
        if (child_ == 0) {                                                                         \
            statements;                                                                            \
            _exit(0);                                                                              \
        }                                                                                          \
        check_equal(status_of(child_), 0);                                                         \
    } while (0)

static int status_of(pid_t child)
{
    int status;

    check_equal(waitpid(child, &status, 0), child);
    return status;
}

static void each_side_has_its_own_copy(void)
{
    size_t length = 4 * MIB;
    uint8_t *pages = map_pattern(length, 1);

    enter_setting();

    struct vb_share *share = share_all(pages, length);
    pid_t child = fork_dependent();

    if (child == 0) {
        check(!is_shared(pages));
        check_pattern(pages, length, 1);
        fill_pattern(pages, length, 2);
        _exit(0);
    }
    /* At once, and where a child that had not been waited for would copy last. */
    pages[length - 1] = 0;
    check_equal(status_of(child), 0);
    check_pattern(pages, length - 1, 1);
    check_reachable(share);
    vb_pages_release(share);
}

static void start_afresh(struct vb_share *inherited, uint8_t *pages)
{
    check_equal(count_shared_mappings(), 0);
    vb_pages_release(inherited);

    struct vb_share *own = share_all(pages, LENGTH);

    check_reachable(own);
    in_child(check_pattern(pages, LENGTH, 3); fill_pattern(pages, LENGTH, 4));
    vb_pages_release(own);
    check_pattern(pages, LENGTH, 3);
}

static void the_child_starts_afresh(void)
{
    uint8_t *pages = map_pattern(LENGTH, 3);
    size_t descriptors = count_descriptors();
    size_t mappings = all_mappings();
    struct vb_share *share = share_all(pages, LENGTH);

    in_child(check_equal(count_descriptors(), descriptors));
    in_child(check(is_sanitized() || all_mappings() == mappings));
    in_child(start_afresh(share, pages));
    check_pattern(pages, LENGTH, 3);
    check_reachable(share);
    vb_pages_release(share);
}

static void moved_and_protected_pages_are_copied(void)
{
    uint8_t *pages = map_pattern(LENGTH, 5);
    uint8_t *moved = map_untouched(LENGTH);
    struct vb_share *share = share_all(pages, LENGTH);

    check(mremap(pages, LENGTH, LENGTH, MREMAP_MAYMOVE | MREMAP_FIXED, moved) == moved);
    check_equal(mprotect(moved, PAGE, PROT_READ), 0);
    check_equal(madvise(moved, PAGE, MADV_DONTDUMP), 0);
    in_child(check(!has_flag(moved, "wr") && has_flag(moved, "dd") && !is_shared(moved + PAGE));
             check_pattern(moved, LENGTH, 5));
    vb_pages_release(share);
}

static void a_huge_untouched_region_is_not_copied(void)
{
    uint8_t *pages = map_untouched(VB_GIB);

    madvise(pages, VB_GIB, MADV_NOHUGEPAGE);

    struct vb_share *share = share_all(pages, VB_GIB);

    in_child(check(resident_pages(pages, VB_GIB) <= 1));
    vb_pages_release(share);
}

static void churn_heap(void)
{
    for (size_t size = 8; size < 4000; size += 8) {
        void *volatile block = calloc(1, size);

        free(block);
    }
}

static void fork_with_adopted_heap(void)
{
    uint8_t *block = malloc(100);
    uint8_t *page = (uint8_t *)vb_round_down((uintptr_t)block, PAGE);
    struct vb_share *share = acquire(page, PAGE);

    fill_pattern(block, 100, 6);
    in_child(free(block); churn_heap());
    churn_heap();
    check_pattern(block, 100, 6);
    vb_pages_release(share);
    free(block);
}

static void *register_first_block(void *barrier)
{
    uint8_t *block = malloc(100);
    struct vb_share *share = acquire((void *)vb_round_down((uintptr_t)block, PAGE), PAGE);

    pthread_barrier_wait(barrier);
    pthread_barrier_wait(barrier);
    vb_pages_release(share);
    free(block);
    return NULL;
}

/* A thread's first block shares a page with its malloc arena, which the child resets. */
static void adopted_heap_pages_survive_a_fork(void)
{
    pthread_barrier_t barrier;
    pthread_t thread;

    fork_with_adopted_heap();
    check_equal(pthread_barrier_init(&barrier, NULL, 2), 0);
    check_equal(pthread_create(&thread, NULL, register_first_block, &barrier), 0);
    pthread_barrier_wait(&barrier);
    in_child(churn_heap());
    pthread_barrier_wait(&barrier);
    check_equal(pthread_join(thread, NULL), 0);
}

static void a_failed_fork_does_not_wait(void)
{
    uint8_t *pages = map_pattern(LENGTH, 9);
    struct vb_share *share = share_all(pages, LENGTH);

    become_ordinary();
    check_equal(setrlimit(RLIMIT_NPROC, &(struct rlimit){0, 0}), 0);
    check_equal(fork(), -1);
    check_equal(errno, EAGAIN);
    check_reachable(share);
    _exit(0); /* a leak checker needs a process of its own */
}

static void fork_needs_no_free_descriptor(void)
{
    size_t length = 4 * MIB;
    uint8_t *pages = map_pattern(length, 10);
    struct vb_share *share = share_all(pages, length);

    check_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){32, 32}), 0);
    for (int round = 0; round < 2; round++) {
        while (dup(STDERR_FILENO) >= 0)
            continue;

        pid_t child = fork_dependent();

        if (child == 0)
            _exit(pages[length - 1] == pattern_byte(10, length - 1) ? 0 : 1);
        pages[length - 1] = 0;
        check_equal(status_of(child), 0);
        pages[length - 1] = pattern_byte(10, length - 1);
    }
    closefrom(24);
    vb_pages_release(share);
}

static void *fork_here(void *unused)
{
    pid_t child = fork();

    if (child == 0)
        _exit(0);
    check(WIFSIGNALED(status_of(child)));
    return NULL;
}

static void a_child_never_shares_its_parents_stack(void)
{
    uint8_t *stack = map_untouched(MIB);
    struct vb_share *share = share_all(stack, MIB);
    pthread_attr_t attributes;
    pthread_t thread;

    check_equal(setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}), 0);
    check_equal(pthread_attr_init(&attributes), 0);
    check_equal(pthread_attr_setstack(&attributes, stack, MIB), 0);
    check_equal(pthread_create(&thread, &attributes, fork_here, NULL), 0);
    check_equal(pthread_join(thread, NULL), 0);
    check_equal(pthread_attr_destroy(&attributes), 0);
    check_equal(count_explanations("its stack is registered memory"), 1);
    check(!has_flag(stack, "dc"));
    vb_pages_release(share);
}

static atomic_bool done;

static void *register_until_done(void *pages)
{
    while (!done) {
        vb_pages_release(acquire(pages, LENGTH));
        usleep(50);
    }
    return NULL;
}

static void fork_never_sees_half_a_move(void)
{
    uint8_t *pages = map_pattern(LENGTH, 11);
    pthread_t thread;

    check_equal(pthread_create(&thread, NULL, register_until_done, pages), 0);
    for (int round = 0; round < 60; round++)
        in_child(check_pattern(pages, LENGTH, 11); fill_pattern(pages, LENGTH, 12));
    done = true;
    check_equal(pthread_join(thread, NULL), 0);
    check_pattern(pages, LENGTH, 11);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(each_side_has_its_own_copy, settings),
        CASE(the_child_starts_afresh),
        CASE(moved_and_protected_pages_are_copied),
        CASE(a_huge_untouched_region_is_not_copied),
        CASE(adopted_heap_pages_survive_a_fork),
        CASE(a_failed_fork_does_not_wait),
        CASE(fork_needs_no_free_descriptor),
        CASE(a_child_never_shares_its_parents_stack),
        CASE(fork_never_sees_half_a_move),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
