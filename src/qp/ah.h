/* Address handles. */
#pragma once

#include "adapter/pd.h"
#include "queue/wqe.h"

struct vb_ah {
    struct ibv_ah ibv;
    struct vb_object object;
    struct ibv_ah_attr attr;
    struct vb_route route;
    uint32_t domain;
    _Alignas(uint64_t) char vendor_form[48]; /* once the program has asked for it */
};

static inline struct vb_ah *vb_ah_of(struct ibv_ah *ah)
{
    return vb_container_of(ah, struct vb_ah, ibv);
}

/* A copy, since the program may destroy the handle once a request is posted. */
static inline struct vb_destination vb_ah_destination(struct ibv_ah *ah, uint32_t qp_number)
{
    return (struct vb_destination){vb_ah_of(ah)->attr, vb_ah_of(ah)->route,
                                   qp_number & VB_QPN_MASK};
}

int vb_ah_create(struct ibv_pd *pd, const struct ibv_ah_attr *attr, struct ibv_ah **ah);
int vb_ah_destroy(struct ibv_ah *ah);

/* As ibv_init_ah_from_wc, but returns an errno value. */
int vb_address_of_sender(struct ibv_context *context, uint8_t port, const struct ibv_wc *wc,
                         const struct ibv_grh *grh, struct ibv_ah_attr *attr);
