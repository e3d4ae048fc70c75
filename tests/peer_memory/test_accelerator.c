/* <verbatim/accelerator.h>. */
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "memories.h"

#define PAGE ((size_t)VERBATIM_ACCELERATOR_PAGE_SIZE)
#define CONTIGUOUS VERBATIM_ACCELERATOR_CONTIGUOUS

static uint8_t bytes[MEMORY_SIZE];

static void cpu_faults_on_its_addresses(void)
{
    uint8_t *device = allocate_on_device(MEMORY_SIZE, 0);

    check_equal((uintptr_t)device % PAGE, 0);
    register_memory(create_pd(open_device()), device, MEMORY_SIZE, FULL_ACCESS);
    check(!cpu_can_read(device) && !cpu_can_read(device + MEMORY_SIZE - 1));
}

static const struct shape {
    const char *name;
    size_t size;
    unsigned flags;
    size_t runs;
} shapes[] = {
    {"one byte", 1, 0, 1},
    {"scattered", 5 * PAGE - 1, 0, 5},
    {"contiguous", 5 * PAGE - 1, CONTIGUOUS, 1},
    {"the most pages that are each a run", 64 * MIB, 0, 1024},
    {"a page more", 64 * MIB + 1, 0, 513},
    {"16 GiB", 16384 * MIB, 0, 1024},
};

static void runs_are_as_asked_for(void)
{
    const struct shape *shape = case_row();
    uint8_t *device = allocate_on_device(shape->size, shape->flags);
    const struct verbatim_peer_range *range;
    const void *view;
    size_t at = 0;

    check_equal(verbatim_peer_pin(device, shape->size, &range), 0);
    check(range->start == device && range->pages.page_size == PAGE);
    check_equal(range->pages.run_count, shape->runs);
    check_equal(verbatim_peer_map(range, &view), 0);
    for (size_t i = 0; i < shape->runs; at += range->pages.runs[i++].length) {
        const struct verbatim_peer_run *run = &range->pages.runs[i];
        uint8_t mark = pattern_byte(1, i);
        uint8_t found;

        check(i == 0 || run->offset != run[-1].offset + run[-1].length);
        check_equal(verbatim_accelerator_copy_in(device + at, &mark, 1), 0);
        check_equal(pread(run->fd, &found, 1, (off_t)run->offset), 1);
        check(found == mark && ((const uint8_t *)view)[at] == mark);
    }
    check(at == range->length && at - shape->size < PAGE);
    check_equal(verbatim_peer_unpin(range), 0);
}

static void part_of_an_allocation_has_only_its_own_pages(void)
{
    uint8_t *device = allocate_on_device(MEMORY_SIZE, 0);
    const struct verbatim_peer_range *range;
    const void *view;

    fill_pattern(bytes, MEMORY_SIZE, 1);
    check_equal(verbatim_accelerator_copy_in(device, bytes, MEMORY_SIZE), 0);
    check_equal(verbatim_peer_pin(device + 2 * PAGE - 1, 2, &range), 0);
    check(range->start == device + PAGE && range->pages.run_count == 2);
    check_equal(verbatim_peer_map(range, &view), 0);
    check_pattern_from(view, 2 * PAGE, 1, PAGE);
    dispose(device);
    check(!cpu_can_read(view));
    check_equal(verbatim_peer_unpin(range), 0);
}

static void copies_cross_runs_and_stay_inside(void)
{
    const size_t size = MEMORY_SIZE - 100;
    uint8_t *device = allocate_on_device(size, 0);

    fill_pattern(bytes, 2 * PAGE, 1);
    check_equal(verbatim_accelerator_copy_in(device + 7, bytes, 2 * PAGE), 0);
    check_equal(verbatim_accelerator_copy_in(device + 1, bytes, size), EINVAL);
    check_equal(verbatim_accelerator_copy_in(device + size, bytes, 1), EINVAL);
    check_equal(verbatim_accelerator_copy_out(bytes, device + 1, SIZE_MAX), EINVAL);
    expect_explanation("copy_in", "past the end", decimal(size));
    check_equal(verbatim_accelerator_copy_out(bytes, device, size), 0);
    check_zeros(bytes, 7);
    check_pattern(bytes + 7, 2 * PAGE, 1);
    check_zeros(bytes + 7 + 2 * PAGE, size - 7 - 2 * PAGE);
    check_equal(verbatim_accelerator_copy_in(bytes, bytes, 1), EINVAL);
    expect_explanation("not the accelerator's memory");
    check_equal(verbatim_accelerator_copy_in(device, device + PAGE, 1), EFAULT);
    expect_explanation("accelerator memory too");
    check_equal(verbatim_accelerator_copy_out(NULL, device, 1), EFAULT);
    check_equal(verbatim_accelerator_copy_out(NULL, NULL, 0), 0);
}

