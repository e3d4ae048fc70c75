/* Many regions, and processes that are short of something. Quadratic work misses the deadline. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "memory/arena.h"
#include "pages/fixture.h"

#define REGIONS 100000

static struct vb_share *shares[REGIONS];

static size_t max_map_count(void)
{
    FILE *file = fopen("/proc/sys/vm/max_map_count", "re");
    char text[32];

    check(file && fgets(text, sizeof(text), file));
    fclose(file);
    return strtoul(text, NULL, 10);
}

static size_t budget(void)
{
    size_t limit = max_map_count();

    if (limit > 100000)
        skip_case("vm.max_map_count is %zu, too many to use up quickly", limit);
    return limit / 4;
}

static void release_all(size_t count)
{
    /* The step is a prime above any count, so the order jumps about and misses none. */
    for (size_t i = 0; i < count; i++)
        vb_pages_release(shares[i * 1000003 % count]);
}

static const struct setting kernels[] = {
    {"PROCMAP_QUERY", require_mapping_queries},
    {"reading maps", block_mapping_queries},
};

static void many_regions_use_a_quarter_of_the_mappings(void)
{
    size_t allowed = all_mappings() + budget();
    uint8_t *pages = map_untouched(2 * PAGE * REGIONS);

    enter_setting();
    check_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){1024, 1024}), 0);
    for (size_t i = 0; i < REGIONS; i++)
        shares[i] = acquire(pages + 2 * i * PAGE, PAGE);
    check(shares[100] && !shares[REGIONS - 1] && strstr(why, "max_map_count"));
    check(all_mappings() <= allowed);
    vb_pages_release(share_all(map_untouched(MIB), MIB));
    release_all(REGIONS);
    check_equal(mappings_in(pages, 2 * PAGE * REGIONS), 1);
    vb_pages_release(share_all(pages, PAGE));
}

static void many_regions_may_outlive_the_one_around_them(void)
{
    require_mapping_queries();

    size_t count = budget() / 2 + 500;
    size_t allowed = all_mappings() + budget();
    uint8_t *pages = map_untouched(2 * PAGE * count);
    struct vb_share *whole = share_all(pages, 2 * PAGE * count);

    for (size_t i = 0; i < count; i++)
        shares[i] = share_all(pages + 2 * i * PAGE, PAGE);
    vb_pages_release(whole);
    check(all_mappings() <= allowed);
    check_reachable(shares[0]);
    check_reachable(shares[count - 1]);
    release_all(count);
    check_equal(mappings_in(pages, 2 * PAGE * count), 1);
    check_equal(arena_bytes(), 0);
}

static void many_regions_may_be_unmapped_first(void)
{
    size_t count = 1000;
    uint8_t *pages = map_untouched(2 * PAGE * count);

    require_mapping_queries();
    for (size_t i = 0; i < count; i++)
        shares[i] = share_all(pages + 2 * i * PAGE, PAGE);
    for (size_t i = 0; i < count; i++) {
        check_equal(munmap(pages + 2 * i * PAGE, PAGE), 0);
        vb_pages_release(shares[i]);
        check(arena_bytes() <= (count - i + count / 2) * PAGE);
    }
    check_equal(arena_bytes(), 0);
}

static void leftovers_count_until_they_are_unmapped(void)
{
    size_t length = 2 * PAGE * 2000;
    uint8_t *pages = map_untouched(length);
    uint8_t *other = map_untouched(length);
    size_t count = 0;
    size_t more = 0;

    block_mapping_queries(); /* for its smaller budget */
    block_call(SYS_userfaultfd, EPERM);
    while ((shares[count] = acquire(pages + 2 * count * PAGE, PAGE)))
        count++;

    struct writer *writer = start_writer(map_untouched(PAGE), PAGE);

    for (size_t i = 0; i < count; i++)
        vb_pages_release(shares[i]);
    stop_writer(writer);
    wait_until(count_threads() == 1);
    while ((shares[more] = acquire(other + 2 * more * PAGE, PAGE)))
        more++;
    check(more < count / 2);
    check_equal(munmap(pages, length), 0);
    wait_until((shares[more] = acquire(other + 2 * more * PAGE, PAGE)));
}

