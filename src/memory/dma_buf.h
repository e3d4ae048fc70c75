/*
 * The CPU's accesses to a kernel dma-buf, which must lie between two calls of DMA_BUF_IOCTL_SYNC.
 * An access begins when its key is resolved, and ends with the guard's section.
 */
#pragma once

#include "memory/pages.h"

#define VB_MOST_BORROWED 256

bool vb_is_dma_buf(int fd);

/* Inside a section. Returns 0, or the exporter's errno value. Leaves errno alone. */
int vb_dma_buf_begin(int fd, bool writes);

/* Ends every access that this thread has begun. */
void vb_dma_bufs_end(void);

/*
 * Copies another process's descriptor of the dma-buf in `run`. /proc cannot open one, so it takes
 * pidfd_getfd(2), which the kernel allows where it allows the copy route. Gives -1 if it cannot.
 */
int vb_dma_buf_borrow(int pid, const struct vb_run *run);
void vb_dma_buf_return(int fd);

/* In the child of a fork, which must not keep its parent's peers' buffers alive. */
void vb_dma_bufs_forget(void);
