/* Address handles, and the header that a datagram's sender is known by. */
#pragma once

#include "adapter/pd.h"

struct vb_ah {
    struct ibv_ah ibv;
    struct vb_object object;
    struct ibv_ah_attr attr;
    struct vb_site *site; /* NULL if it leads nowhere */
};

static inline struct vb_ah *vb_ah_of(struct ibv_ah *ah)
{
    return vb_container_of(ah, struct vb_ah, ibv);
}

int vb_ah_create(struct ibv_pd *pd, const struct ibv_ah_attr *attr, struct ibv_ah **ah);
int vb_ah_destroy(struct ibv_ah *ah);

/* The 40 bytes in front of a datagram of `length` bytes: a GRH, or on RoCE an IP header. */
void vb_grh_write(struct ibv_grh *grh, const struct ibv_ah_attr *destination, uint32_t length);

/* What RoCE adapters put in a datagram's `sl`: the kind of its header. UCX goes by it. */
uint8_t vb_roce_packet_type(const void *grh);

/* As ibv_init_ah_from_wc, but returns an errno value. */
int vb_address_of_sender(uint8_t port, const struct ibv_wc *wc, const struct ibv_grh *grh,
                         struct ibv_ah_attr *attr);
