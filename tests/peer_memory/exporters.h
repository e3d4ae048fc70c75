/*
 * Dma-bufs: the kernel's own, and a mock for hosts that have no exporter.
 *
 * The mock is a memfd that passes for a dma-buf. Its mappings fault except between two sync calls,
 * and refuse a write unless the call announced one, so any access outside a bracket is a crash.
 */
#pragma once

#include "support/check.h"

struct dma_buf {
    int fd;
    int memfd; /* the same pages by another way, or -1 */
};

/* Each is kept. A kernel without udmabuf skips the case. */
struct dma_buf make_mock_dma_buf(size_t size);
struct dma_buf make_udmabuf(size_t size);
struct dma_buf make_vgem_buffer(size_t size);

size_t count_mock_descriptors(void);

/* A kept memfd of zeros that can be sealed. */
int make_memfd(size_t size);

/* As the exporting device would, without the code under test. */
void dma_buf_copy(struct dma_buf buffer, size_t offset, void *bytes, size_t length, bool writes);

/* What the mock does wrong from now on. */
extern struct exporter_faults {
    int mmap_error;
    int sync_error;
    unsigned interruptions; /* how many sync calls fail with EINTR first */
    bool faults_when_touched;
} exporter_faults;

/* The sync calls that succeeded in this process, on any dma-buf, but not dma_buf_copy()'s. */
extern _Atomic unsigned syncs_started;
extern _Atomic unsigned syncs_ended;