static void as_started(void)
{
}

static void without_userfaultfd(void)
{
    block_call(SYS_userfaultfd, EPERM);
}

/* A userfaultfd cuts mappings, so the limit is met at another step without one. */
static const struct setting freezes[] = {
    {"as started", as_started},
    {"no userfaultfd", without_userfaultfd},
};

static void running_out_of_mappings_loses_nothing(void)
{
    enter_setting();

    size_t limit = 4 * budget();
    uint8_t *pages = map_pattern(8 * PAGE, 1);
    uint8_t *filler = map_untouched(2 * PAGE * limit);
    struct vb_share *early = share_all(map_pattern(PAGE, 2), PAGE);
    uint8_t *early_page = (uint8_t *)early->start;
    size_t splits = 0;
    struct vb_share *share = NULL;

    while (mprotect(filler + 2 * splits * PAGE, PAGE, PROT_READ) == 0)
        splits++;
    vb_pages_release(early);
    while (!share) {
        share = acquire(pages + PAGE, 4 * PAGE);
        check_pattern(pages, 8 * PAGE, 1);
        check_equal(munmap(filler + 2 * --splits * PAGE, PAGE), 0);
    }
    vb_pages_release(share);
    check_equal(munmap(filler, 2 * PAGE * splits), 0);
    check_pattern(pages, 8 * PAGE, 1);
    check_pattern(early_page, PAGE, 2);
}

static void running_out_of_descriptors_loses_nothing(void)
{
    uint8_t *pages = map_pattern(8 * PAGE, 3);
    struct vb_share *share = share_all(pages, 4 * PAGE);
    struct rlimit limit;

    start_sleeper();
    check_equal(getrlimit(RLIMIT_NOFILE, &limit), 0);
    for (rlim_t files = 0; files < 20; files++) {
        check_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){files, limit.rlim_max}), 0);
        vb_pages_release(share);
        share = acquire(pages + files % 4 * PAGE, 4 * PAGE);
        check_pattern(pages, 8 * PAGE, 3);
    }
    check_equal(setrlimit(RLIMIT_NOFILE, &limit), 0);
    vb_pages_release(share);
}

static void closing_the_arena_loses_nothing(void)
{
    uint8_t *pages = map_pattern(2 * PAGE, 5);
    struct vb_share *share = share_all(pages, PAGE);

    check(dup2(memfd_create("other", 0), vb_arena_fd()) >= 0);
    expect_unshared(pages + PAGE, PAGE, "no shared memory");
    vb_pages_release(share);
    check_pattern(pages, 2 * PAGE, 5);
    check_equal(arena_bytes(), 0);
}

static void a_limit_on_file_size_prevents_adoption(void)
{
    check_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){VB_GIB, VB_GIB}), 0);
    expect_unshared(map_untouched(PAGE), PAGE, "ulimit -f");
}

/* Writing to the arena would now raise SIGXFSZ. */
static void so_does_a_limit_that_comes_later(void)
{
    uint8_t *pages = map_pattern(2 * PAGE, 4);
    struct vb_share *share = share_all(pages, PAGE);

    check_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){VB_GIB, VB_GIB}), 0);
    expect_unshared(pages + PAGE, PAGE, "ulimit -f");
    vb_pages_release(share);
    check_pattern(pages, 2 * PAGE, 4);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(many_regions_use_a_quarter_of_the_mappings, kernels),
        CASE(many_regions_may_outlive_the_one_around_them),
        CASE(many_regions_may_be_unmapped_first),
        CASE(leftovers_count_until_they_are_unmapped),
        CASE_FOR_EACH(running_out_of_mappings_loses_nothing, freezes),
        CASE(running_out_of_descriptors_loses_nothing),
        CASE(closing_the_arena_loses_nothing),
        CASE(a_limit_on_file_size_prevents_adoption),
        CASE(so_does_a_limit_that_comes_later),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
