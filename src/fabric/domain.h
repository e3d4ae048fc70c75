/*
 * Fabrics and domains. One lock covers a domain and everything in it. It comes after the progress
 * lock and before a link's.
 *
 * Functions that libfabric calls return negative errors. The others return positive ones.
 */
#pragma once

#include <rdma/fi_domain.h>

#include "base/faults/plan.h"
#include "base/fork.h"
#include "base/index.h"
#include "base/lock.h"
#include "base/run/holdings.h"
#include "base/timer.h"
#include "link/hot.h"

struct vb_fi_fabric {
    struct fid_fabric fid;
    _Atomic uint32_t users;
};

struct vb_fi_domain {
    struct fid_domain fid;
    struct vb_lock lock;
    uint32_t epoch;

    /* Progress: see progress.h. */
    struct vb_hot_set hot;
    uint32_t polls;
    uint32_t polls_at_tick;
    uint32_t idle_polls;
    uint32_t sleepers;
    uint32_t exported_descriptors;
    bool parked;
    bool ticking;
    struct vb_timer tick;

    struct vb_fi_fabric *fabric;
    const struct vb_device *device;
    _Atomic uint32_t users;
    int family;  /* of its addresses */
    int mr_mode; /* as bits */
    struct vb_index regions;
    struct vb_fi_eq *eq;
    bool registers_by_event;
};

/* Takes the lock for a program's call, which it refuses if the domain was made before a fork. */
VB_INLINE int vb_fi_enter(struct vb_fi_domain *domain, const char *call)
{
    if (vb_unlikely(domain->epoch != vb_epoch))
        return vb_refuse_inherited(call);
    vb_lock(&domain->lock);
    return 0;
}

VB_INLINE void vb_fi_leave(struct vb_fi_domain *domain)
{
    vb_unlock(&domain->lock);
}

/* Takes the progress lock as well, for a call that changes what frames can reach. */
int vb_fi_enter_with_progress(struct vb_fi_domain *domain, const char *call);
void vb_fi_leave_with_progress(struct vb_fi_domain *domain);

static inline struct vb_fi_domain *vb_fi_domain_of(struct fid_domain *domain)
{
    return vb_container_of(domain, struct vb_fi_domain, fid);
}

int vb_fi_domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain,
                      void *context);

/* Zeroed. Explains a failure. */
void *vb_fi_allocate(size_t size, const char *call);

/* Allocates a zeroed object that the program is to close. On failure it sets errno. */
void *vb_fi_object_new(size_t size, const char *call, const char *noun);
void vb_fi_object_free(void *object);

/* Returns 0, or FI_EBUSY after explaining that the `noun` cannot be closed yet. */
int vb_fi_check_unused(uint32_t users, const char *noun);

/* Returns 0, or FI_EBADFLAGS after explaining. */
int vb_fi_check_flags(uint64_t flags, uint64_t known, const char *call);

/* For the calls at which libfabric's own providers take any flag. Explains, and gives the known. */
VB_COLD uint64_t vb_fi_ignore_flags(uint64_t flags, uint64_t known, const char *call);
