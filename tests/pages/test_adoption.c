/* Pages go into the arena and come back, and the program cannot tell. */
#include <stdlib.h>
#include <string.h>

#include "pages/fixture.h"

#define MODEL_PAGES 48
#define MODEL_REGIONS 6

static void whole_pages_move_and_return(void)
{
    size_t length = 64 * PAGE;
    uint8_t *pages = map_pattern(length, 1);

    enter_setting();

    struct vb_share *share = share_all(pages + 100, length - 200);

    check(strstr(why, "were adopted"));
    check(!is_shared(pages) && is_shared(pages + PAGE) && !is_shared(pages + length - 1));
    check_pattern(pages, length, 1);
    check_reachable(share);
    fill_pattern(pages, length, 2);
    vb_pages_release(share);
    check_pattern(pages, length, 2);
    check_equal(mappings_in(pages, length), 1);
    check_equal(arena_bytes(), 0);
    check_equal(madvise(pages, length, MADV_DONTNEED), 0);
    check_zeros(pages, length);
}

static void regions_without_a_whole_page_stay_private(void)
{
    uint8_t *pages = map_untouched(2 * PAGE);

    expect_unshared(pages + 1, 2 * PAGE - 2, "no whole page");
    expect_unshared(pages, 0, "no whole page");
}

static void nothing_is_left_behind(void)
{
    uint8_t *pages = map_untouched(256 * PAGE);
    uint64_t state = 1;

    enter_setting();
    vb_pages_release(share_all(pages + 9 * PAGE, PAGE));

    size_t mappings = all_mappings();
    size_t descriptors = count_descriptors();
    size_t address_space = status_number("VmSize:");

    for (int round = 0; round < 100; round++) {
        uint8_t *start = pages + random_below(&state, 200) * PAGE;

        vb_pages_release(share_all(start, (1 + random_below(&state, 50)) * PAGE));
    }
    check_equal(mappings_in(pages, 256 * PAGE), 1);
    check(is_sanitized() || all_mappings() == mappings);
    check(is_sanitized() || status_number("VmSize:") == address_space);
    check_equal(count_descriptors(), descriptors);
}

/* As a registration cache does it: the pages hold other blocks, redzones, and our own records. */
static void heap_blocks_can_be_rounded_out(void)
{
    struct vb_share *shares[64];
    uint8_t *blocks[COUNT_OF(shares)];

    enter_setting();
    for (size_t i = 0; i < COUNT_OF(shares); i++) {
        size_t size = 40 + 300 * i;

        blocks[i] = malloc(size);
        fill_pattern(blocks[i], size, i);

        uintptr_t start = vb_round_down((uintptr_t)blocks[i], PAGE);

        shares[i] =
            share_all((void *)start, vb_round_up((uintptr_t)blocks[i] + size, PAGE) - start);
    }
    for (size_t i = 0; i < COUNT_OF(shares); i++) {
        vb_pages_release(shares[i]);
        check_pattern(blocks[i], 40 + 300 * i, i);
        free(blocks[i]);
    }
    check_equal(arena_bytes(), 0);
}

static uint8_t buffer[256 * KIB];

static void overwrite_buffer(struct peer parent)
{
    check_pattern(buffer, sizeof(buffer), 3);
    fill_pattern(buffer, sizeof(buffer), 4);
}

/* The program is linked with the code under test, whose globals lie among its own. */
static void all_globals_can_be_registered(void)
{
    extern char etext[], end[];
    uintptr_t start = vb_round_up((uintptr_t)etext, PAGE);

    enter_setting();
    fill_pattern(buffer, sizeof(buffer), 3);
    while (mappings_in((void *)start, (uintptr_t)end - start) > 2)
        start += PAGE;

    struct vb_share *share = acquire((void *)start, vb_round_up((uintptr_t)end, PAGE) - start);

    check(share && strstr(why, "for the rest its pages are a private mapping of a file"));
    check(is_shared(buffer + sizeof(buffer) / 2));
    join_child(spawn(overwrite_buffer));
    check_pattern(buffer, sizeof(buffer), 3);
    vb_pages_release(share);
    check(!is_shared(buffer + sizeof(buffer) / 2));
    check_pattern(buffer, sizeof(buffer), 3);
}

static void untouched_pages_stay_untouched(void)
{
    size_t length = 8 * VB_GIB;
    uint8_t *pages = map_untouched(length);
    size_t spots[] = {0, 64 * MIB - 1, 64 * MIB, 3 * VB_GIB + 5, length - 1};

    enter_setting();
    madvise(pages, length, MADV_NOHUGEPAGE);
    for (size_t i = 0; i < COUNT_OF(spots); i++)
        pages[spots[i]] = 1 + i;

    struct vb_share *share = share_all(pages, length);

    check_equal(share->run_count, 1);
    check_equal(mappings_in(pages, length), 1);
    check(arena_bytes() <= COUNT_OF(spots) * PAGE);
    vb_pages_release(share);
    check(resident_pages(pages, length) <= COUNT_OF(spots));
    check_equal(mappings_in(pages, length), 1);
    for (size_t i = 0; i < COUNT_OF(spots); i++)
        check_equal(pages[spots[i]], 1 + i);
}

