/* libfabric's regions under --memlock. */
#include <sys/resource.h>
#include <unistd.h>

#include "fabric/side.h"

/* In a user namespace, since the host's root is exempt. */
static void allocated_regions_count_against_the_locked_memory_limit(void)
{
    const size_t limit = 16 * (size_t)getpagesize();
    struct side side = default_side();
    char *buffer = new_buffer(limit);
    struct fid_mr *first;
    struct fid_mr *second;

    enter_namespaces(0);
    check_equal(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){limit, limit}), 0);
    side.mr_mode = FI_MR_ALLOCATED;
    open_side(&side);
    check_equal(fi_mr_reg(side.domain, buffer, limit, FI_SEND, 0, 1, 0, &first, NULL), 0);
    check_equal(fi_mr_reg(side.domain, buffer, 1, FI_SEND, 0, 2, 0, &second, NULL), -FI_ENOMEM);
    expect_line("fi_mr_reg", "ulimit -l");
    check_equal(fi_close(&first->fid), 0);
    check_equal(fi_mr_reg(side.domain, buffer, 1, FI_SEND, 0, 2, 0, &second, NULL), 0);
    keep_fid(&second->fid);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(allocated_regions_count_against_the_locked_memory_limit),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
