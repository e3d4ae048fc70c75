/* The program changes its mappings while their pages are adopted, and deregisters later. */
#include <stdlib.h>
#include <string.h>

#include "pages/fixture.h"

#define LENGTH (16 * PAGE)

static void map_again(uint8_t *pages, size_t length, uint64_t seed)
{
    check(mmap(pages, length, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == pages);
    fill_pattern(pages, length, seed);
}

static uint8_t *move_mapping(uint8_t *pages, size_t length, size_t new_length)
{
    uint8_t *target = map_untouched(new_length);

    check(mremap(pages, length, new_length, MREMAP_MAYMOVE | MREMAP_FIXED, target) == target);
    return target;
}

static void unmapped_pages_stay_unmapped(void)
{
    uint8_t *pages = map_pattern(LENGTH, 1);

    enter_setting();

    struct vb_share *share = share_all(pages, LENGTH);

    check_equal(munmap(pages + 4 * PAGE, 4 * PAGE), 0);
    vb_pages_release(share);
    check_equal(mappings_in(pages + 4 * PAGE, 4 * PAGE), 0);
    check(!is_shared(pages) && !is_shared(pages + 8 * PAGE));
    check_pattern(pages, 4 * PAGE, 1);
    check_pattern_from(pages + 8 * PAGE, 8 * PAGE, 1, 8 * PAGE);
    check_equal(arena_bytes(), 0);
}

static void new_memory_at_the_same_address_is_left_alone(void)
{
    uint8_t *pages = map_pattern(LENGTH, 1);

    enter_setting();

    struct vb_share *stale = share_all(pages, LENGTH);

    map_again(pages, LENGTH, 2);
    fill_pattern(map_as_peer(stale), LENGTH, 3);
    vb_pages_release(stale);
    check_pattern(pages, LENGTH, 2);
    check_equal(arena_bytes(), 0);
}

static void new_memory_at_the_same_address_is_adopted_anew(void)
{
    uint8_t *pages = map_pattern(LENGTH, 1);

    enter_setting();

    struct vb_share *stale = share_all(pages, LENGTH);

    map_again(pages, LENGTH, 2);

    struct vb_share *fresh = share_all(pages, LENGTH);

    vb_pages_release(stale);
    check_reachable(fresh);
    check_equal(arena_bytes(), LENGTH);
    vb_pages_release(fresh);
    check_pattern(pages, LENGTH, 2);
}

static void moved_pages_are_found(void)
{
    uint8_t *pages = map_pattern(LENGTH, 4);

    enter_setting();

    struct vb_share *share = share_all(pages, LENGTH);
    uint8_t *moved = move_mapping(pages + 4 * PAGE, 4 * PAGE, 4 * PAGE);

    vb_pages_release(share);
    check(!is_shared(moved) && !is_shared(pages));
    check_pattern_from(moved, 4 * PAGE, 4, 4 * PAGE);
    check_equal(arena_bytes(), 0);
}

static void moved_pages_can_be_registered_again(void)
{
    uint8_t *pages = map_pattern(LENGTH, 5);
    struct vb_share *stale = share_all(pages, LENGTH);
    uint8_t *moved = move_mapping(pages, LENGTH, 2 * LENGTH);
    struct vb_share *fresh = share_all(moved + PAGE, LENGTH);

    check_zeros(moved + LENGTH, LENGTH);
    fill_pattern(moved, 2 * LENGTH, 6);
    vb_pages_release(stale);
    check_reachable(fresh);
    vb_pages_release(fresh);
    check_pattern(moved, 2 * LENGTH, 6);
    check(!is_shared(moved) && !is_shared(moved + PAGE) && !is_shared(moved + 2 * LENGTH - 1));
    check_equal(arena_bytes(), 0);
}

static void pages_grown_in_place_go_back_too(void)
{
    uint8_t *pages = map_pattern(2 * LENGTH, 7);
    struct vb_share *share = share_all(pages, LENGTH);
    struct vb_share *neighbour = share_all(map_pattern(LENGTH, 8), LENGTH);

    check_equal(munmap(pages + LENGTH, LENGTH), 0);
    check(mremap(pages, LENGTH, 2 * LENGTH, 0) == pages);
    check_zeros(pages + LENGTH, LENGTH);
    fill_pattern(pages, 2 * LENGTH, 9);
    vb_pages_release(share);
    check_pattern(pages, 2 * LENGTH, 9);
    check_pattern((void *)neighbour->start, LENGTH, 8);
    check_equal(mappings_in(pages, 2 * LENGTH), 1);
    check_equal(arena_bytes(), LENGTH);
    vb_pages_release(neighbour);
}

static void a_change_of_protection_is_kept(void)
{
    uint8_t *pages = map_pattern(LENGTH, 10);

    enter_setting();

    struct vb_share *share = share_all(pages, LENGTH);

    check_equal(mprotect(pages + PAGE, PAGE, PROT_READ), 0);
    check_equal(mprotect(pages + 3 * PAGE, PAGE, PROT_NONE), 0);
    vb_pages_release(share);
    check(has_flag(pages + PAGE, "rd") && !has_flag(pages + PAGE, "wr"));
    check(!has_flag(pages + 3 * PAGE, "rd"));
    check_equal(mprotect(pages, LENGTH, READ_WRITE), 0);
    check_pattern(pages, LENGTH, 10);
    check_equal(mappings_in(pages, LENGTH), 1);
}

static void the_heap_may_shrink_and_grow_again(void)
{
    vb_pages_release(share_all(map_untouched(PAGE), PAGE)); /* so that malloc needs no more */

    uint8_t *pages = (uint8_t *)vb_round_up((uintptr_t)sbrk(0), PAGE);

    check_equal(brk(pages + LENGTH), 0);
    fill_pattern(pages, LENGTH, 11);

    struct vb_share *share = share_all(pages, LENGTH);

    check_equal(brk(pages + LENGTH / 2), 0);
    check_equal(brk(pages + LENGTH), 0);
    check_zeros(pages + LENGTH / 2, LENGTH / 2);
    vb_pages_release(share);
    check_pattern(pages, LENGTH / 2, 11);
    check_zeros(pages + LENGTH / 2, LENGTH / 2);
    check_equal(arena_bytes(), 0);
}

/* glibc grows so large a block with mremap(2), which works once its header is adopted too. */
static void realloc_keeps_the_bytes(void)
{
    for (int rounded = 0; rounded < 2; rounded++) {
        size_t size = 33 * MIB;
        uint8_t *block = malloc(size);
        uintptr_t start = rounded ? vb_round_down((uintptr_t)block, PAGE) : (uintptr_t)block;
        uintptr_t end = vb_round_up((uintptr_t)block + size, rounded ? PAGE : 1);

        fill_pattern(block + MIB, MIB, 12);

        struct vb_share *share = acquire((void *)start, end - start);

        check(share);
        block = realloc(block, 2 * size);
        check(block);
        fill_pattern(block + size, MIB, 13);
        vb_pages_release(share);
        check_pattern(block + MIB, MIB, 12);
        check_pattern(block + size, MIB, 13);
        check_equal(arena_bytes(), 0);
        free(block);
    }
}

static uint8_t *victim;

static bool remap_victim(bool (*is_urgent)(void))
{
    if (victim) {
        check(mmap(victim, LENGTH, READ_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0) ==
              victim);
        fill_pattern(victim, LENGTH, 15);
    }
    victim = NULL;
    return true;
}

static void do_nothing(void)
{
}

static int no_thread(void)
{
    return 0;
}

/* The guard is taken after the mapping was found, which is when another thread might strike. */
static void memory_replaced_during_deregistration_is_left_alone(void)
{
    static const struct vb_move_guard guard = {remap_victim, do_nothing, no_thread};
    uint8_t *pages = map_pattern(LENGTH, 14);

    enter_setting();

    struct vb_share *share = share_all(pages, LENGTH);

    if (count_threads() == 1)
        start_sleeper();
    vb_pages_set_guard(&guard);
    victim = pages;
    vb_pages_release(share);
    check_pattern(pages, LENGTH, 15);
    check_equal(arena_bytes(), 0);
}

static bool hold_if_allowed(bool (*is_urgent)(void))
{
    return !victim;
}

/* Dropping the first stretch sweeps, which gives back pages that the search has yet to reach. */
static void pages_given_back_in_mid_search_are_not_taken_for_adopted(void)
{
    static const struct vb_move_guard guard = {hold_if_allowed, do_nothing, no_thread};
    uint8_t *pages = map_pattern(LENGTH, 16);
    uint8_t *tail = pages + LENGTH / 2;
    struct vb_share *share = share_all(tail, LENGTH / 2);

    enter_setting();
    vb_pages_set_guard(&guard);
    victim = pages;
    vb_pages_release(share);
    vb_pages_set_guard(NULL);
    check(is_shared(tail));
    check_equal(madvise(pages + 2 * PAGE, PAGE, MADV_WIPEONFORK), 0);
    check_equal(madvise(pages + 4 * PAGE, PAGE, MADV_WIPEONFORK), 0);
    share = acquire(pages, LENGTH);
    check_equal(share->end, pages + LENGTH);
    check_reachable(share);
    vb_pages_release(share);
    check_pattern(pages, LENGTH, 16);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(unmapped_pages_stay_unmapped, settings),
        CASE_FOR_EACH(new_memory_at_the_same_address_is_left_alone, settings),
        CASE_FOR_EACH(new_memory_at_the_same_address_is_adopted_anew, settings),
        CASE_FOR_EACH(moved_pages_are_found, settings),
        CASE(moved_pages_can_be_registered_again),
        CASE(pages_grown_in_place_go_back_too),
        CASE_FOR_EACH(a_change_of_protection_is_kept, settings),
        CASE(the_heap_may_shrink_and_grow_again),
        CASE(realloc_keeps_the_bytes),
        CASE_FOR_EACH(memory_replaced_during_deregistration_is_left_alone, settings),
        CASE_FOR_EACH(pages_given_back_in_mid_search_are_not_taken_for_adopted, settings),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
