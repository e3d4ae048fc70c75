/* syscall(), by which tcmalloc and other hooks go round libc's functions. */
#include <errno.h>
#include <stdarg.h>
#include <sys/syscall.h>

#include "loader/hooks/hooks.h"
#include "loader/interpose.h"

long our_syscall(long number, ...) __asm__("syscall");

static long pass_on(long number, const long *a)
{
    __typeof__(our_syscall) *next = NEXT(syscall);

    if (vb_likely(next))
        return next(number, a[0], a[1], a[2], a[3], a[4], a[5]);
    errno = ENOSYS;
    return -1;
}

static long remap(const long *a)
{
    struct vb_remap remap = {(uintptr_t)a[0], (size_t)a[1], (size_t)a[2], (int)a[3],
                             (uintptr_t)a[4]};

    return vb_is_our_mremap(&remap) ? vb_instead_of_mremap(&remap)
                                    : vb_after_mremap(&remap, pass_on(SYS_mremap, a));
}

static long fork_bare(long number, const long *a, unsigned long flags)
{
    if (!vb_is_bare_fork(flags))
        return pass_on(number, a);
    vb_pages_before_fork();
    return vb_after_bare_fork(pass_on(number, a));
}

/* The flags come first. A test for whether the kernel has the call gives no structure. */
static long clone_by_structure(const long *a)
{
    return vb_hooks_apply() && a[0] && a[1] ? fork_bare(SYS_clone3, a, *(const uint64_t *)a[0])
                                            : pass_on(SYS_clone3, a);
}

static long protect(long number, const long *a, int protection)
{
    vb_before_mprotect((void *)a[0], (size_t)a[1], protection);
    return vb_after_mprotect((void *)a[0], (size_t)a[1], protection, pass_on(number, a));
}

/* For the calls that only have to be heard of first. */
static void announce(long number, const long *a)
{
    switch (number) {
    case SYS_munmap:
        vb_before_munmap((void *)a[0], (size_t)a[1]);
        break;
    case SYS_mmap:
        vb_before_mmap((void *)a[0], (size_t)a[1], (int)a[2], (int)a[3], (int)a[4], a[5]);
        break;
    case SYS_brk:
        if (vb_hooks_apply())
            vb_before_brk((uintptr_t)pass_on(SYS_brk, (const long[6]){0}), (uintptr_t)a[0]);
        break;
    case SYS_shmdt:
        vb_before_shmdt((void *)a[0]);
        break;
    case SYS_shmat:
        vb_before_shmat((int)a[0], (void *)a[1], (int)a[2]);
        break;
    case SYS_ftruncate:
        vb_before_ftruncate((int)a[0], a[1]);
        break;
    case SYS_truncate:
        vb_before_truncate((const char *)a[0], a[1]);
        break;
    case SYS_fallocate:
        vb_before_fallocate((int)a[0], (int)a[1], a[2], a[3]);
        break;
    default:
        break;
    }
}

static long dispatch(long number, const long *a)
{
    void *address = (void *)a[0];
    size_t length = (size_t)a[1];
    long result;

    switch (number) {
    case SYS_madvise:
        return vb_instead_of_madvise(address, length, (int)a[2], &result) ? result
                                                                          : pass_on(number, a);
    case SYS_mprotect:
        return protect(number, a, (int)a[2]);
    case SYS_pkey_mprotect:
        return protect(number, a, vb_protection_under_key((int)a[2], (int)a[3]));
    case SYS_mremap:
        return remap(a);
    case SYS_clone:
        return fork_bare(number, a, (unsigned long)a[0]);
    case SYS_clone3:
        return clone_by_structure(a);
#ifdef SYS_fork
    case SYS_fork:
        return fork_bare(number, a, 0);
#endif
    default:
        announce(number, a);
        return pass_on(number, a);
    }
}

long our_syscall(long number, ...)
{
    long arguments[6];
    va_list list;

    va_start(list, number);
    for (size_t i = 0; i < VB_COUNT(arguments); i++)
        arguments[i] = va_arg(list, long);
    va_end(list);
    return vb_hooks_bypassed || vb_malloc_depth ? pass_on(number, arguments)
                                                : dispatch(number, arguments);
}
