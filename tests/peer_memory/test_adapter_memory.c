/* ibv_alloc_dm, its copies and its regions. */
#include "support/support.h"

#define DM_ACCESS (FULL_ACCESS | IBV_ACCESS_ZERO_BASED)

static int free_dm(void *dm)
{
    return ibv_free_dm(dm);
}

static struct ibv_dm *try_alloc(struct ibv_context *context, size_t length, uint32_t log_alignment)
{
    return ibv_alloc_dm(context, &(struct ibv_alloc_dm_attr){length, log_alignment});
}

static struct ibv_dm *alloc(struct ibv_context *context, size_t length, uint32_t log_alignment)
{
    struct ibv_dm *dm = try_alloc(context, length, log_alignment);

    check(dm && dm->context == context);
    return keep(dm, free_dm);
}

static size_t capacity(struct ibv_context *context)
{
    struct ibv_device_attr_ex attr;

    check_equal(ibv_query_device_ex(context, NULL, &attr), 0);
    check(attr.max_dm_size > 0);
    return attr.max_dm_size;
}

static void there_is_as_much_as_is_reported(void)
{
    struct ibv_context *context = open_device();
    size_t all = capacity(context);

    check_refused(try_alloc(context, all + 1, 0), ENOMEM);
    check_refused(try_alloc(context, SIZE_MAX, 0), ENOMEM);

    struct ibv_dm *whole = alloc(context, all, 0);

    check_refused(try_alloc(open_device(), 1, 0), ENOMEM);
    expect_explanation("ibv_alloc_dm of 1 ", "max_dm_size", decimal(all));
    dispose(whole);
    alloc(context, all / 2, 0);
    alloc(context, all / 2, 0);
}

static void alignment_uses_up_room(void)
{
    struct ibv_context *context = open_device();
    uint32_t log_half = (uint32_t)__builtin_ctzll(capacity(context)) - 1;

    alloc(context, 4, 32);
    alloc(context, 4, log_half);
    check_refused(try_alloc(context, 4, log_half), ENOMEM);
    check_refused(try_alloc(context, capacity(context) / 2, 0), ENOMEM);
    alloc(context, 4, log_half - 1);
}

static void allocations_are_apart_and_start_as_zeros(void)
{
    struct ibv_context *context = open_device();
    struct ibv_dm *dms[5];
    uint8_t bytes[100];

    for (size_t i = 0; i < COUNT_OF(dms); i++) {
        dms[i] = alloc(context, sizeof(bytes), 0);
        check(i == 0 || dms[i]->handle != dms[i - 1]->handle);
        fill_pattern(bytes, sizeof(bytes), i);
        check_equal(ibv_memcpy_to_dm(dms[i], 0, bytes, sizeof(bytes)), 0);
    }
    dispose(dms[2]);
    dms[2] = alloc(context, sizeof(bytes), 0);
    for (size_t i = 0; i < COUNT_OF(dms); i++) {
        check_equal(ibv_memcpy_from_dm(bytes, dms[i], 4, 96), 0);
        if (i == 2)
            check_zeros(bytes, 96);
        else
            check_pattern_from(bytes, 96, i, 4);
    }
}

static void copies_are_bounded_and_aligned(void)
{
    static const struct {
        uint64_t offset;
        size_t length;
        int error;
    } copies[] = {{2, 4, EINVAL},
                  {4, 2, EINVAL},
                  {100, 4, EFAULT},
                  {0, 104, EFAULT},
                  {UINT64_MAX - 3, 8, EFAULT},
                  {100, 0, 0}};
    struct ibv_dm *dm = alloc(open_device(), 100, 0);
    uint8_t bytes[104];

    fill_pattern(bytes, sizeof(bytes), 1);
    for (size_t i = 0; i < COUNT_OF(copies); i++) {
        check_equal(ibv_memcpy_to_dm(dm, copies[i].offset, bytes, copies[i].length),
                    copies[i].error);
        check_equal(ibv_memcpy_from_dm(bytes, dm, copies[i].offset, copies[i].length),
                    copies[i].error);
    }
    expect_explanation("ibv_memcpy_to_dm", "multiples of 4");
    expect_explanation("ibv_memcpy_from_dm", "has 100 bytes");
    check_pattern(bytes, sizeof(bytes), 1);
    check_equal(ibv_memcpy_from_dm(bytes, dm, 0, 100), 0);
    check_zeros(bytes, 100);
}

