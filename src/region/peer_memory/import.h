/* What ibv_reg_dmabuf_mr was given, mapped whole and once for all the regions in it. */
#pragma once

#include "base/list.h"
#include "memory/aperture.h"
#include "memory/pages.h"

struct vb_import {
    struct vb_aperture aperture;
    uint64_t length;
    size_t page_size;
    int dma_buf; /* our own descriptor of a kernel dma-buf, or -1 for a memfd */
    /* All of a kernel dma-buf, as peers map it. */
    struct vb_share share;
    struct vb_run run;

    struct vb_node node;
    uint64_t device;
    uint64_t inode;
    uint64_t file_size;
    bool writable;
    uint32_t holds;
};

/* Returns 0, or an errno value with a clause in `why`. The caller may then close `fd`. */
int vb_import_hold(int fd, bool writable, struct vb_import **import, char why[VB_SENTENCE_MAX]);
void vb_import_drop(struct vb_import *import);