static void large_regions_keep_every_byte(void)
{
    size_t length = 70 * MIB;
    uint64_t *words = (uint64_t *)map_untouched(length);

    for (size_t i = 0; i < length / 8; i += 61)
        words[i] = i;

    struct vb_share *share = share_all(words, length);

    for (size_t i = 0; i < length / 8; i += 61)
        check_equal(words[i]++, i);
    vb_pages_release(share);
    for (size_t i = 0; i < length / 8; i += 61)
        check_equal(words[i], i + 1);
}

static uint64_t faults_to_touch(volatile uint8_t *pages, size_t length)
{
    uint64_t before = page_faults();

    for (size_t at = 0; at < length; at += PAGE)
        pages[at]++;
    return page_faults() - before;
}

static void resident_pages_do_not_fault_again(void)
{
    size_t length = 1024 * PAGE;
    uint8_t *pages = map_untouched(length);

    check(faults_to_touch(pages, length) > 0);

    struct vb_share *share = share_all(pages, length);

    check(faults_to_touch(pages, length) < 16);
    vb_pages_release(share);
    check(faults_to_touch(pages, length) < 16);
}

static void check_model(const uint8_t *pages, struct vb_share *const *shares)
{
    size_t held = 0;
    size_t changes = 0;
    bool was_held = false;

    for (size_t page = 0; page < MODEL_PAGES; page++) {
        uintptr_t address = (uintptr_t)pages + page * PAGE;
        bool is_held = false;

        for (size_t i = 0; i < MODEL_REGIONS; i++)
            is_held |= shares[i] && shares[i]->start <= address && address < shares[i]->end;
        held += is_held;
        changes += page > 0 && is_held != was_held;
        was_held = is_held;
    }
    check_equal(arena_bytes(), held * PAGE);
    check(mappings_in(pages, MODEL_PAGES * PAGE) > changes);
    for (size_t i = 0; i < MODEL_REGIONS; i++) {
        if (shares[i])
            check_reachable(shares[i]);
    }
}

static void overlapping_regions_go_in_any_order(void)
{
    uint8_t *pages = map_pattern(MODEL_PAGES * PAGE, 4);
    struct vb_share *shares[MODEL_REGIONS] = {0};
    uint64_t state = 7;

    enter_setting();
    for (int step = 0; step < 200; step++) {
        struct vb_share **slot = &shares[random_below(&state, MODEL_REGIONS)];
        size_t first = random_below(&state, MODEL_PAGES);
        size_t count = 1 + random_below(&state, MODEL_PAGES - first);

        note("step %d", step);
        vb_pages_release(*slot);
        *slot = *slot ? NULL : share_all(pages + first * PAGE, count * PAGE);
        check_model(pages, shares);
    }
    for (size_t i = 0; i < MODEL_REGIONS; i++)
        vb_pages_release(shares[i]);
    check_pattern(pages, MODEL_PAGES * PAGE, 4);
    check_equal(mappings_in(pages, MODEL_PAGES * PAGE), 1);
}

static void the_longest_stretch_is_shared(void)
{
    uint8_t *pages = map_pattern(20 * PAGE, 5);

    check_equal(madvise(pages + 3 * PAGE, PAGE, MADV_WIPEONFORK), 0);
    check_equal(madvise(pages + 14 * PAGE, PAGE, MADV_WIPEONFORK), 0);

    struct vb_share *share = acquire(pages, 20 * PAGE);

    check_equal(share->start, pages + 4 * PAGE);
    check_equal(share->end, pages + 14 * PAGE);
    check_equal(arena_bytes(), 10 * PAGE);
    vb_pages_release(share);
    check_pattern(pages, 20 * PAGE, 5);
}

static const struct failure {
    const char *name;
    long call;
    int error;
} failures[] = {
    {"no memory for the copy", SYS_pwrite64, ENOMEM},
    {"no MREMAP_DONTUNMAP", SYS_mremap, EINVAL},
};

static void a_failed_move_changes_nothing(void)
{
    const struct failure *failure = case_row();
    uint8_t *pages = map_pattern(16 * PAGE, 6);

    vb_pages_release(share_all(pages, PAGE)); /* so that the records have their memory */

    size_t mappings = all_mappings();

    block_call(failure->call, failure->error);
    check(!acquire(pages + PAGE, 8 * PAGE));
    check_pattern(pages, 16 * PAGE, 6);
    check_equal(mappings_in(pages, 16 * PAGE), 1);
    check(is_sanitized() || all_mappings() == mappings);
}

static void a_failed_return_loses_nothing(void)
{
    uint8_t *pages = map_pattern(16 * PAGE, 7);
    struct vb_share *share = share_all(pages, 16 * PAGE);

    block_call(SYS_mremap, ENOMEM);
    vb_pages_release(share);
    check_pattern(pages, 16 * PAGE, 7);
    share = share_all(pages, 16 * PAGE);
    check_reachable(share);
    vb_pages_release(share);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(whole_pages_move_and_return, settings),
        CASE(regions_without_a_whole_page_stay_private),
        CASE_FOR_EACH(nothing_is_left_behind, settings),
        CASE_FOR_EACH(heap_blocks_can_be_rounded_out, settings),
        CASE_FOR_EACH(all_globals_can_be_registered, settings),
        CASE_FOR_EACH(untouched_pages_stay_untouched, settings),
        CASE(large_regions_keep_every_byte),
        CASE(resident_pages_do_not_fault_again),
        CASE_FOR_EACH(overlapping_regions_go_in_any_order, settings),
        CASE(the_longest_stretch_is_shared),
        CASE_FOR_EACH(a_failed_move_changes_nothing, failures),
        CASE(a_failed_return_loses_nothing),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
