/* What a mapping has besides its bytes is kept, or else its pages are not adopted. */
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/io_uring.h>
#include <linux/mempolicy.h>
#include <linux/userfaultfd.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include "pages/fixture.h"

#define LENGTH (8 * PAGE)
#define SYSCALL_MSEAL 462
#define ADVICE_GUARD_INSTALL 102

static const struct advice {
    const char *flag;
    int set;
    int clear;
} advice_rows[] = {
    {"dc", MADV_DONTFORK, MADV_DOFORK},     {"dd", MADV_DONTDUMP, MADV_DODUMP},
    {"hg", MADV_HUGEPAGE, MADV_NOHUGEPAGE}, {"nh", MADV_NOHUGEPAGE, MADV_HUGEPAGE},
    {"sr", MADV_SEQUENTIAL, MADV_NORMAL},   {"rr", MADV_RANDOM, MADV_SEQUENTIAL},
};

static void advise(void *pages, size_t length, int advice)
{
    if (madvise(pages, length, advice) != 0)
        skip_case("the kernel does not take advice %d", advice);
}

static void advice_is_kept(void)
{
    const struct advice *advice = case_row();
    uint8_t *pages = map_pattern(LENGTH, 1);

    advise(pages, LENGTH, advice->set);

    struct vb_share *share = share_all(pages + PAGE, 2 * PAGE);

    check(has_flag(pages + PAGE, advice->flag));
    vb_pages_release(share);
    check(has_flag(pages + PAGE, advice->flag));
    check_equal(mappings_in(pages, LENGTH), 1);
}

static void advice_given_meanwhile_is_kept(void)
{
    const struct advice *advice = case_row();
    uint8_t *pages = map_pattern(LENGTH, 1);
    struct vb_share *share = share_all(pages, LENGTH);

    advise(pages, LENGTH, advice->set);
    vb_pages_release(share);
    check(has_flag(pages, advice->flag) && !is_shared(pages));
    share = share_all(pages, LENGTH);
    advise(pages, LENGTH, advice->clear);
    vb_pages_release(share);
    check(!has_flag(pages, advice->flag));
}

static void protection_is_kept(void)
{
    uint8_t *pages = map_pattern(LENGTH, 2);

    check_equal(mprotect(pages, 2 * PAGE, PROT_READ), 0);
    check_equal(mprotect(pages + 2 * PAGE, PAGE, READ_WRITE | PROT_EXEC), 0);

    struct vb_share *share = share_all(pages, LENGTH);

    for (int round = 0; round < 2; round++) {
        check(!has_flag(pages, "wr") && !has_flag(pages, "ex"));
        check(has_flag(pages + 2 * PAGE, "wr") && has_flag(pages + 2 * PAGE, "ex"));
        check_equal(is_shared(pages), share != NULL);
        check_pattern(pages, LENGTH, 2);
        vb_pages_release(share);
        share = NULL;
    }
}

static void limit_locking(size_t bytes)
{
    if (setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){bytes, bytes}) != 0)
        skip_case("%zu bytes cannot be locked in memory", bytes);
}

/* With nothing to spare under the limit. Sanitizers make mlock(3) do nothing. */
static void a_lock_is_kept(void)
{
    uint8_t *pages = map_pattern(LENGTH, 3);

    become_ordinary();
    limit_locking(LENGTH);
    check_equal(syscall(SYS_mlock, pages, LENGTH), 0);

    struct vb_share *share = share_all(pages + PAGE, 2 * PAGE);

    check(has_flag(pages, "lo") && has_flag(pages + PAGE, "lo"));
    check_equal(status_number("VmLck:"), LENGTH / KIB);
    vb_pages_release(share);
    check(has_flag(pages + PAGE, "lo"));
    check_equal(mappings_in(pages, LENGTH), 1);
    check_equal(status_number("VmLck:"), LENGTH / KIB);

    limit_locking(PAGE);
    expect_unshared(pages, LENGTH, "locked");
    check(has_flag(pages, "lo"));
}

static void locking_future_mappings_fills_no_region(void)
{
    size_t length = MIB;
    uint8_t *pages = map_untouched(length);

    if (is_sanitized())
        skip_case("a sanitizer's own mappings cannot be locked");
    limit_locking(4 * MIB);
    check_equal(mlockall(MCL_FUTURE), 0);

    struct vb_share *share = share_all(pages, length);

    check(!has_flag(pages, "lo"));
    check(arena_bytes() <= PAGE);
    vb_pages_release(share);
    check(!has_flag(pages, "lo") && !is_shared(pages));
    check(resident_pages(pages, length) <= 1);
}

static int policy_at(void *address)
{
    int mode = -1;

    check_equal(syscall(SYS_get_mempolicy, &mode, NULL, 0L, address, (long)MPOL_F_ADDR), 0);
    return mode;
}

