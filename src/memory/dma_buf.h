/*
 * The CPU's accesses to a kernel dma-buf, which must lie between two calls of DMA_BUF_IOCTL_SYNC.
 * An access begins when its key is resolved, and ends with the guard's section.
 */
#pragma once

#include "base/compiler.h"

bool vb_is_dma_buf(int fd);

/* Inside a section. Returns 0, or the exporter's errno value. Leaves errno alone. */
int vb_dma_buf_begin(int fd, bool writes);

/* Ends every access that this thread has begun. */
void vb_dma_bufs_end(void);
