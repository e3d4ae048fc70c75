/* --memlock, and the note of --check. */
#include <fcntl.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "host/fixture.h"
#include "support/hosts.h"

#define LIMIT (16 * page_size())

static void set_limit(rlim_t bytes)
{
    struct rlimit limit;

    check_equal(getrlimit(RLIMIT_MEMLOCK, &limit), 0);
    limit.rlim_cur = bytes;
    if (setrlimit(RLIMIT_MEMLOCK, &limit) != 0)
        skip_case("the hard limit on locked memory is too low");
}

static struct ibv_pd *open_without_privilege(const char *variable)
{
    setenv(variable, "1", true);
    set_limit(LIMIT);

    struct ibv_pd *pd = create_pd(open_device());

    if (geteuid() == 0)
        become_user(65534);
    return pd;
}

static void the_same_pages_count_each_time(void)
{
    struct ibv_pd *pd = open_without_privilege("VERBATIM_MEMLOCK");
    uint8_t *pages = allocate_pages(LIMIT / 2);
    struct ibv_mr *first = register_memory(pd, pages, LIMIT / 2, FULL_ACCESS);

    register_memory(pd, pages, LIMIT / 2, 0);
    check_refused(ibv_reg_mr(pd, pages, 1, 0), ENOMEM);
    expect_explanation("ibv_reg_mr", "ulimit -l", decimal(LIMIT / KIB));
    dispose(first);
    register_memory(create_pd(open_device()), pages, LIMIT / 2, 0);
    check_refused(ibv_reg_mr(pd, pages, 1, 0), ENOMEM);
}

static void every_page_that_is_touched_counts(void)
{
    struct ibv_pd *pd = open_without_privilege("VERBATIM_MEMLOCK");
    uint8_t *pages = allocate_pages(2 * LIMIT);

    check_refused(ibv_reg_mr(pd, pages + 1, LIMIT, 0), ENOMEM);
    register_memory(pd, pages + 1, LIMIT - 1, 0);
}

static void a_failed_registration_counts_for_nothing(void)
{
    struct ibv_pd *pd = open_without_privilege("VERBATIM_MEMLOCK");

    check_refused(ibv_reg_mr(pd, map_pages(LIMIT, PROT_NONE), LIMIT, 0), EFAULT);
    register_memory(pd, allocate_pages(LIMIT), LIMIT, 0);
}

static void paging_on_demand_pins_nothing(void)
{
    struct ibv_pd *pd = open_without_privilege("VERBATIM_MEMLOCK");

    register_memory(pd, allocate_pages(2 * LIMIT), 2 * LIMIT, IBV_ACCESS_ON_DEMAND);
}

static void a_limit_of_zero_forbids_pinning(void)
{
    struct ibv_pd *pd = open_without_privilege("VERBATIM_MEMLOCK");

    set_limit(0);
    check_refused(ibv_reg_mr(pd, allocate_pages(8), 8, 0), EPERM);
}

static void reregistering_needs_room_only_for_other_pages(void)
{
    struct ibv_pd *pd = open_without_privilege("VERBATIM_MEMLOCK");
    uint8_t *pages = allocate_pages(LIMIT);
    struct ibv_mr *mr = register_memory(pd, pages, LIMIT, 0);

    check_equal(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, FULL_ACCESS), 0);
    check_refused(ibv_reg_mr(pd, pages, 1, 0), ENOMEM);
    check(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, pages, 1, 0) != 0);
    check_equal(errno, ENOMEM);
    dispose(mr);
    register_memory(pd, pages, LIMIT, 0);
}

static void fill_the_limit(struct peer parent)
{
    register_memory(create_pd(open_device()), allocate_pages(LIMIT), LIMIT, 0);
}

static void a_child_starts_from_nothing(void)
{
    register_memory(open_without_privilege("VERBATIM_MEMLOCK"), allocate_pages(LIMIT), LIMIT, 0);
    join_child(spawn(fill_the_limit));
}

static void the_capability_lifts_the_limit(void)
{
    setenv("VERBATIM_MEMLOCK", "1", true);
    set_limit(LIMIT);

    uint8_t *pages = allocate_pages(2 * LIMIT);

    if (mlock(pages, 2 * LIMIT) != 0 || is_sanitized())
        skip_case("it needs CAP_IPC_LOCK, and mlock to show that");
    register_memory(create_pd(open_device()), pages, 2 * LIMIT, 0);
}

