/*
 * Stats: what `verbatim ps` and `verbatim top` show of each queue pair and libfabric endpoint.
 *
 * They lie in the arena, which those commands read through /proc. So the program takes no part in
 * being looked at, and may be stopped. A reader may see a text half written, and bounds it.
 */
#pragma once

#include "base/report.h"

enum vb_stats_route {
    VB_USED_MAPPED = 1 << 0,
    VB_USED_COPY = 1 << 1,
    VB_USED_MESSAGE = 1 << 2,
    VB_USED_TCP = 1 << 3,
    VB_USED_ROCE = 1 << 4,
};

struct vb_flow {
    uint64_t packets;
    uint64_t bytes;
};

/* Each count has one writer at a time, who holds the lock of its queue. */
struct vb_stats {
    _Alignas(VB_CACHE_LINE) _Atomic uint64_t requests; /* that have completed */
    _Atomic uint64_t request_bytes;
    _Atomic uint64_t requests_due; /* `requests`, once those that had to be queued are done */
    _Atomic uint64_t receives_posted;
    _Atomic uint64_t receives;
    _Atomic uint64_t receive_bytes;
    _Atomic uint32_t routes;
    _Atomic uint32_t serial; /* 0 while it is free */
    uint32_t next_free;
    uint32_t number;

    uint32_t peer_number;
    uint32_t send_depth;
    uint32_t receive_depth; /* 0 with an SRQ */
    char type[12];
    char state[8];
    union {
        char peer[64];
        char address[64]; /* of an endpoint, which has no number */
    };
    char error[320];

    /* For the ports' counters, since the queue pair's ports last changed. */
    struct vb_flow direct;  /* what it stored at its peer on the direct routes */
    struct vb_flow fetched; /* what it fetched from its peer on the direct routes */
    struct vb_flow framed;  /* what it sent as frames */
    uint8_t slot;           /* of its port */
    uint8_t far_slot;       /* of the port that the direct routes lead to */
    uint8_t port_number;    /* 0 if it has no port */
    char device[24];        /* its name */
};

_Static_assert(sizeof(struct vb_stats) == 576, "shared layout");

/* Takes the counts of an object that is not shown, so that its callers need not test for that. */
extern struct vb_stats vb_spare_stats VB_HIDDEN;

/* Gives zeroed stats, or else the spare ones. The tables are open. */
struct vb_stats *vb_stats_take(void);
void vb_stats_give(struct vb_stats *stats);

/* Its place among the process's, or UINT32_MAX for the spare ones. */
uint32_t vb_stats_index(const struct vb_stats *stats);

VB_INLINE void vb_stats_add(_Atomic uint64_t *count, uint64_t amount)
{
    vb_store_relaxed(count, vb_load_relaxed(count) + amount);
}

VB_INLINE void vb_stats_note_route(struct vb_stats *stats, enum vb_stats_route route)
{
    if (vb_unlikely(!(vb_load_relaxed(&stats->routes) & route)))
        atomic_fetch_or(&stats->routes, route);
}

/* Sets one of its texts. */
#define vb_stats_say(text, ...) ((text)[0] = '\0', vb_append(text, sizeof(text), __VA_ARGS__))
