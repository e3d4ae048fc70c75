/* What ibv_reg_dmabuf_mr takes, refuses and holds. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>

#include "memories.h"

static struct ibv_pd *open_pd(void)
{
    return create_pd(open_device());
}

static void setting_withdraws_the_capability(void)
{
    check_equal(setenv("VERBATIM_DMABUF", "off", true), 0);

    struct ibv_pd *pd = open_pd();

    check_refused(ibv_reg_dmabuf_mr(pd, 0, 0, 0, -1, 0), EOPNOTSUPP);
    expect_silence();
    check_refused(ibv_reg_dmabuf_mr(pd, 0, 100, 0, make_memfd(100), 0), EOPNOTSUPP);
    expect_explanation("VERBATIM_DMABUF");
}

static const struct refusal {
    const char *name;
    uint64_t offset;
    size_t length;
    uint64_t iova;
    unsigned access;
    const char *fact;
} refusals[] = {
    {"no bytes", 0, 0, 0, 0, "length is 0"},
    {"past the end", 8, 9993, 8, 0, "only 10000 bytes"},
    {"from past the end", 10001, 1, 10001, 0, "only 10000 bytes"},
    {"a wrapping offset", UINT64_MAX, 2, UINT64_MAX, 0, "wraps"},
    {"a wrapping iova", 0, 8193, -UINT64_C(8192), 0, "wraps"},
    {"an iova elsewhere in its page", 8, 100, 16, 0, "offset and the iova"},
    {"remote write alone", 0, 100, 0, IBV_ACCESS_REMOTE_WRITE, "IBV_ACCESS_LOCAL_WRITE"},
    {"paged on demand", 0, 100, 0, IBV_ACCESS_ON_DEMAND, "access flags 0x40"},
    {"for windows", 0, 100, 0, IBV_ACCESS_MW_BIND, "access flags 0x10"},
};

static void bad_requests_are_refused(void)
{
    const struct refusal *row = case_row();
    struct ibv_pd *pd = open_pd();
    int fd = make_memfd(10000);

    dispose(keep_mr(ibv_reg_dmabuf_mr(pd, 8, 9992, 8, fd, IBV_ACCESS_RELAXED_ORDERING)));

    size_t mappings = count_shared_mappings();

    check_refused(ibv_reg_dmabuf_mr(pd, row->offset, row->length, row->iova, fd, (int)row->access),
                  EINVAL);
    expect_explanation("ibv_reg_dmabuf_mr", row->fact);
    check_equal(count_shared_mappings(), mappings);
}

static int reopen(int fd, int mode)
{
    char path[64];

    snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
    return open(path, mode | O_CLOEXEC);
}

static void other_descriptors_are_refused(void)
{
    struct ibv_pd *pd = open_pd();
    int ends[2];

    check_equal(pipe(ends), 0);
    check_refused(ibv_reg_dmabuf_mr(pd, 0, 1, 0, ends[0], 0), EINVAL);
    check_refused(ibv_reg_dmabuf_mr(pd, 0, 1, 0, open("/proc/self/status", O_RDONLY), 0), EINVAL);
    check_equal(count_explanations("neither a dma-buf nor a memfd"), 2);
    check_refused(ibv_reg_dmabuf_mr(pd, 0, 1, 0, make_memfd(0), 0), EINVAL);
    expect_explanation("empty");
    check_refused(ibv_reg_dmabuf_mr(pd, 0, 1, 0, 999999, 0), EBADF);
    expect_explanation("999999", "not open");
}

static void descriptor_limits_the_rights(void)
{
    struct ibv_pd *pd = open_pd();
    int fd = make_memfd(100);
    int read_only = reopen(fd, O_RDONLY);
    int sealed = make_memfd(100);

    /* The mapping that this one makes must not serve the others. */
    keep_mr(ibv_reg_dmabuf_mr(pd, 0, 100, 0, fd, FULL_ACCESS));
    keep_mr(ibv_reg_dmabuf_mr(pd, 0, 100, 0, read_only, IBV_ACCESS_REMOTE_READ));
    check_refused(ibv_reg_dmabuf_mr(pd, 0, 100, 0, read_only, FULL_ACCESS), EACCES);
    expect_explanation("read-only");
    check_refused(ibv_reg_dmabuf_mr(pd, 0, 100, 0, reopen(fd, O_WRONLY), 0), EACCES);
    check_equal(fcntl(sealed, F_ADD_SEALS, F_SEAL_WRITE), 0);
    check_refused(ibv_reg_dmabuf_mr(pd, 0, 100, 0, sealed, FULL_ACCESS), EPERM);
    expect_explanation("could not be mapped for writing");
}

static const struct unmappable {
    const char *name;
    struct exporter_faults faults;
    const char *fact;
} unmappables[] = {
    {"mmap is refused", {.mmap_error = EPERM}, "cannot map"},
    {"a touch faults", {.faults_when_touched = true}, "not read it"},
    {"the sync call is refused", {.sync_error = ENODEV}, "DMA_BUF_IOCTL_SYNC"},
};

