/* Requests that only a vendor's calls and queues can express, and the room that they need. */
#pragma once

#include "memory/mkeys.h"
#include "qp/ah.h"
#include "qp/types/dc/dc.h"

/* The bytes of the longest WQE in mlx5's format, and the most entries that a UMR can have. */
#define VB_MAX_RAW_WQE 1024
#define VB_MAX_UMR_ENTRIES 60

/* The inline data of VB_WR_MEMCPY. */
struct vb_memcpy {
    struct ibv_sge to;
    struct ibv_sge from;
};

/* The inline data of VB_WR_MALFORMED, which fails when it is its turn. */
struct vb_malformation {
    enum ibv_wc_status status;
    char why[VB_SENTENCE_MAX];
};

#define VB_UMR_ROOM                                                                                \
    (sizeof(struct vb_mkey_change) + VB_MAX_UMR_ENTRIES * sizeof(struct vb_mkey_entry))

/* A request, and everything that it may point to. It starts as a builder's draft does. */
struct vb_vendor_request {
    union {
        struct ibv_send_wr wr;
        struct vb_dc_wr dc;
    };
    struct ibv_sge sges[VB_MAX_SGE];
    struct vb_operands masks;
    struct vb_ah ah; /* of which only the address and the route count */
    union {
        struct vb_memcpy copy;
        struct vb_malformation malformation;
        _Alignas(struct vb_mkey_change) char umr[VB_UMR_ROOM];
    };
    _Alignas(uint64_t) char wqe[VB_MAX_RAW_WQE];
};

/* Makes it a local request, whose inline data are the first `size` bytes of its union. */
static inline void vb_vendor_describe(struct vb_vendor_request *request, uint32_t opcode,
                                      size_t size)
{
    request->wr.opcode = opcode;
    request->wr.send_flags |= IBV_SEND_INLINE;
    request->wr.send_flags &= ~VB_SEND_MIXED;
    request->wr.sg_list = request->sges;
    request->wr.num_sge = 1;
    request->sges[0] = (struct ibv_sge){(uintptr_t)request->umr, (uint32_t)size};
}

static inline struct vb_mkey_change *vb_vendor_umr(struct vb_vendor_request *request)
{
    return (struct vb_mkey_change *)request->umr;
}

/* Gives a send queue slots in which any such request fits, unless it has them. Holds no lock. */
int vb_qp_widen(struct vb_qp *qp, const char *call);

/* Frees those slots. Holds no lock. */
void vb_qp_free_wide_slots(struct vb_qp *qp);

/* Does a request with VB_LOCAL and VB_VENDOR. Gives its status, and on failure a clause. */
enum ibv_wc_status vb_vendor_execute(const struct vb_qpc *qpc, const struct vb_wqe *wqe,
                                     char why[VB_SENTENCE_MAX]);
