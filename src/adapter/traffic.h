/*
 * What each port's standard counters are made of. A message counts as the packets that an adapter
 * would cut it into, and by its payload. Acknowledgements do not count.
 *
 * A requester counts in its queue pair's stats, under that lock. All else is counted under the
 * progress lock, in the tables.
 */
#pragma once

#include <pthread.h>

#include "adapter/port.h"
#include "memory/stats.h"
#include "memory/tables.h"
#include "packet/bth.h"

struct vb_traffic {
    struct vb_flow sent;
    struct vb_flow received;
    uint64_t multicasts_sent;
    uint64_t multicasts_received;
    uint64_t outages;
};

/* Its arrays are by slot. */
struct vb_traffic_table {
    /* A seqlock: odd while the counts of a queue pair are moving to `retired`. */
    _Atomic uint64_t version;
    struct vb_traffic counted[VB_MAX_PORTS]; /* under the progress lock */
    struct vb_traffic retired[VB_MAX_PORTS]; /* from queue pairs' stats, under the mutex */
    pthread_mutex_t mutex;                   /* here, so that a child starts with it free */
};

_Static_assert(sizeof(struct vb_traffic) == 56, "shared layout");
_Static_assert(sizeof(struct vb_traffic_table) <= VB_AT_NAMES - VB_AT_TRAFFIC, "it fits");

/* The tables are open, and the caller holds the progress lock. */
VB_INLINE struct vb_traffic *vb_traffic(const struct vb_port *port)
{
    return &((struct vb_traffic_table *)(vb_tables + VB_AT_TRAFFIC))->counted[port->slot];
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

/* Adds a queue pair's counts to the ports that they left and reached. The stats may be a peer's. */
void vb_traffic_add_stats(struct vb_traffic ports[VB_MAX_PORTS], const struct vb_stats *stats);

/*
 * Says which port a queue pair is on from now, and the tag of the port that its direct routes lead
 * to. What it has counted so far stays with the ports that it had. Holds the queue pair's lock.
 */
void vb_traffic_aim(struct vb_stats *stats, const struct vb_port *port, uint8_t far_tag);

/* Gives a queue pair's stats back, and keeps its counts. */
void vb_traffic_retire_stats(struct vb_stats *stats);
