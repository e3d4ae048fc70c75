/* Counters of completed and of failed operations. */
#pragma once

#include "fabric/wait.h"

struct vb_fi_counter {
    struct fid_cntr fid;
    struct vb_fi_domain *domain;
    uint64_t values[2]; /* successes, then errors */
    uint64_t seen[2];   /* when the program last looked */
    _Atomic uint32_t users;
    struct vb_fi_wait wait;
};

int vb_fi_counter_open(struct fid_domain *domain, struct fi_cntr_attr *attr,
                       struct fid_cntr **counter, void *context);

/* NULL unless it is one of the domain's. */
struct vb_fi_counter *vb_fi_counter_from(struct fid *fid, const struct vb_fi_domain *domain);

/* Does nothing for NULL. Holds the domain's lock. */
VB_INLINE void vb_fi_count(struct vb_fi_counter *counter, bool failed)
{
    if (counter) {
        counter->values[failed]++;
        vb_fi_wait_wake(&counter->wait);
    }
}
