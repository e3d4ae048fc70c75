/*
 * Memory regions. A program's key is any 64-bit number, which only the target can look up. If
 * initiators can reach the bytes themselves, the region also has a key in the process's key table,
 * which they learn from the reply to their first access.
 */
#pragma once

#include <rdma/fi_rma.h>

#include "fabric/counter.h"
#include "fabric/fault.h"
#include "memory/memlock.h"
#include "memory/umem.h"

/* No protection domain of the verbs device gets this far. */
#define VB_FI_KEY_DOMAIN UINT32_MAX

struct vb_fi_region {
    struct fid_mr fid;
    struct vb_entry entry;
    struct vb_fi_domain *domain;
    struct vb_key_range range;
    uint64_t access;
    bool on_demand; /* not all of it was usable when it was registered */
    struct vb_fi_counter *counter;
    struct vb_charge charge; /* under FI_MR_ALLOCATED */
    struct vb_umem *umem;    /* under FI_MR_ALLOCATED */
    uint32_t direct_key;     /* or 0 */
};

extern struct fi_ops_mr vb_fi_region_ops;

/* Makes the target execute every later access. Holds no lock, since it may wait for a peer. */
void vb_fi_regions_close_direct_routes(struct vb_fi_domain *domain, const char *call);

/* NULL if no region that peers may use has the key. Holds the domain's lock. */
struct vb_fi_region *vb_fi_region_find(struct vb_fi_domain *domain, uint64_t key);

/*
 * Checks a peer's access, with FI_REMOTE_READ, FI_REMOTE_WRITE or both as `rights`, and explains a
 * fault. The results last while the caller holds the domain's lock.
 */
enum vb_fi_fault vb_fi_region_resolve(struct vb_fi_domain *domain, const struct fi_rma_iov *target,
                                      uint64_t rights, char **bytes);