static void region_stays_within_one_allocation(void)
{
    struct ibv_pd *pd = create_pd(open_device());
    uint8_t *first = allocate_on_device(100, 0);
    uint8_t *second = allocate_on_device(100, 0);

    check(second == first + PAGE);
    register_memory(pd, first, PAGE, FULL_ACCESS);
    check_refused(ibv_reg_mr(pd, first, PAGE + 1, FULL_ACCESS), EFAULT);
    expect_explanation("past the end", hex((uintptr_t)first));
    dispose(second);
    check_refused(ibv_reg_mr(pd, second, 100, FULL_ACCESS), EFAULT);
    expect_explanation("was freed", hex((uintptr_t)second));
}

static void freed_addresses_come_back_as_zeros(void)
{
    uint8_t *first = allocate_on_device(2 * PAGE, 0);
    uint8_t *second = allocate_on_device(PAGE, 0);

    fill_pattern(bytes, PAGE, 1);
    check_equal(verbatim_accelerator_copy_in(first, bytes, PAGE), 0);
    dispose(first);
    check(allocate_on_device(3 * PAGE, 0) == second + PAGE);
    check(allocate_on_device(PAGE, 0) == first);
    check(allocate_on_device(PAGE, 0) == first + PAGE);
    check_equal(verbatim_accelerator_copy_out(bytes, first, PAGE), 0);
    check_zeros(bytes, PAGE);
}

static void free_gives_the_memory_back_under_a_region(void)
{
    uint8_t *device = allocate_on_device(MEMORY_SIZE, CONTIGUOUS);
    const struct verbatim_peer_range *range;
    struct stat status;

    register_memory(create_pd(open_device()), device, MEMORY_SIZE, FULL_ACCESS);
    check_equal(verbatim_peer_pin(device, 1, &range), 0);
    check_equal(verbatim_accelerator_copy_in(device, bytes, MEMORY_SIZE), 0);
    check(fstat(range->pages.runs->fd, &status) == 0 && status.st_blocks > 0);
    dispose(device);
    check(fstat(range->pages.runs->fd, &status) == 0 && status.st_blocks == 0);
    check_equal(verbatim_peer_unpin(range), 0);
}

static void cycles_leave_nothing_behind(void)
{
    struct ibv_pd *pd = create_pd(open_device());
    size_t descriptors = 0;
    size_t mappings = 0;

    for (int round = 0; round < 20; round++) {
        uint8_t *device = allocate_on_device(MEMORY_SIZE, 0);
        struct ibv_mr *mr = register_memory(pd, device, MEMORY_SIZE, FULL_ACCESS);

        dispose(round % 2 ? (void *)device : mr);
        dispose(round % 2 ? (void *)mr : device);
        descriptors = round ? descriptors : count_descriptors();
        mappings = round ? mappings : count_shared_mappings();
    }
    check_equal(count_descriptors(), descriptors);
    check_equal(count_shared_mappings(), mappings);
}

static void contiguous_export_maps_in_order(void)
{
    uint8_t *device = allocate_on_device(MEMORY_SIZE, CONTIGUOUS);
    uint64_t offset;
    int fd;

    fill_pattern(bytes, MEMORY_SIZE, 1);
    check_equal(verbatim_accelerator_copy_in(device, bytes, MEMORY_SIZE), 0);
    check_equal(verbatim_accelerator_export(device + PAGE + 5, &fd, &offset), 0);
    check_equal(offset, PAGE + 5);
    check(ftruncate(fd, 0) != 0);

    void *mapping = mmap(NULL, MEMORY_SIZE, PROT_READ, MAP_SHARED, fd, 0);

    check(mapping != MAP_FAILED);
    check_pattern(mapping, MEMORY_SIZE, 1);
}

