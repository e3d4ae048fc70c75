#include "pages/fixture.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>

#include "memory/arena.h"

_Thread_local char why[VB_SENTENCE_MAX];

int try_acquire(const void *address, size_t length, bool writable, struct vb_share **share)
{
    why[0] = '\0';

    int error = vb_pages_acquire((uintptr_t)address, length, writable, share, why);

    check(why[0]);
    return error;
}

struct vb_share *acquire(const void *address, size_t length)
{
    struct vb_share *share;

    if (try_acquire(address, length, false, &share) != 0)
        fail_case("the range was refused: %s", why);
    return share;
}

struct vb_share *acquire_whole(const void *address, size_t length)
{
    struct vb_share *share = acquire(address, length);

    if (!share || share->start != vb_round_up((uintptr_t)address, PAGE) ||
        share->end != vb_round_down((uintptr_t)address + length, PAGE))
        fail_case("not all of the range was shared: %s", why);
    return share;
}

void acquire_nothing(const void *address, size_t length, const char *words)
{
    if (acquire(address, length) || !strstr(why, words))
        fail_case("expected no share because of \"%s\", but %s", words, why);
}

static int open_run(const struct vb_run *run)
{
    struct stat status;
    char path[64];

    if (run->fd == VB_RUN_IN_ARENA)
        return dup(vb_arena_fd());
    snprintf(path, sizeof(path), "/proc/self/fd/%d", run->fd);
    check_equal(stat(path, &status), 0);
    check_equal(status.st_dev, run->device);
    check_equal(status.st_ino, run->inode);
    return open(path, O_RDWR);
}

uint8_t *map_as_peer(const struct vb_share *share)
{
    uint8_t *view = map_untouched(share->end - share->start);
    uint8_t *at = view;

    for (uint32_t i = 0; i < share->run_count; i++) {
        const struct vb_run *run = &share->runs[i];
        int fd = open_run(run);

        check(mmap(at, run->length, READ_WRITE, MAP_SHARED | MAP_FIXED, fd, (off_t)run->offset) ==
              at);
        close(fd);
        at += run->length;
    }
    check_equal(at - view, share->end - share->start);
    return view;
}

void unmap_as_peer(uint8_t *view, const struct vb_share *share)
{
    check_equal(munmap(view - PAGE, share->end - share->start + 2 * PAGE), 0);
}

void exchange_through(const struct vb_share *share)
{
    volatile uint8_t *own = (uint8_t *)share->start;
    volatile uint8_t *view = map_as_peer(share);

    for (size_t at = PAGE / 2; at < share->end - share->start; at += PAGE) {
        uint8_t byte = own[at];

        check_equal(view[at], byte);
        view[at] = ~byte;
        check_equal(own[at], (uint8_t)~byte);
        own[at] = byte;
        check_equal(view[at], byte);
    }
    unmap_as_peer((uint8_t *)view, share);
}

size_t arena_bytes(void)
{
    struct stat status;

    check_equal(fstat(vb_arena_fd(), &status), 0);
    return (size_t)status.st_blocks * 512;
}

static void as_started(void)
{
}

static void without_userfaultfd(void)
{
    become_ordinary();
    block_call(SYS_userfaultfd, EPERM);
}

static void with_privilege_and_a_thread(void)
{
    require_userfaultfd(true);
    start_sleeper();
}

static void with_sleeping_threads(void)
{
    become_ordinary();
    require_userfaultfd(false);
    start_sleeper();
    start_sleeper();
}

static void on_an_old_kernel(void)
{
    with_sleeping_threads();
    block_mapping_queries();
}

/* Which makes part of /proc/self root's. */
static void after_changing_user(void)
{
    struct sysinfo system;

    check_equal(sysinfo(&system), 0);
    if (system.totalswap)
        skip_case("such a process adopts nothing on a host with swap");
    with_sleeping_threads();
    check_equal(prctl(PR_SET_DUMPABLE, 0), 0);
}

const struct setting settings[] = {
    {"one thread", as_started},
    {"one thread, no userfaultfd", without_userfaultfd},
    {"privileged, threads", with_privilege_and_a_thread},
    {"ordinary user, sleeping threads", with_sleeping_threads},
    {"no PROCMAP_QUERY", on_an_old_kernel},
    {"not dumpable", after_changing_user},
};

void enter_setting(void)
{
    ((const struct setting *)case_row())->enter();
}
