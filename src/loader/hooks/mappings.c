/*
 * The calls that change a mapping. The core hears of each first, and then it is passed on with no
 * lock held, so that the registration caches of UCX, libfabric and Open MPI see it as they would.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "loader/hooks/hooks.h"
#include "loader/interpose.h"

#define MREMAP_WITH_TARGET (MREMAP_FIXED | 4 /* MREMAP_DONTUNMAP */)

atomic_bool vb_hooks_are_patched;

/* Ours, whichever library the name leads to. */
static void *own_mremap(void *from, size_t length, size_t new_length, int flags, ...)
    __attribute__((alias("mremap")));

struct range {
    uintptr_t start;
    uintptr_t end;
};

/* Empty if the hooks have nothing to do, or the kernel will refuse the address. */
static struct range pages_of(const void *address, size_t length)
{
    uintptr_t start = (uintptr_t)address;
    uintptr_t end = vb_page_up(start + length);

    return vb_hooks_apply() && start == vb_page_up(start) && start < end
               ? (struct range){start, end}
               : (struct range){0};
}

static bool is_concerned(struct range range)
{
    return range.end && vb_pages_concern(range.start, range.end);
}

static int as_result(int error)
{
    errno = error ? error : errno;
    return error ? -1 : 0;
}

void vb_before_munmap(void *address, size_t length)
{
    struct range range = pages_of(address, length);

    if (range.end)
        vb_pages_will_unmap(range.start, range.end);
}

DEFINE(int, munmap, void *address, size_t length)
{
    vb_before_munmap(address, length);
    return NEXT(munmap)(address, length);
}

/* A call that is refused leaves the old pages, so it is tried elsewhere first. */
void vb_before_mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
    struct range range = flags & MAP_FIXED ? pages_of(address, length) : (struct range){0};

    if ((flags & MAP_FIXED_NOREPLACE) || !is_concerned(range))
        return;

    int saved_errno = errno;
    long trial =
        syscall(SYS_mmap, NULL, length, (long)protection,
                (long)(flags & ~(MAP_FIXED | MAP_POPULATE | MAP_LOCKED)), (long)fd, offset);
    bool is_refused = trial == -1 && errno != ENOMEM;

    if (trial != -1)
        syscall(SYS_munmap, trial, length);
    errno = saved_errno;
    if (!is_refused)
        vb_pages_will_unmap(range.start, range.end);
}

DEFINE(void *, mmap, void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
    __typeof__(our_mmap) *next = NEXT(mmap);

    vb_before_mmap(address, length, protection, flags, fd, offset);
    return next ? next(address, length, protection, flags, fd, offset)
                : (void *)(intptr_t)as_result(ENOMEM);
}

ALIAS(mmap64, mmap);

bool vb_instead_of_madvise(void *address, size_t length, int advice, long *result)
{
    struct range range = pages_of(address, length);
    int error;

    if (!range.end || !vb_pages_will_advise(range.start, range.end, advice, &error))
        return false;
    *result = as_result(error);
    return true;
}

DEFINE(int, madvise, void *address, size_t length, int advice)
{
    long result;

    return vb_instead_of_madvise(address, length, advice, &result)
               ? (int)result
               : NEXT(madvise)(address, length, advice);
}

void vb_before_mprotect(void *address, size_t length, int protection)
{
    struct range range = pages_of(address, length);

    /* UCX does this from a constructor that runs before ours. */
    if ((protection & PROT_WRITE) &&
        (uintptr_t)own_mremap - (uintptr_t)address < vb_page_up(length))
        vb_store_relaxed(&vb_hooks_are_patched, true);
    if (range.end)
        vb_pages_will_protect(range.start, range.end, protection);
}

long vb_after_mprotect(void *address, size_t length, int protection, long result)
{
    struct range range = pages_of(address, length);

    if (range.end && result == 0)
        vb_pages_did_protect(range.start, range.end, protection);
    return result;
}

DEFINE(int, mprotect, void *address, size_t length, int protection)
{
    vb_before_mprotect(address, length, protection);
    return (int)vb_after_mprotect(address, length, protection,
                                  NEXT(mprotect)(address, length, protection));
}

DEFINE(int, pkey_mprotect, void *address, size_t length, int protection, int key)
{
    int without_key = vb_protection_under_key(protection, key);

    vb_before_mprotect(address, length, without_key);
    return (int)vb_after_mprotect(address, length, without_key,
                                  NEXT(pkey_mprotect)(address, length, protection, key));
}

static struct vb_remap in_pages(struct vb_remap remap)
{
    remap.length = vb_page_up(remap.length);
    remap.new_length = vb_page_up(remap.new_length);
    return remap;
}

static bool replaces_ours(const struct vb_remap *remap)
{
    return (remap->flags & MREMAP_FIXED) &&
           is_concerned(pages_of((void *)remap->to, remap->new_length));
}

bool vb_is_our_mremap(const struct vb_remap *remap)
{
    return is_concerned(pages_of((void *)remap->from, VB_MAX(remap->length, 1))) ||
           replaces_ours(remap);
}

long vb_instead_of_mremap(const struct vb_remap *remap)
{
    struct vb_remap rounded = in_pages(*remap);

    return (long)vb_pages_remap(&rounded);
}

long vb_after_mremap(const struct vb_remap *remap, long result)
{
    return result == -1 && errno == EFAULT && !vb_hooks_bypassed && vb_mappings_may_be_cut()
               ? vb_instead_of_mremap(remap)
               : result;
}

