/* Which ranges may be registered, however the kernel lets that be found out. */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "pages/fixture.h"

static void with_queries(void)
{
    require_mapping_queries();
}

static void by_reading_maps(void)
{
    block_mapping_queries();
}

static const struct method {
    const char *name;
    void (*enter)(void);
    bool without_proc;
} methods[] = {
    {"PROCMAP_QUERY", with_queries},
    {"reading maps", by_reading_maps},
    {"no /proc", by_reading_maps, true},
};

/* Having no descriptor to spare is as good as having no /proc, and can be undone. */
static int attempt(const void *address, size_t length, bool writable)
{
    const struct method *method = case_row();
    struct vb_share *share;
    struct rlimit limit;

    check_equal(getrlimit(RLIMIT_NOFILE, &limit), 0);
    if (method->without_proc)
        check_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, limit.rlim_max}), 0);

    int error = try_acquire(address, length, writable, &share);

    check_equal(setrlimit(RLIMIT_NOFILE, &limit), 0);
    check(!share || (!error && !method->without_proc));
    vb_pages_release(share);
    return error;
}

static void expect_fault(const void *address, size_t length, bool writable, const void *culprit,
                         const char *lack)
{
    char expected[80];

    snprintf(expected, sizeof(expected), "0x%zx is not %s", (size_t)culprit, lack);
    check_equal(attempt(address, length, writable), EFAULT);
    if (strcmp(why, expected) != 0)
        fail_case("expected \"%s\", and got \"%s\"", expected, why);
}

static uint8_t *enter_with_pages(size_t count)
{
    ((const struct method *)case_row())->enter();
    return map_untouched(count * PAGE);
}

static void holes_are_named(void)
{
    uint8_t *pages = enter_with_pages(100);
    uint8_t *hole = pages + 70 * PAGE;

    check_equal(munmap(hole, PAGE), 0);
    expect_fault(pages + 5, 99 * PAGE, true, hole, "mapped");
    expect_fault(hole - 1, 2, false, hole, "mapped");
    expect_fault(hole + 9, 1, false, hole + 9, "mapped");
    expect_fault(NULL, 8, false, NULL, "mapped");
    check_equal(attempt(pages, 70 * PAGE, true), 0);
    check_equal(attempt(hole + PAGE, 1, true), 0);
    check_equal(attempt(hole, 0, true), 0);
}

static void protection_is_checked(void)
{
    uint8_t *pages = enter_with_pages(8);

    check_equal(mprotect(pages + 2 * PAGE, PAGE, PROT_READ), 0);
    check_equal(mprotect(pages + 7 * PAGE, PAGE, PROT_NONE), 0);
    expect_fault(pages + 1, 4 * PAGE, true, pages + 2 * PAGE, "writable");
    expect_fault(pages, 7 * PAGE + 1, false, pages + 7 * PAGE, "readable");
    check_equal(attempt(pages, 7 * PAGE, false), 0);
}

static void ranges_beyond_the_address_space_are_refused(void)
{
    uint8_t *pages = enter_with_pages(1);

    check_equal(attempt(pages, SIZE_MAX, false), EFAULT);
    check(strstr(why, "past the end of the address space"));
    check_equal(attempt(pages, SIZE_MAX / 2, false), EFAULT);
    check_equal(attempt((void *)(UINTPTR_MAX / 2), PAGE, false), EFAULT);
}

static void pages_beyond_the_end_of_a_file_are_refused(void)
{
    const struct method *method = case_row();
    uint8_t *pages = enter_with_pages(3);
    int fd = memfd_create("short", 0);

    check_equal(ftruncate(fd, (off_t)PAGE + 1), 0);
    check(mmap(pages, 3 * PAGE, READ_WRITE, MAP_SHARED | MAP_FIXED, fd, 0) == pages);
    check_equal(attempt(pages, 2 * PAGE, true), 0);
    expect_fault(pages, 2 * PAGE + 1, true, pages + 2 * PAGE,
                 method->without_proc ? "readable" : "backed by its file");
}

static void long_file_names_do_not_confuse(void)
{
    char top[] = "/tmp/verbatim-XXXXXX";
    char name[NAME_MAX] = "";
    int depth = 8;
    uint8_t *pages = enter_with_pages(40);

    memset(name, '\n', sizeof(name) - 1);
    check(mkdtemp(top) && chdir(top) == 0);
    for (int i = 0; i < depth; i++)
        check(mkdir(name, 0700) == 0 && chdir(name) == 0);

    int fd = open("file", O_RDWR | O_CREAT, 0600);

    check_equal(ftruncate(fd, (off_t)PAGE), 0);
    check(mmap(pages + PAGE, PAGE, PROT_READ, MAP_PRIVATE | MAP_FIXED, fd, 0) != MAP_FAILED);
    check_equal(unlink("file"), 0);
    while (depth--)
        check(chdir("..") == 0 && rmdir(name) == 0);
    check(chdir("/") == 0 && rmdir(top) == 0);
    check_equal(attempt(pages, 40 * PAGE, false), 0);
    check(((const struct method *)case_row())->without_proc || strtoul(why, NULL, 10) == 38 * PAGE);
    expect_fault(pages, 40 * PAGE, true, pages + PAGE, "writable");
}

static void slower_routes_only_validate(void)
{
    uint8_t *pages = map_untouched(4 * PAGE);
    struct vb_share *share;

    check_equal(setenv("VERBATIM_ROUTE", "copy", 1), 0);
    expect_unshared(pages, 4 * PAGE, "VERBATIM_ROUTE");
    check(!is_shared(pages));
    check_equal(try_acquire(pages, 5 * PAGE, false, &share), EFAULT);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(holes_are_named, methods),
        CASE_FOR_EACH(protection_is_checked, methods),
        CASE_FOR_EACH(ranges_beyond_the_address_space_are_refused, methods),
        CASE_FOR_EACH(pages_beyond_the_end_of_a_file_are_refused, methods),
        CASE_FOR_EACH(long_file_names_do_not_confuse, methods),
        CASE(slower_routes_only_validate),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
