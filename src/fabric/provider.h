/* What libverbatim-fi.so calls in the core library, which itself needs no symbol of libfabric. */
#pragma once

#include <rdma/fabric.h>

#define VB_FI_NAME "verbatim"

/* libfabric's structures grow, so only it may allocate them. */
struct vb_fi_allocator {
    struct fi_info *(*duplicate)(const struct fi_info *info);
    void (*release)(struct fi_info *info);
};

/* The entry points return 0 or a negative error, as libfabric does. */
int vb_fi_getinfo(const struct vb_fi_allocator *allocator, uint32_t version, const char *node,
                  const char *service, uint64_t flags, const struct fi_info *hints,
                  struct fi_info **info);
int vb_fi_fabric_open(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context);
