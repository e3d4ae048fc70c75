/*
 * System calls without their wrappers in libc. Some of those are cancellation points, and our
 * callers hold locks. The rest are taken over by librspreload, which would call back into us.
 */
#pragma once

#include <sys/epoll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/compiler.h"

static inline void vb_close(int fd)
{
    syscall(SYS_close, fd);
}

/* Returns whether all of it was read. */
static inline bool vb_read_at(int fd, void *data, size_t length, uint64_t offset)
{
    return syscall(SYS_pread64, fd, data, length, offset) == (long)length;
}

/* Returns whether all of it was written. */
static inline bool vb_write_at(int fd, const void *data, size_t length, uint64_t offset)
{
    return syscall(SYS_pwrite64, fd, data, length, offset) == (long)length;
}

static inline int vb_epoll_create(void)
{
    return (int)syscall(SYS_epoll_create1, EPOLL_CLOEXEC);
}

static inline int vb_epoll_ctl(int epoll, int operation, int fd, struct epoll_event *event)
{
    return (int)syscall(SYS_epoll_ctl, epoll, operation, fd, event);
}
