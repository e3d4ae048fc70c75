/*
 * The calls that name another process. MPI ranks read each other's buffers with these, perhaps
 * while the owner registers the same buffer, and the kernel fails a copy from pages that are
 * moving.
 */
#include <errno.h>
#include <sys/mman.h>
#include <sys/uio.h>

#include "base/clock.h"
#include "loader/hooks/hooks.h"
#include "loader/interpose.h"

/* Longer than a step of a move takes on a busy machine. */
#define PATIENCE (500 * VB_MILLISECOND)
#define PAUSE (100 * VB_MICROSECOND)

typedef ssize_t copier(pid_t pid, const struct iovec *here, unsigned long here_count,
                       const struct iovec *there, unsigned long there_count, unsigned long flags);

static size_t length_of(const struct iovec *vectors, unsigned long count)
{
    size_t length = 0;

    while (count--)
        length += vectors[count].iov_len;
    return length;
}

/* Only in a process that uses the device: a debugger meets bad addresses all the time. */
static ssize_t copy_patiently(copier *copy, pid_t pid, const struct iovec *here,
                              unsigned long here_count, const struct iovec *there,
                              unsigned long there_count, unsigned long flags)
{
    /* The kernel copies no more than this in one call. */
    const size_t most = (size_t)INT32_MAX - (size_t)getpagesize();
    uint64_t deadline = 0;

    for (;; vb_sleep(PAUSE)) {
        ssize_t copied = copy(pid, here, here_count, there, there_count, flags);
        bool is_short = copied < 0 ? errno == EFAULT
                                   : (size_t)copied < length_of(here, here_count) &&
                                         (size_t)copied < length_of(there, there_count) &&
                                         (size_t)copied < most;

        if (!is_short || pid == getpid() || !vb_pages_have_arena())
            return copied;
        deadline = deadline ? deadline : vb_now() + PATIENCE;
        if (vb_now() > deadline)
            return copied;
    }
}

DEFINE(ssize_t, process_vm_readv, pid_t pid, const struct iovec *here, unsigned long here_count,
       const struct iovec *there, unsigned long there_count, unsigned long flags)
{
    return copy_patiently(NEXT(process_vm_readv), pid, here, here_count, there, there_count, flags);
}

DEFINE(ssize_t, process_vm_writev, pid_t pid, const struct iovec *here, unsigned long here_count,
       const struct iovec *there, unsigned long there_count, unsigned long flags)
{
    return copy_patiently(NEXT(process_vm_writev), pid, here, here_count, there, there_count,
                          flags);
}

/* The kernel takes advice that changes pages only for the caller's own process. */
DEFINE(ssize_t, process_madvise, int process, const struct iovec *ranges, size_t count, int advice,
       unsigned flags)
{
    __typeof__(our_process_madvise) *next = NEXT(process_madvise);
    ssize_t done = 0;

    if (!vb_hooks_apply() || !vb_advice_changes_pages(advice) ||
        next(process, ranges, 0, advice, flags) != 0)
        return next(process, ranges, count, advice, flags);
    for (size_t i = 0; i < count; done += (ssize_t)ranges[i++].iov_len) {
        if (madvise(ranges[i].iov_base, ranges[i].iov_len, advice) != 0)
            return done ? done : -1;
    }
    return done;
}
