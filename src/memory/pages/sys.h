/*
 * The system calls that this folder makes, without libc's wrappers. Those are cancellation points,
 * sanitizers check their buffers against heap redzones, and registration caches hook them and would
 * take a move of pages for the end of the region. Each returns -1 and sets errno on failure.
 */
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/compiler.h"
#include "base/valgrind.h"

#ifndef MREMAP_DONTUNMAP
#define MREMAP_DONTUNMAP 4
#endif
#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#endif

#ifndef MADV_DONTNEED_LOCKED
#define MADV_DONTNEED_LOCKED 24
#endif
#ifndef MADV_GUARD_INSTALL
#define MADV_GUARD_INSTALL 102
#endif

#define VB_NO_ADDRESS ((uintptr_t)-1)

static inline int vb_sys_open(const char *path, int flags)
{
    return (int)syscall(SYS_openat, AT_FDCWD, path, flags | O_CLOEXEC);
}

/* Does nothing for a negative descriptor. */
static inline void vb_sys_close(int fd)
{
    if (fd >= 0)
        syscall(SYS_close, fd);
}

static inline uintptr_t vb_sys_mmap(uintptr_t address, size_t length, int protection, int flags,
                                    int fd, uint64_t offset)
{
    return (uintptr_t)syscall(SYS_mmap, address, length, (long)protection, (long)flags, (long)fd,
                              offset);
}

/* Takes addresses, and no memory. */
static inline uintptr_t vb_sys_reserve(uintptr_t hint, size_t length)
{
    return vb_sys_mmap(hint, length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static inline void vb_sys_munmap(uintptr_t address, size_t length)
{
    if (length)
        syscall(SYS_munmap, address, length);
}

static inline uintptr_t vb_sys_mremap(uintptr_t from, size_t length, size_t new_length, int flags,
                                      uintptr_t to)
{
    return (uintptr_t)syscall(SYS_mremap, from, length, new_length, (long)flags, to);
}

/* Replaces whatever is at `to`, in one step as far as other threads can tell. */
static inline int vb_sys_move(uintptr_t from, uintptr_t to, size_t length)
{
    return vb_sys_mremap(from, length, length, MREMAP_MAYMOVE | MREMAP_FIXED, to) == to ? 0 : -1;
}

/* As vb_sys_move(), but `from` stays mapped, without its pages. It must not be locked. */
static inline int vb_sys_move_pages(uintptr_t from, uintptr_t to, size_t length)
{
    int flags = MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP;

    return vb_sys_mremap(from, length, length, flags, to) == to ? 0 : -1;
}

/* Makes a second mapping of shared pages, and fails for private ones. */
static inline uintptr_t vb_sys_alias(uintptr_t address, size_t length)
{
    return vb_sys_mremap(address, 0, length, MREMAP_MAYMOVE, 0);
}

static inline int vb_sys_madvise(uintptr_t address, size_t length, int advice)
{
    return (int)syscall(SYS_madvise, address, length, advice);
}

static inline int vb_sys_mprotect(uintptr_t address, size_t length, int protection)
{
    return (int)syscall(SYS_mprotect, address, length, (long)protection);
}

/* For asking about a mapping. memcheck would take the call for a use of the range's bytes. */
static inline int vb_sys_msync(uintptr_t address, size_t length, int flags)
{
    vb_valgrind_mute(1);

    int result = (int)syscall(SYS_msync, address, length, flags);

    vb_valgrind_mute(-1);
    return result;
}

static inline bool vb_sys_is_locked(uintptr_t address, size_t length)
{
    return vb_sys_msync(address, length, MS_INVALIDATE) != 0 && errno == EBUSY;
}

/* Whether a range that starts on a page has no hole. */
static inline bool vb_sys_is_mapped(uintptr_t address, size_t length)
{
    return vb_sys_msync(address, length, MS_ASYNC) == 0 || errno != ENOMEM;
}
