#include "memory/dma_buf.h"

#include <errno.h>
#include <linux/dma-buf.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "base/fd.h"
#include "base/system.h"
#include "memory/guard.h"

/* Each is a descriptor plus one, or 0. */
static _Atomic int borrowed[VB_MOST_BORROWED];

/* A section reaches no more buffers than it holds keys. */
static VB_THREAD_LOCAL struct {
    uint32_t count;
    int fds[VB_GUARD_TOKENS];
    uint8_t directions[VB_GUARD_TOKENS];
} begun;

bool vb_is_dma_buf(int fd)
{
    struct statfs system;

    return fstatfs(fd, &system) == 0 && system.f_type == DMA_BUF_MAGIC;
}

/* An exporter may wait for its device, and asks to be called again if that is interrupted. */
static int synchronise(int fd, uint64_t flags)
{
    struct dma_buf_sync sync = {flags};
    int saved_errno = errno;
    int error;

    do
        error = ioctl(fd, DMA_BUF_IOCTL_SYNC, &sync) == 0 ? 0 : errno;
    while (error == EINTR || error == EAGAIN);
    errno = saved_errno;
    return error;
}

int vb_dma_buf_begin(int fd, bool writes)
{
    /* A write may cover part of a cache line, whose other bytes must then be current too. */
    uint8_t direction = writes ? DMA_BUF_SYNC_RW : DMA_BUF_SYNC_READ;

    for (uint32_t i = 0; i < begun.count; i++) {
        if (begun.fds[i] == fd && (begun.directions[i] & direction) == direction)
            return 0;
    }
    if (begun.count == VB_COUNT(begun.fds))
        return E2BIG;

    int error = synchronise(fd, DMA_BUF_SYNC_START | direction);

    if (error)
        return error;
    begun.fds[begun.count] = fd;
    begun.directions[begun.count++] = direction;
    vb_section_debts |= VB_OWES_SYNC;
    return 0;
}

void vb_dma_bufs_end(void)
{
    while (begun.count) {
        uint32_t last = --begun.count;

        synchronise(begun.fds[last], DMA_BUF_SYNC_END | begun.directions[last]);
    }
}

static bool swap_borrowed(int from, int to, size_t places)
{
    for (size_t i = 0; i < places; i++) {
        int expected = from + 1;

        if (atomic_compare_exchange_strong(&borrowed[i], &expected, to + 1))
            return true;
    }
    return false;
}

/* The program needs most of its descriptors for itself. */
static bool note_borrowed(int fd)
{
    struct rlimit limit;

    return getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
           swap_borrowed(-1, fd, VB_MIN(limit.rlim_cur / 8, VB_MOST_BORROWED));
}

int vb_dma_buf_borrow(int pid, const struct vb_run *run)
{
    int process = vb_fd_make(syscall(SYS_pidfd_open, pid, 0));
    struct stat status;

    if (process < 0)
        return -1;

    int fd = vb_fd_make(syscall(SYS_pidfd_getfd, process, run->fd, 0));

    vb_fd_close(process);
    if (fd >= 0 && (!vb_is_dma_buf(fd) || fstat(fd, &status) != 0 || status.st_dev != run->device ||
                    status.st_ino != run->inode || run->length > (uint64_t)status.st_size ||
                    !note_borrowed(fd))) {
        vb_fd_close(fd);
        return -1;
    }
    return fd;
}

void vb_dma_buf_return(int fd)
{
    swap_borrowed(fd, -1, VB_MOST_BORROWED);
    vb_fd_close(fd);
}

void vb_dma_bufs_forget(void)
{
    for (size_t i = 0; i < VB_MOST_BORROWED; i++) {
        if (borrowed[i])
            borrowed[i] = 0;
    }
}
