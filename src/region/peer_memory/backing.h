/* What holds a region's bytes, and where the device reaches them. */
#pragma once

#include "adapter/abi.h"
#include "memory/memlock.h"
#include "memory/umem.h"

enum vb_source {
    VB_FROM_ADDRESS, /* the program's own pages, or those of a peer memory client */
    VB_FROM_DMA_BUF,
    VB_FROM_ADAPTER,
    VB_FROM_NOWHERE, /* a null region */
};

/* What a region is to be. */
struct vb_registration {
    struct ibv_pd *pd;
    void *address; /* in a dma-buf or in the adapter's memory, an offset */
    size_t length;
    uint64_t iova;
    unsigned access;
    enum vb_source source;
    int fd;
    struct ibv_dm *dm;
    bool is_charged; /* already, as the region that it replaces has the same pages */
};

struct vb_backing {
    uintptr_t address; /* of the region's first byte */
    int dma_buf;       /* the kernel dma-buf whose accesses must be bracketed, or -1 */
    struct vb_umem *umem;
    struct vb_charge charge; /* for the umem's pages */
    struct vb_share *share;  /* of a mapping that is the device's own */
    struct vb_pin *pin;
    struct vb_import *import;
};

/* Either way `why` gets a clause: about the route that the region gets, or about the refusal. */
int vb_backing_acquire(const struct vb_registration *wanted, struct vb_backing *backing,
                       char why[VB_SENTENCE_MAX]);

/* What peers may map, or NULL. */
const struct vb_share *vb_backing_share(const struct vb_backing *backing);

/* No key may lead to it any more. */
void vb_backing_release(const struct vb_backing *backing);
