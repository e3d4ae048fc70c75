/* The devices that a process sees. */
#pragma once

#include <infiniband/verbs.h>

#include "base/faults/plan.h"
#include "base/settings.h"

struct vb_device {
    struct ibv_device ibv;
    uint32_t index;
    uint32_t port_count;
    atomic_bool is_lost;    /* by a fatal error, or a removal */
    atomic_bool is_removed; /* see hotplug.h */
};

uint32_t vb_device_count(void);

/* They count from 0. NULL if there is none with that index. */
struct vb_device *vb_device_at(uint32_t index);

/* Whether there is one with that index, and it has not been removed. */
bool vb_device_is_present(uint32_t index);

/* NULL unless it is one of ours. */
struct vb_device *vb_device_find(const struct ibv_device *device);

static inline struct vb_device *vb_device_of(const struct ibv_context *context)
{
    return vb_container_of(context->device, struct vb_device, ibv);
}

/*
 * Stands in for vb_inject() in a call that makes something on a device, which may be NULL if the
 * call has none yet. Returns EIO if the device is lost, or ENODEV if it is removed.
 */
int vb_inject_on(const struct vb_device *device, const char *call);