static void a_numa_policy_is_kept(void)
{
    uint8_t *pages = map_untouched(LENGTH);
    unsigned long nodes = 1;

    if (syscall(SYS_mbind, pages, LENGTH, (long)MPOL_BIND, &nodes, 2L, 0) != 0)
        skip_case("memory cannot be bound to NUMA node 0");

    struct vb_share *share = share_all(pages, LENGTH);

    check_equal(policy_at(pages), MPOL_BIND);
    vb_pages_release(share);
    check_equal(policy_at(pages), MPOL_BIND);
}

static bool wipe_on_fork(uint8_t *pages)
{
    return madvise(pages, LENGTH, MADV_WIPEONFORK) == 0;
}

static bool protect_by_key(uint8_t *pages)
{
    int key = pkey_alloc(0, 0);

    return key > 0 && pkey_mprotect(pages, LENGTH, READ_WRITE, key) == 0;
}

static bool seal(uint8_t *pages)
{
    return syscall(SYSCALL_MSEAL, pages, LENGTH, 0L) == 0;
}

static bool install_guard(uint8_t *pages)
{
    return madvise(pages + LENGTH - PAGE, PAGE, ADVICE_GUARD_INSTALL) == 0;
}

static bool handle_faults(uint8_t *pages)
{
    int fd = (int)syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY);
    struct uffdio_register range = {{(uintptr_t)pages, LENGTH}, UFFDIO_REGISTER_MODE_MISSING};

    return fd >= 0 && ioctl(fd, UFFDIO_API, &(struct uffdio_api){.api = UFFD_API}) == 0 &&
           ioctl(fd, UFFDIO_REGISTER, &range) == 0;
}

static bool grow_down(uint8_t *pages)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_GROWSDOWN;

    check(mmap(pages, LENGTH, READ_WRITE, flags, -1, 0) == pages);
    fill_pattern(pages, LENGTH, 4);
    return true;
}

static bool map_file_privately(uint8_t *pages)
{
    int fd = memfd_create("private", 0);

    check_equal(write(fd, pages, LENGTH), LENGTH);
    return mmap(pages, LENGTH, READ_WRITE, MAP_PRIVATE | MAP_FIXED, fd, 0) == pages;
}

static const struct property {
    const char *name;
    bool (*give)(uint8_t *pages);
    const char *flag;
    const char *words;
} properties[] = {
    {"MADV_WIPEONFORK", wipe_on_fork, "wf", "MADV_WIPEONFORK"},
    {"protection key", protect_by_key, "rd", "protection key"},
    {"mseal", seal, "sl", "sealed"},
    {"guard page", install_guard, "rd", ""},
    {"the program's userfaultfd", handle_faults, "um", "page faults"},
    {"MAP_GROWSDOWN", grow_down, "gd", "would lose"},
    {"private file mapping", map_file_privately, "rd", "private mapping of a file"},
};

static void what_cannot_be_kept_prevents_adoption(void)
{
    const struct property *property = case_row();
    uint8_t *pages = map_pattern(LENGTH, 4);

    if (!property->give(pages))
        skip_case("this machine has no %s", property->name);
    expect_unshared(pages, LENGTH, property->words);
    check(has_flag(pages, property->flag));
    check_equal(mappings_in(pages, LENGTH), 1);
    check_pattern(pages, LENGTH - PAGE, 4);
}

static void a_userfaultfd_registered_meanwhile_is_kept(void)
{
    uint8_t *pages = map_pattern(LENGTH, 5);
    struct vb_share *share = share_all(pages, LENGTH);

    if (!handle_faults(pages))
        skip_case("this machine has no userfaultfd");
    vb_pages_release(share);
    check(has_flag(pages, "um"));
    check_pattern(pages, LENGTH, 5);
}

static void private_hugetlb_pages_are_not_adopted(void)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB;
    void *pages = mmap(NULL, 2 * MIB, READ_WRITE, flags, -1, 0);

    if (pages == MAP_FAILED)
        skip_case("no huge pages can be reserved");
    expect_unshared(pages, 2 * MIB, "hugetlb");
}

struct ring {
    int fd;
    struct io_uring_params layout;
    uint8_t *queues;
    struct io_uring_sqe *entry;
};

static void open_ring(struct ring *ring)
{
    *ring = (struct ring){0};
    ring->fd = (int)syscall(SYS_io_uring_setup, 1, &ring->layout);
    if (ring->fd < 0)
        skip_case("io_uring is not available");
    ring->queues = mmap(NULL, PAGE, READ_WRITE, MAP_SHARED, ring->fd, IORING_OFF_SQ_RING);
    ring->entry = mmap(NULL, PAGE, READ_WRITE, MAP_SHARED, ring->fd, IORING_OFF_SQES);
    check(ring->queues != MAP_FAILED && ring->entry != MAP_FAILED);
}

