#include "memory/dma_buf.h"

#include <errno.h>
#include <linux/dma-buf.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/vfs.h>

#include "memory/guard.h"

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
