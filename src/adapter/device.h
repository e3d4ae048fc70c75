/* The devices that a process sees. */
#pragma once

#include <infiniband/verbs.h>

#include "base/faults/plan.h"
#include "base/settings.h"

struct vb_device {
    struct ibv_device ibv;
    uint32_t index;
    uint32_t port_count;
    atomic_bool is_lost; /* by an injected fault */
};

uint32_t vb_device_count(void);

/* They count from 0. NULL if there is none with that index. */
struct vb_device *vb_device_at(uint32_t index);

/* NULL unless it is one of ours. */
struct vb_device *vb_device_find(const struct ibv_device *device);

static inline struct vb_device *vb_device_of(const struct ibv_context *context)
{
    return vb_container_of(context->device, struct vb_device, ibv);
}

/*
 * Stands in for vb_inject() in a call that makes something on a device, which may be NULL if the
 * call has none yet. Returns EIO if the device is lost.
 */
int vb_inject_on(const struct vb_device *device, const char *call);

/* As vb_unless_injected(), for such a call on the device of a context, which may be NULL. */
#define vb_unless_injected_on(context, call, work)                                                 \
    (vb_inject_on((context) ? vb_device_of(context) : NULL, call) ?: (work))