static void buffer_out_of_the_cpus_reach_is_refused(void)
{
    const struct unmappable *row = case_row();
    struct ibv_pd *pd = open_pd();
    int fd = make_mock_dma_buf(MEMORY_SIZE).fd;

    dispose(keep_mr(ibv_reg_dmabuf_mr(pd, 0, 100, 0, fd, FULL_ACCESS)));

    size_t descriptors = count_descriptors();
    size_t mappings = count_shared_mappings();

    exporter_faults = row->faults;
    check_refused(ibv_reg_dmabuf_mr(pd, 0, 100, 0, fd, FULL_ACCESS), EOPNOTSUPP);
    expect_explanation("ibv_reg_dmabuf_mr", row->fact, "--dmabuf off");
    check(count_descriptors() == descriptors && count_shared_mappings() == mappings);
    check_equal(syncs_ended, syncs_started);
}

static void regions_of_a_buffer_share_its_mapping_and_descriptor(void)
{
    struct ibv_pd *pd = open_pd();
    int fds[] = {make_mock_dma_buf(MEMORY_SIZE).fd, make_memfd(MEMORY_SIZE)};

    dispose(keep_mr(ibv_reg_dmabuf_mr(pd, 0, 1, 0, fds[1], FULL_ACCESS)));

    size_t descriptors = count_descriptors();
    size_t mappings = count_shared_mappings();
    size_t mark = kept_so_far();

    for (uint64_t offset = 0; offset < 200 * 900; offset += 900) {
        for (size_t i = 0; i < COUNT_OF(fds); i++)
            keep_mr(ibv_reg_dmabuf_mr(pd, offset, 900, offset, fds[i], FULL_ACCESS));
    }
    check_equal(count_descriptors(), descriptors + COUNT_OF(fds));
    check_equal(count_shared_mappings(), mappings + COUNT_OF(fds));
    dispose_since(mark);
    check(count_descriptors() == descriptors && count_shared_mappings() == mappings);
}

static void memfd_that_has_grown_is_mapped_anew(void)
{
    struct end end = default_end();
    struct end other = default_end();
    int fd = make_memfd(100);

    connect_ends(&end, &other);
    keep_mr(ibv_reg_dmabuf_mr(other.pd, 0, 100, 0, fd, FULL_ACCESS));
    check_equal(ftruncate(fd, MIB), 0);

    struct ibv_mr *mr = keep_mr(ibv_reg_dmabuf_mr(other.pd, MIB / 2, 100, 0, fd, FULL_ACCESS));

    check(mr->addr == (void *)(MIB / 2) && mr->length == 100);
    fill_pattern(end.buffer, 100, 1);
    prepare(&end, IBV_WR_RDMA_WRITE, 100);
    redirect(&end, 0, mr->rkey);
    complete(&end, IBV_WC_SUCCESS);
    check_equal(pread(fd, other.buffer, 100, MIB / 2), 100);
    check_pattern(other.buffer, 100, 1);
    check_equal(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, 0),
                IBV_REREG_MR_ERR_INPUT);
    expect_explanation("ibv_rereg_mr", "dma-buf");
}

/* Its stretches would be mapped past the end of the file, if the trailer were believed. */
static void spoilt_export_is_an_ordinary_memfd(void)
{
    struct ibv_pd *pd = open_pd();
    uint64_t lies[] = {100 * MEMORY_SIZE, 64 * KIB};
    uint64_t offset;
    int fd;

    check_equal(verbatim_accelerator_export(allocate_on_device(MEMORY_SIZE, 0), &fd, &offset), 0);

    off_t size = lseek(fd, 0, SEEK_END);

    check_equal(pwrite(fd, lies, sizeof(lies), size - (off_t)sizeof(lies)), sizeof(lies));
    check_refused(ibv_reg_dmabuf_mr(pd, 0, lies[0], 0, fd, 0), EINVAL);
    expect_explanation("only", decimal((uint64_t)size));
}

/* Upstream's ibv_mr_init_attr and ibv_reg_mr_ex, which older headers lack. */
struct region_attributes {
    size_t length;
    int access;
    uint64_t comp_mask;
    uint64_t iova;
    void *addr;
    int fd;
    uint64_t fd_offset;
};

struct ibv_mr *reg_mr_ex(struct ibv_pd *pd,
                         const struct region_attributes *attr) __asm__("ibv_reg_mr_ex");

static void extended_registration_takes_a_descriptor(void)
{
    enum {
        IOVA = 1 << 0,
        ADDRESS = 1 << 1,
        FD = 1 << 2,
        FD_OFFSET = 1 << 3
    };
    struct ibv_pd *pd = open_pd();
    struct region_attributes attr = {100, 0, IOVA | FD | FD_OFFSET, 8, NULL, make_memfd(108), 8};

    check(keep_mr(reg_mr_ex(pd, &attr))->addr == (void *)8);
    attr.length++;
    check_refused(reg_mr_ex(pd, &attr), EINVAL);
    attr.comp_mask |= ADDRESS;
    check_refused(reg_mr_ex(pd, &attr), EOPNOTSUPP);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(setting_withdraws_the_capability),
        CASE_FOR_EACH(bad_requests_are_refused, refusals),
        CASE(other_descriptors_are_refused),
        CASE(descriptor_limits_the_rights),
        CASE_FOR_EACH(buffer_out_of_the_cpus_reach_is_refused, unmappables),
        CASE(regions_of_a_buffer_share_its_mapping_and_descriptor),
        CASE(memfd_that_has_grown_is_mapped_anew),
        CASE(spoilt_export_is_an_ordinary_memfd),
        CASE(extended_registration_takes_a_descriptor),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
