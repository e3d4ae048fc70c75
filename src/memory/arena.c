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
#include "memory/heap.h"
#include "memory/unlocked.h"

#define FULL_SIZE (UINT64_C(1) << 62)
/* Ranges take multiples of this with their gap, so that nearly any fits where another was. */
#define SLOT (2 * VB_ARENA_GAP)
#define SMALLEST_SIZE (2 * VB_ARENA_FIXED_SIZE)

struct vacancy {
    struct vacancy *next;
    uint64_t offset;
    uint64_t size;
};

static struct arena {
    pthread_mutex_t mutex;
    int fd;
    uint64_t size;
    uint64_t device;
    uint64_t inode;
    uint64_t next_offset;
    struct vacancy *vacancies;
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

static void close_arena(void)
{
    for (struct vacancy *next; arena.vacancies; arena.vacancies = next) {
        next = arena.vacancies->next;
        vb_heap_give(arena.vacancies, sizeof(*next));
    }
    forget_arena();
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
    struct stat status;

    if (fd < 0)
        return vb_refuse(errno, "no shared memory could be made: memfd_create: %m");
    if (ftruncate(fd, (off_t)size) != 0 || fstat(fd, &status) != 0 ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
        int error = vb_refuse(errno, "shared memory could not be sized and sealed: %m");

        close(fd);
        return error;
    }
    vb_fd_tag(fd);
    arena.fd = fd;
    arena.size = size;
    arena.device = status.st_dev;
    arena.inode = status.st_ino;
    arena.next_offset = VB_ARENA_FIXED_SIZE;
    return 0;
}

int vb_arena_open(void)
{
    vb_on_fork(forget_arena);
    vb_on_stop(VB_STOP_MEMORY, close_arena);
    lock_arena();

    int error = arena.fd < 0 ? create_file() : 0;

    unlock_arena();
    return error;
}

int vb_arena_fd(void)
{
    return arena.fd;
}

uint64_t vb_arena_inode(void)
{
    struct stat status;

    return arena.fd >= 0 && syscall(SYS_fstat, arena.fd, &status) == 0 &&
                   status.st_dev == arena.device && status.st_ino == arena.inode
               ? arena.inode
               : 0;
}

bool vb_arena_has_gaps(void)
{
    return arena.size == FULL_SIZE;
}

static uint64_t size_for(uint64_t length)
{
    return vb_arena_has_gaps() ? vb_round_up(length + VB_ARENA_GAP, SLOT)
                               : vb_round_up(length, vb_page_size());
}

/* Holds the mutex. */
static bool reuse(uint64_t size, uint64_t *offset)
{
    struct vacancy **link = &arena.vacancies;

    while (*link && (*link)->size != size)
        link = &(*link)->next;

    struct vacancy *found = *link;

    if (!found)
        return false;
    *offset = found->offset;
    *link = found->next;
    vb_heap_give(found, sizeof(*found));
    return true;
}

/* Holds the mutex. */
static bool extend(uint64_t size, uint64_t *offset)
{
    uint64_t start = vb_round_up(arena.next_offset, vb_arena_has_gaps() ? VB_GIB : vb_page_size());

    if (start > arena.size || size > arena.size - start)
        return false;
    arena.next_offset = start + size;
    *offset = start;
    return true;
}

int vb_arena_reserve(uint64_t length, uint64_t *offset)
{
    uint64_t size = size_for(length);

    lock_arena();

    bool fits = length < FULL_SIZE && (reuse(size, offset) || extend(size, offset));

    unlock_arena();
    return fits ? 0 : ENOSPC;
}

void vb_arena_free(uint64_t offset, uint64_t length)
{
    struct vacancy *vacancy = vb_heap_take(sizeof(*vacancy));

    vb_arena_release(offset, size_for(length));
    if (!vacancy)
        return;
    lock_arena();
    *vacancy = (struct vacancy){arena.vacancies, offset, size_for(length)};
    arena.vacancies = vacancy;
    unlock_arena();
}

void vb_arena_release(uint64_t offset, uint64_t length)
{
    /* Not fallocate(3), a cancellation point: callers hold locks. */
    syscall(SYS_fallocate, arena.fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, length);
}

void *vb_map_shared(int fd, uint64_t offset, size_t length, bool writable)
{
    int protection = writable ? PROT_READ | PROT_WRITE : PROT_READ;
    void *mapping = vb_map_unlocked(length, protection, MAP_SHARED, fd, offset);

    if (!mapping)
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
