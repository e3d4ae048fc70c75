/*
 * What the port's standard counters are made of. A message counts as the packets that an adapter
 * would cut it into, and by its payload. Acknowledgements do not count.
 *
 * A requester counts in its queue pair's stats, under that lock. All else is counted under the
 * progress lock, in the tables.
 */
#pragma once

#include "memory/stats.h"
#include "memory/tables.h"
#include "queue/operations.h"

#define VB_AT_TRAFFIC (VB_AT_ERROR_COUNTERS + VB_KIB)

struct vb_traffic {
    struct vb_flow sent;
    struct vb_flow received;
    uint64_t multicasts_sent;
    uint64_t multicasts_received;
    uint64_t outages;
    /* A seqlock: odd while the counts of a queue pair are moving here. */
    _Atomic uint64_t version;
};

_Static_assert(sizeof(struct vb_traffic) == 64, "shared layout");

/* The tables are open. */
VB_INLINE struct vb_traffic *vb_traffic(void)
{
    return (struct vb_traffic *)(vb_tables + VB_AT_TRAFFIC);
}

VB_INLINE void vb_flow_add(struct vb_flow *flow, uint64_t packets, uint64_t bytes)
{
    flow->packets += packets;
    flow->bytes += bytes;
}

VB_INLINE void vb_flow_add_message(struct vb_flow *flow, uint32_t length, uint32_t mtu)
{
    vb_flow_add(flow, vb_packets(length, mtu), length);
}

/* One that carries no data, such as a READ, is a single packet. */
VB_INLINE void vb_flow_add_request(struct vb_flow *flow, uint32_t traits, uint32_t length,
                                   uint32_t mtu)
{
    vb_flow_add_message(flow, traits & VB_CARRIES_DATA ? length : 0, mtu);
}

/* What took a direct route both left the port and came back to it. */
static inline void vb_traffic_add_stats(struct vb_traffic *traffic, const struct vb_stats *stats)
{
    vb_flow_add(&traffic->sent, stats->framed.packets, stats->framed.bytes);
    vb_flow_add(&traffic->sent, stats->direct.packets, stats->direct.bytes);
    vb_flow_add(&traffic->received, stats->direct.packets, stats->direct.bytes);
}

/* Gives a queue pair's stats back, and keeps its counts. Holds the progress lock. */
static inline void vb_traffic_retire_stats(struct vb_stats *stats)
{
    if (stats == &vb_spare_stats)
        return;
    vb_traffic()->version++;
    vb_traffic_add_stats(vb_traffic(), stats);
    vb_stats_give(stats);
    vb_traffic()->version++;
}