static void bad_requests_are_refused(void)
{
    struct ibv_pd *pd = create_pd(open_device());
    struct ibv_dm *dm = alloc(pd->context, 100, 0);

    check_refused(try_alloc(pd->context, 0, 0), EINVAL);
    check_refused(try_alloc(pd->context, 4, 64), EINVAL);
    check_refused(ibv_alloc_dm(pd->context, &(struct ibv_alloc_dm_attr){4, 0, 1}), EINVAL);
    check_refused(ibv_reg_dm_mr(pd, dm, 0, 100, FULL_ACCESS), EINVAL);
    expect_explanation("IBV_ACCESS_ZERO_BASED");
    check_refused(ibv_reg_dm_mr(pd, dm, 4, 97, DM_ACCESS), EINVAL);
    check_refused(ibv_reg_dm_mr(pd, dm, UINT64_MAX, 2, DM_ACCESS), EINVAL);
    expect_explanation("ibv_reg_dm_mr", "only 100 bytes");
    check_refused(ibv_reg_dm_mr(pd, dm, 0, 100, DM_ACCESS | IBV_ACCESS_ON_DEMAND), EINVAL);
    check_refused(ibv_reg_dm_mr(create_pd(open_device()), dm, 0, 100, DM_ACCESS), EINVAL);
    expect_explanation("another context");
}

static void region_keeps_its_memory(void)
{
    struct ibv_pd *pd = create_pd(open_device());
    struct ibv_dm *dm = alloc(pd->context, 100, 0);
    struct ibv_mr *mr = keep_mr(ibv_reg_dm_mr(pd, dm, 4, 96, DM_ACCESS));

    check(!mr->addr && mr->length == 96);
    check_equal(ibv_free_dm(dm), EBUSY);
    expect_explanation("ibv_free_dm", "memory region", hex(mr->lkey));
    check_equal(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, 0),
                IBV_REREG_MR_ERR_CMD);
}

static void closing_the_device_frees_it(void)
{
    struct ibv_context *context = open_device();
    struct ibv_dm *dm = try_alloc(context, capacity(context), 0);

    check(dm && ibv_reg_dm_mr(ibv_alloc_pd(context), dm, 0, 100, DM_ACCESS));
    dispose(context);
    context = open_device();
    alloc(context, capacity(context), 0);
}

static void child_has_memory_of_its_own(void)
{
    struct ibv_pd *pd = create_pd(open_device());
    struct ibv_dm *dm = alloc(pd->context, capacity(pd->context), 0);
    uint32_t word = 1;
    struct peer peer;

    if (fork_peer(&peer)) {
        check_equal(ibv_memcpy_to_dm(dm, 0, &word, 4), EIO);
        check_refused(ibv_reg_dm_mr(pd, dm, 0, 4, DM_ACCESS), EIO);
        check_equal(ibv_free_dm(dm), EIO);
        check_equal(ibv_memcpy_to_dm(alloc(pd->context, capacity(pd->context), 0), 0, &word, 4), 0);
        finish_process();
    }
    join_child(peer);
    check(ibv_memcpy_from_dm(&word, dm, 0, 4) == 0 && word == 0);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(there_is_as_much_as_is_reported),
        CASE(alignment_uses_up_room),
        CASE(allocations_are_apart_and_start_as_zeros),
        CASE(copies_are_bounded_and_aligned),
        CASE(bad_requests_are_refused),
        CASE(region_keeps_its_memory),
        CASE(closing_the_device_frees_it),
        CASE(child_has_memory_of_its_own),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
