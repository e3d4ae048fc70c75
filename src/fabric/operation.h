/* What a program asks of its transmit side, and how it hears of the outcome. */
#pragma once

#include <rdma/fi_rma.h>

#include "fabric/buffers.h"
#include "fabric/endpoint.h"
#include "fabric/frames.h"
#include "fabric/info.h"
#include "fabric/limits.h"

/* Among an operation's flags: it came from an inject call, which is only heard of if it fails. */
#define VB_FI_SILENT (UINT64_C(1) << 63)
#define VB_FI_INJECTED (FI_INJECT | VB_FI_SILENT)
/* Among an operation's flags: its source is longer than its destination, and was cut to fit. */
#define VB_FI_CUT (UINT64_C(1) << 62)

/* Programs pass the flags of completions to the calls that post, and providers have let them. */
#define VB_FI_HARMLESS_FLAGS                                                                       \
    (FI_MORE | VB_FI_MESSAGE_CAPS | VB_FI_MEMORY_CAPS | FI_SEND | FI_RECV | FI_READ | FI_WRITE)
#define VB_FI_TRANSMIT_FLAGS                                                                       \
    (VB_FI_TX_OP_FLAGS | FI_REMOTE_CQ_DATA | FI_FENCE | VB_FI_HARMLESS_FLAGS)

struct vb_fi_operation {
    struct vb_fi_frame frame; /* its first */
    void *context;
    uint64_t flags;
    uint64_t outgoing; /* bytes of `source` */
    struct fi_rma_iov targets[VB_FI_TARGETS_MAX];
    struct vb_buffers source; /* an atomic's operands, and then what it compares with */
    struct vb_buffers result;

    /* For the requester. */
    struct vb_node in_queue;
    struct vb_node in_pulled;
    uint64_t sent;
    uint64_t unasked; /* how much it sends without a pull */
    uint64_t wanted;  /* by the pull */
    uint64_t fetched;
    bool started;
    bool awaits_pull;
    bool awaits_done;
};

static inline uint64_t vb_fi_tx_flags(struct fid_ep *ep)
{
    return vb_fi_endpoint_of(ep)->tx.op_flags;
}

/* For the calls that take a structure and flags. Leaves only the flags that are `known`. */
VB_INLINE int vb_fi_check_message(const void *message, uint64_t *flags, uint64_t known,
                                  const char *call)
{
    if (vb_unlikely(!message))
        return vb_refuse(FI_EINVAL, "%s was refused: the message is NULL", call);
    if (vb_unlikely(*flags & ~known))
        *flags = vb_fi_ignore_flags(*flags, known, call);
    return 0;
}

/* Leaves the lists of buffers empty, and everything for the requester unset. */
VB_INLINE void vb_fi_operation_init(struct vb_fi_operation *operation, enum vb_fi_frame_kind kind,
                                    uint64_t flags, uint64_t data, void *context)
{
    bool has_data = flags & FI_REMOTE_CQ_DATA;

    operation->frame = (struct vb_fi_frame){(uint8_t)kind, has_data ? VB_FI_HAS_DATA : 0,
                                            .data = has_data ? data : 0};
    operation->context = context;
    operation->flags = flags;
    operation->outgoing = operation->source.count = operation->result.count = 0;
}

VB_INLINE bool vb_fi_fetches(const struct vb_fi_frame *frame)
{
    return frame->kind == VB_FI_READ || (frame->flags & VB_FI_FETCHES);
}

/* The flags of its completion, which are also the capabilities that it needs. */
VB_INLINE uint64_t vb_fi_operation_class(const struct vb_fi_frame *frame)
{
    if (frame->kind == VB_FI_MESSAGE)
        return FI_SEND | (frame->flags & VB_FI_TAGGED ? FI_TAGGED : FI_MSG);
    return (frame->kind == VB_FI_ATOMIC ? FI_ATOMIC : FI_RMA) |
           (vb_fi_fetches(frame) ? FI_READ : FI_WRITE);
}

/* Holds the domain's lock. */
VB_INLINE void vb_fi_report(struct vb_fi_endpoint *endpoint, uint64_t class, uint64_t flags,
                            void *context, enum vb_fi_fault fault)
{
    enum vb_fi_counted kind = class & FI_SEND   ? VB_FI_SENDS
                              : class & FI_READ ? VB_FI_READS
                                                : VB_FI_WRITES;
    bool is_queued =
        fault || (!(flags & VB_FI_SILENT) && ((flags | endpoint->tx.always) & FI_COMPLETION));

    if (is_queued && endpoint->tx.cq)
        vb_fi_cq_add(endpoint->tx.cq,
                     (struct vb_fi_completion){{context, class}, FI_ADDR_NOTAVAIL, 0, fault});
    vb_fi_count(endpoint->counters[kind], fault);
    vb_fi_stats_outcome(endpoint, &endpoint->stats->requests, fault);
}
