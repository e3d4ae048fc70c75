/* Memory that is shared already is offered as it is, unless that could kill a peer. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/vfs.h>

#include "memory/arena.h"
#include "pages/fixture.h"

#define LENGTH (32 * PAGE)

static int create_memfd(size_t length)
{
    int fd = memfd_create("file", 0);

    check_equal(ftruncate(fd, (off_t)length), 0);
    return fd;
}

static uint8_t *map_file(uint8_t *address, int fd, size_t offset, size_t length)
{
    check(mmap(address, length, READ_WRITE, MAP_SHARED | MAP_FIXED, fd, (off_t)offset) == address);
    return address;
}

static void a_memfd_is_shared_as_it_is(void)
{
    become_ordinary();

    int fd = create_memfd(2 * LENGTH);
    uint8_t *pages = map_file(map_untouched(LENGTH), fd, LENGTH, LENGTH);
    size_t descriptors = count_descriptors();
    struct vb_share *share = share_all(pages + 1, LENGTH - 1);
    struct vb_share *second = share_all(pages, LENGTH);

    check(strstr(why, "shared memory already"));
    check_equal(share->runs[0].offset, LENGTH + PAGE);
    check_equal(count_descriptors(), descriptors + 1);
    check(resident_pages(pages, LENGTH) <= 1);
    close(fd);
    vb_pages_release(second);
    check_reachable(share);
    vb_pages_release(share);
    check(is_shared(pages));
    check_equal(count_descriptors(), descriptors - 1);
}

static void posix_locks_survive(void)
{
    int fd = create_memfd(LENGTH);
    uint8_t *pages = map_file(map_untouched(LENGTH), fd, 0, LENGTH);
    struct flock lock = {.l_type = F_WRLCK};

    check_equal(fcntl(fd, F_SETLK, &lock), 0);
    vb_pages_release(share_all(pages, LENGTH));
    /* A lock of the other kind conflicts with it even within a process. */
    check_equal(fcntl(fd, F_OFD_GETLK, &lock), 0);
    check_equal(lock.l_type, F_WRLCK);
}

static uint8_t *map_many_files(size_t count)
{
    uint8_t *pages = map_untouched((count + 1) * PAGE);

    for (size_t i = 0; i < count; i++)
        map_file(pages + i * PAGE, create_memfd(PAGE), 0, PAGE);
    return pages;
}

static void a_region_may_span_files_and_private_pages(void)
{
    become_ordinary();

    struct vb_share *share = share_all(map_many_files(100), 101 * PAGE);

    check_equal(share->run_count, 101);
    check_equal(share->runs[100].fd, VB_RUN_IN_ARENA);
    check_reachable(share);
    vb_pages_release(share);
}

static void files_take_a_quarter_of_the_descriptors_at_most(void)
{
    check_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){128, 128}), 0);

    uint8_t *pages = map_many_files(64);
    size_t descriptors = count_descriptors();
    struct vb_share *share = acquire(pages, 64 * PAGE);

    check(strstr(why, "ulimit -n"));
    check_equal(share->run_count, 32);
    check_equal(count_descriptors(), descriptors + 32);
    vb_pages_release(share);
    check_equal(count_descriptors(), descriptors);
}

static void a_mapping_without_a_descriptor_needs_privilege(void)
{
    uint8_t *pages = mmap(NULL, LENGTH, READ_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    char path[80];

    snprintf(path, sizeof(path), "/proc/self/map_files/%zx-%zx", (size_t)pages,
             (size_t)pages + LENGTH);
    if (access(path, R_OK) == 0) {
        struct vb_share *share = share_all(pages, LENGTH);

        check_reachable(share);
        vb_pages_release(share);
    }
    become_ordinary();
    expect_unshared(pages, LENGTH, "no descriptor");
}

static void files_that_could_raise_sigbus_in_a_peer_are_not_offered(void)
{
    char path[] = "/dev/shm/verbatim-test-XXXXXX";
    int fd = mkstemp(path);
    struct statfs system;

    if (fd < 0)
        skip_case("/dev/shm is not writable");

    uint8_t *pages = map_file(map_untouched(LENGTH), fd, 0, LENGTH);
    struct vb_share *named = ftruncate(fd, (off_t)LENGTH) == 0 ? acquire(pages, LENGTH) : NULL;

    check_equal(unlink(path), 0);
    check(!named && strstr(why, "truncate"));
    check_equal(fstatfs(fd, &system), 0);
    if (system.f_blocks)
        expect_unshared(pages, LENGTH, "holes");
    fill_pattern(pages, LENGTH, 1);
    vb_pages_release(share_all(pages, LENGTH));
}

static void a_hugetlb_file_is_shared_in_whole_huge_pages(void)
{
    int fd = memfd_create("huge", MFD_HUGETLB);
    struct statfs system;

    if (fd < 0 || fstatfs(fd, &system) != 0)
        skip_case("the kernel has no hugetlb pages");

    size_t size = (size_t)system.f_bsize;
    uint8_t *pages = mmap(NULL, 2 * size, READ_WRITE, MAP_SHARED, fd, 0);

    if (pages == MAP_FAILED)
        skip_case("no huge pages can be reserved");
    expect_unshared(pages + PAGE, size, "whole huge pages");

    struct vb_share *share = share_all(pages + size, size);

    check_equal(share->runs[0].offset, size);
    vb_pages_release(share);
}

static void slabs_are_plain_runs_and_stay(void)
{
    uint64_t offset;

    /* It comes right after the offsets of an adoption. */
    struct vb_share *adopted = share_all(map_untouched(PAGE), PAGE);

    check_equal(vb_arena_reserve(LENGTH, &offset), 0);

    uint8_t *slab = vb_map_shared(vb_arena_fd(), offset, LENGTH, true);
    struct vb_share *share = share_all(slab + PAGE, 2 * PAGE);

    check_equal(share->runs[0].fd, VB_RUN_IN_ARENA);
    check_equal(share->runs[0].offset, offset + PAGE);
    fill_pattern(slab, LENGTH, 2);
    vb_pages_release(share);
    check_equal(munmap((void *)adopted->start, PAGE), 0);
    vb_pages_release(adopted);
    check(is_shared(slab + PAGE));
    check_pattern(slab, LENGTH, 2);
}

static void a_child_keeps_sharing_the_file_and_gets_no_descriptor(void)
{
    uint8_t *pages = map_file(map_untouched(LENGTH), create_memfd(LENGTH), 0, LENGTH);
    struct vb_share *share = share_all(pages, LENGTH);
    int descriptor = share->runs[0].fd;
    struct peer peer;

    if (fork_peer(&peer)) {
        check_equal(fcntl(descriptor, F_GETFD), -1);
        fill_pattern(pages, LENGTH, 3);
        vb_pages_release(share);
        finish_process();
    }
    join_child(peer);
    check_pattern(pages, LENGTH, 3);
    vb_pages_release(share);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(a_memfd_is_shared_as_it_is),
        CASE(posix_locks_survive),
        CASE(a_region_may_span_files_and_private_pages),
        CASE(files_take_a_quarter_of_the_descriptors_at_most),
        CASE(a_mapping_without_a_descriptor_needs_privilege),
        CASE(files_that_could_raise_sigbus_in_a_peer_are_not_offered),
        CASE(a_hugetlb_file_is_shared_in_whole_huge_pages),
        CASE(slabs_are_plain_runs_and_stay),
        CASE(a_child_keeps_sharing_the_file_and_gets_no_descriptor),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