static void pin_with_io_uring(struct ring *ring, void *buffer)
{
    struct iovec vector = {buffer, PAGE};

    open_ring(ring);
    if (syscall(SYS_io_uring_register, ring->fd, IORING_REGISTER_BUFFERS, &vector, 1) != 0)
        skip_case("io_uring may not pin a page");
}

static void submit(struct ring *ring, uint8_t operation, int fd, void *buffer)
{
    *ring->entry = (struct io_uring_sqe){
        .opcode = operation, .fd = fd, .addr = (uintptr_t)buffer, .len = sizeof("fresh")};
    ++*(_Atomic uint32_t *)(ring->queues + ring->layout.sq_off.tail);
    check_equal(syscall(SYS_io_uring_enter, ring->fd, 1, 0, 0, NULL, 0L), 1);
}

static void check_arrival(const struct ring *ring, const char *buffer)
{
    wait_until(syscall(SYS_io_uring_enter, ring->fd, 0, 1, IORING_ENTER_GETEVENTS, NULL, 0L) == 0);
    check_equal(((struct io_uring_cqe *)(ring->queues + ring->layout.cq_off.cqes))->res, 6);
    check(strcmp(buffer, "fresh") == 0);
}

static void check_fixed_read_arrives(struct ring *ring, char *buffer)
{
    int source = memfd_create("source", 0);

    check_equal(write(source, "fresh", 6), 6);
    submit(ring, IORING_OP_READ_FIXED, source, buffer);
    check_arrival(ring, buffer);
}

static void a_waiting_receive_prevents_adoption(void)
{
    char *pages = (char *)map_untouched(LENGTH);
    struct ring ring;
    int ends[2];

    vb_pages_release(share_all(pages, LENGTH));
    open_ring(&ring);
    check_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    submit(&ring, IORING_OP_RECV, ends[0], pages);
    expect_unshared(pages, LENGTH, "io_uring");
    check_equal(write(ends[1], "fresh", 6), 6);
    check_arrival(&ring, pages);
}

static void pinned_pages_are_not_adopted(void)
{
    enter_setting();

    char *pages = (char *)map_untouched(LENGTH);
    struct ring ring;

    pin_with_io_uring(&ring, pages);
    expect_unshared(pages, LENGTH, "pinned");
    check_fixed_read_arrives(&ring, pages);
}

static bool returns_with_the_next_release(const void *address, const struct vb_share *other)
{
    vb_pages_release(share_all((void *)other->start, PAGE));
    return !is_shared(address);
}

static void pinned_pages_go_back_only_when_unpinned(void)
{
    enter_setting();

    char *pages = (char *)map_untouched(LENGTH);
    struct vb_share *share = share_all(pages, LENGTH);
    struct vb_share *other = share_all(map_untouched(PAGE), PAGE);
    struct ring ring;

    pin_with_io_uring(&ring, pages);
    vb_pages_release(share);
    check_fixed_read_arrives(&ring, pages);
    check_equal(close(ring.fd), 0);
    check(!returns_with_the_next_release(pages, other));
    check_equal(munmap(ring.queues, PAGE) | munmap(ring.entry, PAGE), 0);
    wait_until(returns_with_the_next_release(pages, other));
    vb_pages_release(other);
    check(strcmp(pages, "fresh") == 0);
}

static void a_gpu_runtime_prevents_adoption(void)
{
    uint8_t *pages = map_untouched(LENGTH);
    void *runtime = dlopen(MOCK_GPU_RUNTIME, RTLD_NOW);

    check(runtime);
    expect_unshared(pages, LENGTH, "GPU runtime");
    check_equal(dlclose(runtime), 0);
    vb_pages_release(share_all(pages, LENGTH));
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(advice_is_kept, advice_rows),
        CASE_FOR_EACH(advice_given_meanwhile_is_kept, advice_rows),
        CASE(protection_is_kept),
        CASE(a_lock_is_kept),
        CASE(locking_future_mappings_fills_no_region),
        CASE(a_numa_policy_is_kept),
        CASE_FOR_EACH(what_cannot_be_kept_prevents_adoption, properties),
        CASE(a_userfaultfd_registered_meanwhile_is_kept),
        CASE(private_hugetlb_pages_are_not_adopted),
        CASE_FOR_EACH(pinned_pages_are_not_adopted, settings),
        CASE_FOR_EACH(pinned_pages_go_back_only_when_unpinned, settings),
        CASE(a_waiting_receive_prevents_adoption),
        CASE(a_gpu_runtime_prevents_adoption),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
