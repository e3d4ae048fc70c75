/* Endpoints: what is bound to them, and their life. */
#pragma once

#include <rdma/fi_endpoint.h>

#include "base/run/run.h"
#include "fabric/av.h"
#include "fabric/counter.h"
#include "fabric/cq.h"
#include "fabric/match.h"
#include "memory/stats.h"

enum vb_fi_counted {
    VB_FI_SENDS,
    VB_FI_RECEIVES,
    VB_FI_READS,
    VB_FI_WRITES,
    VB_FI_REMOTE_READS,
    VB_FI_REMOTE_WRITES,
    VB_FI_COUNTED_KINDS,
};

/* The transmitting or the receiving half. */
struct vb_fi_side {
    struct vb_fi_cq *cq;
    uint64_t op_flags;
    uint64_t always; /* FI_COMPLETION, unless completion is selective */
};

struct vb_fi_endpoint {
    struct fid_ep fid;
    struct vb_fi_domain *domain;
    uint64_t usable_caps; /* all that its type has, whatever was asked for; 0 until it is enabled */
    uint64_t message_max;
    struct vb_stats *stats;
    struct vb_fi_side tx;
    struct vb_fi_side rx;
    struct vb_fi_counter *counters[VB_FI_COUNTED_KINDS];
    struct vb_fi_av *av;
    struct vb_fi_requester **destinations; /* by fi_addr_t, where known */
    size_t destination_count;

    struct vb_list spare_receives;
    size_t receive_count; /* not counting those */
    size_t min_multi_recv;
    struct vb_fi_matcher matchers[2]; /* plain, then tagged */
    struct vb_index claimed;          /* messages, by the context that claimed them */

    uint64_t caps;
    bool is_datagram;
    bool orders_after_sends;
    bool awaits_addresses; /* a receive may name one that is not inserted yet */
    struct vb_fi_address address;
    struct vb_claim *claim;
    struct vb_entry in_ports;
    struct vb_node in_av;
    struct vb_list channels;
    struct vb_fi_eq *eq;
};

static inline struct vb_fi_endpoint *vb_fi_endpoint_of(struct fid_ep *ep)
{
    return vb_container_of(ep, struct vb_fi_endpoint, fid);
}

int vb_fi_endpoint_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep,
                        void *context);

VB_COLD int vb_fi_refuse_caps(const struct vb_fi_endpoint *endpoint, uint64_t caps,
                              const char *call);

/* Returns 0 if the endpoint is enabled and has all of `caps`. */
VB_INLINE int vb_fi_check_caps(const struct vb_fi_endpoint *endpoint, uint64_t caps,
                               const char *call)
{
    return vb_unlikely(caps & ~endpoint->usable_caps) ? vb_fi_refuse_caps(endpoint, caps, call) : 0;
}

/* Counts a request or a receive that is over. Holds the domain's lock. */
VB_INLINE void vb_fi_stats_outcome(struct vb_fi_endpoint *endpoint, _Atomic uint64_t *count,
                                   enum vb_fi_fault fault)
{
    vb_stats_add(count, 1);
    if (vb_likely(!fault))
        vb_note_traffic();
    else
        vb_stats_say(endpoint->stats->error, "%s", vb_fi_fault_text(fault, NULL, 0));
}

/* The tables of its calls, from messages.c, rma.c and atomic.c. */
extern struct fi_ops_msg vb_fi_msg_ops;
extern struct fi_ops_tagged vb_fi_tagged_ops;
extern struct fi_ops_rma vb_fi_rma_ops;
extern struct fi_ops_atomic vb_fi_atomic_ops;
