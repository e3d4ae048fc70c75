#include "memory/arena.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/fork.h"
#include "base/report.h"
#include "base/users.h"

#define FULL_SIZE (UINT64_C(1) << 62)
#define GAP (64 * VB_GIB)
#define SMALLEST_SIZE (2 * VB_ARENA_FIXED_SIZE)

static struct arena {
    pthread_mutex_t mutex;
    int fd;
    uint64_t size;
    uint64_t next_offset;
} arena = {.fd = -1};

static void lock_arena(void)
{
    pthread_mutex_lock(&arena.mutex);
}

static void unlock_arena(void)
{
    pthread_mutex_unlock(&arena.mutex);
}

static void forget_arena(void)
{
    vb_fd_close(arena.fd);
    arena = (struct arena){.fd = -1};
}

/* Growing a file past RLIMIT_FSIZE would kill the program with SIGXFSZ. */
static uint64_t allowed_size(void)
{
    struct rlimit limit;

    return getrlimit(RLIMIT_FSIZE, &limit) == 0 ? VB_MIN(limit.rlim_cur, FULL_SIZE) : FULL_SIZE;
}

static int create_file(void)
{
    uint64_t size = allowed_size();

    if (size < SMALLEST_SIZE)
        return vb_refuse(EFBIG,
                         "shared memory needs a sparse file of %" PRIu64 " bytes, and the limit on "
                         "file size (ulimit -f) is %" PRIu64,
                         SMALLEST_SIZE, size);

    int fd = vb_fd_lift(memfd_create(VB_ARENA_NAME, MFD_CLOEXEC | MFD_ALLOW_SEALING));

    if (fd < 0)
        return vb_refuse(errno, "no shared memory could be made: memfd_create: %m");
    if (ftruncate(fd, (off_t)size) != 0 ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
        int error = vb_refuse(errno, "shared memory could not be sized and sealed: %m");

        close(fd);
        return error;
    }
    vb_fd_tag(fd);
    arena.fd = fd;
    arena.size = size;
    arena.next_offset = VB_ARENA_FIXED_SIZE;
    return 0;
}

int vb_arena_open(void)
{
    vb_on_fork(forget_arena);
    vb_on_stop(VB_STOP_MEMORY, forget_arena);
    lock_arena();

    int error = arena.fd < 0 ? create_file() : 0;

    unlock_arena();
    return error;
}

int vb_arena_fd(void)
{
    return arena.fd;
}

bool vb_arena_has_gaps(void)
{
    return arena.size == FULL_SIZE;
}

int vb_arena_reserve(uint64_t length, uint64_t *offset)
{
    bool roomy = vb_arena_has_gaps();

    lock_arena();

    uint64_t start = vb_round_up(arena.next_offset, roomy ? VB_GIB : vb_page_size());
    bool fits = start <= arena.size && length <= arena.size - start;

    if (fits) {
        arena.next_offset = start + length + (roomy ? GAP : 0);
        *offset = start;
    }
    unlock_arena();
    return fits ? 0 : ENOSPC;
}

void vb_arena_release(uint64_t offset, uint64_t length)
{
    /* Not fallocate(3), a cancellation point: callers hold locks. */
    syscall(SYS_fallocate, arena.fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, length);
}

void *vb_map_shared(int fd, uint64_t offset, size_t length, bool writable)
{
    int protection = writable ? PROT_READ | PROT_WRITE : PROT_READ;
    void *mapping = mmap(NULL, length, protection, MAP_SHARED, fd, (off_t)offset);

    if (mapping == MAP_FAILED)
        return NULL;
    madvise(mapping, length, MADV_DONTFORK);
    madvise(mapping, length, MADV_DONTDUMP);
    return mapping;
}

bool vb_arena_is_sealed(int fd, uint64_t *size)
{
    int seals = fcntl(fd, F_GET_SEALS);
    struct stat status;

    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &status) != 0)
        return false;
    *size = (uint64_t)status.st_size;
    return true;
}

size_t vb_page_size(void)
{
    return (size_t)getpagesize();
}