static void root_of_a_user_namespace_is_not_exempt(void)
{
    enter_namespaces(0);
    setenv("VERBATIM_MEMLOCK", "1", true);
    set_limit(LIMIT);
    check_refused(ibv_reg_mr(create_pd(open_device()), allocate_pages(2 * LIMIT), 2 * LIMIT, 0),
                  ENOMEM);
}

static const struct file_row {
    const char *name;
    const char *folder; /* NULL: a memfd */
    int flags;
    unsigned access;
    int error;
} files[] = {
    {"shared and written", "/var/tmp", MAP_SHARED, IBV_ACCESS_LOCAL_WRITE, EFAULT},
    {"shared, for windows", "/var/tmp", MAP_SHARED, IBV_ACCESS_MW_BIND, EFAULT},
    {"shared and only read", "/var/tmp", MAP_SHARED, IBV_ACCESS_REMOTE_READ},
    {"shared, on demand", "/var/tmp", MAP_SHARED, FULL_ACCESS | IBV_ACCESS_ON_DEMAND},
    {"private", "/var/tmp", MAP_PRIVATE, FULL_ACCESS},
    {"tmpfs", "/dev/shm", MAP_SHARED, FULL_ACCESS},
    {"memfd", NULL, MAP_SHARED, FULL_ACCESS},
};

/* The file is behind the second of two pages. */
static uint8_t *map_file(const struct file_row *row)
{
    int fd = row->folder ? open(row->folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600)
                         : memfd_create("file", MFD_CLOEXEC);
    uint8_t *pages = map_pages(2 * page_size(), PROT_READ | PROT_WRITE);
    struct statfs system;

    if (fd < 0 || fstatfs(fd, &system) != 0 || (row->error && system.f_type == TMPFS_MAGIC))
        skip_case("there is no file of that kind in %s", row->folder);
    check_equal(ftruncate(fd, (off_t)page_size()), 0);
    check(mmap(pages + page_size(), page_size(), PROT_READ | PROT_WRITE, row->flags | MAP_FIXED, fd,
               0) != MAP_FAILED);
    close(fd);
    return pages;
}

static void a_file_on_storage_is_not_pinned_for_writing(void)
{
    const struct file_row *row = case_row();
    struct ibv_pd *pd = open_without_privilege("VERBATIM_MEMLOCK");
    uint8_t *pages = map_file(row);

    register_memory(pd, pages, page_size(), row->access);
    if (!row->error) {
        register_memory(pd, pages, 2 * page_size(), row->access);
        return;
    }
    check_refused(ibv_reg_mr(pd, pages, page_size() + 1, row->access), row->error);
    expect_explanation(hex((uintptr_t)pages + page_size()), "file", "IBV_ACCESS_ON_DEMAND");
}

static void pass_the_limit_and_exit(struct peer parent)
{
    struct ibv_pd *pd = open_without_privilege("VERBATIM_CHECK");
    uint8_t *pages = allocate_pages(LIMIT);

    register_memory(pd, map_file(&files[0]), 2 * page_size(), FULL_ACCESS);
    register_memory(pd, pages, LIMIT, 0);
    dispose(register_memory(pd, pages, LIMIT, 0));
    check_refused(ibv_reg_mr(pd, map_pages(4 * LIMIT, PROT_NONE), 4 * LIMIT, 0), EFAULT);
    dispose_since(0);
    exit(0);
}

static void without_it_the_peak_is_only_noted(void)
{
    setenv("VERBATIM_ERROR_EXITCODE", "9", true);
    join_child(spawn(pass_the_limit_and_exit));
    expect_explanation("note", decimal((2 * LIMIT + 2 * page_size()) / KIB), "ulimit -l");
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(the_same_pages_count_each_time),
        CASE(every_page_that_is_touched_counts),
        CASE(a_failed_registration_counts_for_nothing),
        CASE(paging_on_demand_pins_nothing),
        CASE(a_limit_of_zero_forbids_pinning),
        CASE(reregistering_needs_room_only_for_other_pages),
        CASE(a_child_starts_from_nothing),
        CASE(the_capability_lifts_the_limit),
        CASE(root_of_a_user_namespace_is_not_exempt),
        CASE_FOR_EACH(a_file_on_storage_is_not_pinned_for_writing, files),
        CASE(without_it_the_peak_is_only_noted),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
