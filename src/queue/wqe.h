/* Send work queue entries (WQEs): work requests in the device's own form. */
#pragma once

#include "adapter/link_faults.h"
#include "base/faults/plan.h"
#include "queue/operations.h"
#include "queue/sge.h"

struct vb_destination {
    struct ibv_ah_attr address;
    struct vb_route route;
    uint32_t qp_number;
};

/* A bind of a window, by keys: the objects may be gone by the time that it is its turn. */
struct vb_bind {
    uint32_t window_key;
    uint32_t region_key;
    uint32_t new_key;
    uint32_t access;
    uint64_t start;
    uint64_t length;
};

/* More IBV_SEND_* flags, which count only in a send queue that takes a vendor's requests. */
#define VB_SEND_MIXED (UINT32_C(1) << 30) /* the elements with an lkey of 0 are inline */
#define VB_SEND_RAW (UINT32_C(1) << 29)   /* it completes as VB_WR_RAW */

struct vb_wqe {
    uint64_t wr_id;
    uint64_t length;
    struct vb_sges sges;
    uint32_t opcode;
    uint32_t flags;     /* IBV_SEND_* */
    uint32_t key;       /* an rkey, or a datagram's qkey */
    uint32_t immediate; /* or the rkey to invalidate */
    uint64_t address;
    struct vb_operands operands;

    /* Only a WQE that is in a send queue has the fields below. */
    struct vb_operands masks; /* right behind the operands, as in a frame */
    uint32_t index;           /* how many were posted before it */
    uint32_t psn;             /* of its first packet, once it has been sent */
    uint32_t srq;             /* the number of the SRQ that it names */
    uint16_t stream;
    bool has_left_host; /* a multicast, which may still wait for the members on this one */
    uint64_t access_key;
    struct vb_verdict verdict; /* for observers */
    uint64_t not_before;       /* for observers */
    struct vb_passage passage; /* for observers */
    union {
        struct vb_destination destination; /* where each request names its own */
        struct vb_bind bind;
    };
};

VB_INLINE uint32_t vb_wqe_traits(const struct vb_wqe *wqe)
{
    return vb_operations[wqe->opcode].traits;
}

/* A datagram's qkey with the highest bit set stands for its queue pair's own. */
VB_INLINE uint32_t vb_datagram_qkey(const struct vb_wqe *wqe, uint32_t own)
{
    return wqe->key >> 31 ? own : wqe->key;
}

VB_INLINE bool vb_opcode_has_list(uint32_t opcode)
{
    return vb_operations[opcode].traits & (VB_CARRIES_DATA | VB_FETCHES);
}

VB_INLINE struct vb_sges vb_sges_of(const struct ibv_send_wr *wr)
{
    return (struct vb_sges){wr->sg_list, (uint32_t)wr->num_sge};
}

/* Reads a work request that has been checked. The list stays the program's. */
VB_INLINE void vb_wqe_read(struct vb_wqe *wqe, const struct ibv_send_wr *wr)
{
    wqe->wr_id = wr->wr_id;
    wqe->sges = vb_likely(vb_opcode_has_list(wr->opcode)) ? vb_sges_of(wr) : (struct vb_sges){0};
    wqe->length = vb_sges_length(wqe->sges);
    wqe->opcode = wr->opcode;
    wqe->flags = wr->send_flags;
    wqe->key = wr->wr.rdma.rkey;
    wqe->immediate = wr->imm_data;
    wqe->address = wr->wr.rdma.remote_addr;
    if (vb_unlikely(vb_wqe_traits(wqe) & VB_OPERANDS)) {
        /* Adapters fetch one word, however large the buffer for it. */
        wqe->length = VB_MIN(wqe->length, sizeof(uint64_t));
        wqe->key = wr->wr.atomic.rkey;
        wqe->operands = (struct vb_operands){wr->wr.atomic.compare_add, wr->wr.atomic.swap};
    }
}