static void another_process_imports_a_scattered_export(void)
{
    uint8_t *device = allocate_on_device(MEMORY_SIZE, 0);
    uint64_t offset;
    struct peer peer;
    int fd;

    check_equal(verbatim_accelerator_export(device, &fd, &offset), 0);
    if (fork_peer(&peer)) {
        struct end writer = default_end();
        struct end reader = default_end();

        check_equal(verbatim_accelerator_copy_out(bytes, device, 1), EINVAL);
        check(allocate_on_device(1, 0) != device);
        writer.size = MEMORY_SIZE;
        connect_ends(&writer, &reader);
        check_refused(ibv_reg_dmabuf_mr(reader.pd, 0, MEMORY_SIZE + 1, 0, fd, 0), EINVAL);
        fill_pattern(writer.buffer, MEMORY_SIZE, 1);
        prepare(&writer, IBV_WR_RDMA_WRITE, MEMORY_SIZE);
        redirect(&writer, 0,
                 keep_mr(ibv_reg_dmabuf_mr(reader.pd, 0, MEMORY_SIZE, 0, fd, FULL_ACCESS))->rkey);
        complete(&writer, IBV_WC_SUCCESS);
        finish_process();
    }
    join_child(peer);
    check_equal(verbatim_accelerator_copy_out(bytes, device, MEMORY_SIZE), 0);
    check_pattern(bytes, MEMORY_SIZE, 1);
}

static void child_holds_none_of_the_descriptors(void)
{
    size_t before = count_descriptors();
    struct peer peer;

    allocate_on_device(1, 0);
    if (fork_peer(&peer)) {
        check_equal(count_descriptors(), before + 1); /* the socket to its parent */
        finish_process();
    }
}

static void bad_arguments_are_refused(void)
{
    uint8_t *device = allocate_on_device(100, 0);
    void *address = device;
    uint64_t offset;
    int fd = 0;

    check_equal(verbatim_accelerator_alloc(0, 0, &address), EINVAL);
    check(!address);
    check_equal(verbatim_accelerator_alloc(1, 2, &address), EINVAL);
    check_equal(verbatim_accelerator_alloc(1, 0, NULL), EINVAL);
    check_equal(verbatim_accelerator_alloc(SIZE_MAX, 0, &address), ENOMEM);
    check_equal(verbatim_accelerator_alloc((size_t)256 << 30, 0, &address), ENOMEM);
    expect_explanation("no gap");
    check_equal(verbatim_accelerator_export(bytes, &fd, &offset), EINVAL);
    check_equal(fd, -1);
    check_equal(verbatim_accelerator_export(device, NULL, &offset), EINVAL);
    check_equal(verbatim_accelerator_free(NULL), 0);
    check_equal(verbatim_accelerator_free(bytes), EINVAL);
    check_equal(verbatim_accelerator_free(device + 1), EINVAL);
    expect_explanation("starts at", hex((uintptr_t)device));
    dispose(device);
    check_equal(verbatim_accelerator_free(device), EINVAL);
    expect_explanation("verbatim_accelerator_free", "was freed");
}

static void check_limit(int resource, rlim_t value, int error, const char *fact)
{
    struct rlimit before;
    void *address;

    check_equal(getrlimit(resource, &before), 0);
    check_equal(setrlimit(resource, &(struct rlimit){value, before.rlim_max}), 0);
    check_equal(verbatim_accelerator_alloc(2 * MIB, 0, &address), error);
    check_equal(setrlimit(resource, &before), 0);
    expect_explanation(fact);
}

static void limits_of_the_process_are_named(void)
{
    check_limit(RLIMIT_FSIZE, MIB, EFBIG, "ulimit -f");
    check_limit(RLIMIT_NOFILE, 3, EMFILE, "ulimit -n");
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(cpu_faults_on_its_addresses),
        CASE_FOR_EACH(runs_are_as_asked_for, shapes),
        CASE(part_of_an_allocation_has_only_its_own_pages),
        CASE(copies_cross_runs_and_stay_inside),
        CASE(region_stays_within_one_allocation),
        CASE(freed_addresses_come_back_as_zeros),
        CASE(free_gives_the_memory_back_under_a_region),
        CASE(cycles_leave_nothing_behind),
        CASE(contiguous_export_maps_in_order),
        CASE(another_process_imports_a_scattered_export),
        CASE(child_holds_none_of_the_descriptors),
        CASE(bad_arguments_are_refused),
        CASE(limits_of_the_process_are_named),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
