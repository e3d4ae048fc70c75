/* Address vectors. Maps and tables alike give out the lowest free index. */
#pragma once

#include "fabric/address.h"
#include "fabric/domain.h"

struct vb_fi_av {
    struct fid_av fid;
    struct vb_fi_domain *domain;
    struct vb_fi_address *addresses; /* a free one has no family */
    fi_addr_t *sources; /* what completions give for each: its index, or the program's own number */
    size_t end;
    size_t capacity;
    size_t first_free; /* none before it is */
    uint64_t changes;
    struct vb_list endpoints;
    struct vb_fi_eq *eq;
    bool inserts_by_event;
};

int vb_fi_av_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **av,
                  void *context);

/* NULL unless it is one of the domain's. */
struct vb_fi_av *vb_fi_av_from(struct fid *fid, const struct vb_fi_domain *domain);

/* The rest hold the domain's lock. */
static inline const struct vb_fi_address *vb_fi_av_get(const struct vb_fi_av *av, fi_addr_t index)
{
    return index < av->end && av->addresses[index].family ? &av->addresses[index] : NULL;
}

/* Explains that `call` named an index that vb_fi_av_get() does not have. Returns FI_EINVAL. */
VB_COLD int vb_fi_av_refuse(fi_addr_t index, const char *call);

/* Searches, and gives the source for a completion: FI_ADDR_NOTAVAIL if the address is not there. */
fi_addr_t vb_fi_av_find(const struct vb_fi_av *av, const struct vb_fi_address *address);
