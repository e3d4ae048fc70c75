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

static long dispatch(long number, const long *a)
{
    void *address = (void *)a[0];
    size_t length = (size_t)a[1];
    long result;

    switch (number) {
    case SYS_munmap:
        vb_before_munmap(address, length);
        return pass_on(number, a);
    case SYS_mmap:
        vb_before_mmap(address, length, (int)a[2], (int)a[3], (int)a[4], a[5]);
        return pass_on(number, a);
    case SYS_madvise:
        return vb_instead_of_madvise(address, length, (int)a[2], &result) ? result
                                                                          : pass_on(number, a);
    case SYS_mprotect:
        vb_before_mprotect(address, length, (int)a[2]);
        return vb_after_mprotect(address, length, (int)a[2], pass_on(number, a));
    case SYS_mremap:
        return remap(a);
    case SYS_clone:
        return fork_bare(number, a, (unsigned long)a[0]);
#ifdef SYS_fork
    case SYS_fork:
        return fork_bare(number, a, 0);
#endif
    default:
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
    return vb_hooks_bypassed ? pass_on(number, arguments) : dispatch(number, arguments);
}
