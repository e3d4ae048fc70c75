/* System calls whose wrappers in libc are cancellation points, for callers that hold locks. */
#pragma once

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