DEFINE(void *, mremap, void *from, size_t length, size_t new_length, int flags, ...)
{
    struct vb_remap remap = {(uintptr_t)from, length, new_length, flags};
    va_list arguments;

    va_start(arguments, flags);
    remap.to = flags & MREMAP_WITH_TARGET ? va_arg(arguments, uintptr_t) : 0;
    va_end(arguments);
    if (!vb_is_our_mremap(&remap))
        return (void *)vb_after_mremap(
            &remap, (long)NEXT(mremap)(from, length, new_length, flags, remap.to));

    int saved_errno = errno;

    /* The kernel does nothing for these, and caches take them for the end of the ranges. */
    NEXT(mremap)(from, length, length, 0);
    if (replaces_ours(&remap))
        NEXT(mremap)((void *)remap.to, new_length, new_length, 0);
    errno = saved_errno;
    return (void *)vb_instead_of_mremap(&remap);
}

void vb_tell_caches(uintptr_t start, uintptr_t end)
{
    /* So that the compiler assumes nothing about the code that will run. */
    __typeof__(our_mremap) *volatile entry = own_mremap;
    int saved_errno = errno;

    if (start < end)
        entry((void *)start, end - start, end - start, 0);
    errno = saved_errno;
}

void vb_before_brk(uintptr_t end, uintptr_t new_end)
{
    /* A null address only asks where the end is. */
    if (new_end && vb_hooks_apply())
        vb_pages_will_unmap(vb_page_up(new_end), vb_page_up(end));
}

DEFINE(void *, sbrk, intptr_t increment)
{
    if (increment < 0 && vb_hooks_apply()) {
        uintptr_t end = (uintptr_t)NEXT(sbrk)(0);

        vb_before_brk(end, end + (uintptr_t)increment);
    }
    return NEXT(sbrk)(increment);
}

DEFINE(int, brk, void *end)
{
    if (end && vb_hooks_apply())
        vb_before_brk((uintptr_t)sbrk(0), (uintptr_t)end);
    return NEXT(brk)(end);
}

void vb_before_shmdt(const void *address)
{
    if (vb_hooks_apply())
        vb_pages_will_detach_segment((uintptr_t)address);
}

DEFINE(int, shmdt, const void *address)
{
    vb_before_shmdt(address);
    return NEXT(shmdt)(address);
}

void vb_before_shmat(int id, const void *address, int flags)
{
    uintptr_t start = (uintptr_t)address;
    struct shmid_ds segment;

    if ((flags & SHM_REMAP) && vb_hooks_apply() && shmctl(id, IPC_STAT, &segment) == 0)
        vb_before_munmap((void *)(flags & SHM_RND ? vb_round_down(start, SHMLBA) : start),
                         segment.shm_segsz);
}

DEFINE(void *, shmat, int id, const void *address, int flags)
{
    vb_before_shmat(id, address, flags);
    return NEXT(shmat)(id, address, flags);
}

static bool regions_are_in_files(void)
{
    return vb_hooks_apply() && vb_pages_concern_files();
}

/* Growing a file takes no page, and so need not look at its regions. */
static bool has_bytes_at(const struct stat *status, off_t offset)
{
    return offset >= 0 && (offset < status->st_size || !S_ISREG(status->st_mode));
}

static void before_cut(int fd, off_t offset, uint64_t end)
{
    struct stat status;

    if (regions_are_in_files() && fstat(fd, &status) == 0 && has_bytes_at(&status, offset) &&
        (fcntl(fd, F_GETFL) & O_ACCMODE) != O_RDONLY) {
        int saved_errno = errno;
        int seals = fcntl(fd, F_GET_SEALS);

        errno = saved_errno;
        if (seals < 0 || !(seals & (end == UINT64_MAX ? F_SEAL_SHRINK : F_SEAL_WRITE)))
            vb_pages_will_cut_file(status.st_dev, status.st_ino, (uint64_t)offset, end);
    }
}

void vb_before_ftruncate(int fd, off_t size)
{
    before_cut(fd, size, UINT64_MAX);
}

DEFINE(int, ftruncate, int fd, off_t size)
{
    vb_before_ftruncate(fd, size);
    return NEXT(ftruncate)(fd, size);
}

ALIAS(ftruncate64, ftruncate);

void vb_before_truncate(const char *path, off_t size)
{
    struct stat status;

    if (regions_are_in_files() && stat(path, &status) == 0 && has_bytes_at(&status, size) &&
        access(path, W_OK) == 0)
        vb_pages_will_cut_file(status.st_dev, status.st_ino, (uint64_t)size, UINT64_MAX);
}

DEFINE(int, truncate, const char *path, off_t size)
{
    vb_before_truncate(path, size);
    return NEXT(truncate)(path, size);
}

ALIAS(truncate64, truncate);

void vb_before_fallocate(int fd, int mode, off_t offset, off_t length)
{
    if (mode == (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE) && length > 0)
        before_cut(fd, offset, (uint64_t)offset + (uint64_t)length);
}

DEFINE(int, fallocate, int fd, int mode, off_t offset, off_t length)
{
    vb_before_fallocate(fd, mode, offset, length);
    return NEXT(fallocate)(fd, mode, offset, length);
}

ALIAS(fallocate64, fallocate);

DEFINE(int, mlockall, int flags)
{
    __typeof__(our_mlockall) *next = NEXT(mlockall);

    /* A sanitizer ignores the call, to spare its terabytes of shadow. */
    if (!vb_is_libcs(next) || (flags & ~(MCL_FUTURE | MCL_ONFAULT)) != MCL_CURRENT ||
        vb_hooks_bypassed || !vb_pages_have_arena())
        return next(flags);
    return vb_pages_lock_all(flags);
}
