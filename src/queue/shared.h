/*
 * The parts of queues that a requester in another process reads and writes, when it does the
 * responder's work itself.
 */
#pragma once

#include "adapter/abi.h"
#include "link/ready.h"
#include "memory/remote.h"

/* A posted receive. Its wr_id stays private. */
struct vb_receive_entry {
    _Atomic uint64_t sequence; /* its number, counted from 1, once it is posted */
    _Atomic uint32_t count;
    union {
        _Atomic uint32_t needs_owner; /* only the owner may fill it */
        _Atomic uint32_t was_skipped; /* in an SRQ's private ring: see srq_offer.h */
    };
    struct ibv_sge sges[];
};

#define VB_LANE_PAYLOAD 32
/* How many receives ahead each end fetches the cache line that it will need. */
#define VB_LOOK_AHEAD 8

enum vb_cqe_flag {
    VB_CQE_IMMEDIATE = 1 << 0,
    VB_CQE_WRITE = 1 << 1,
    VB_CQE_PAYLOAD_HERE = 1 << 2, /* in the entry, for the poller to place */
    VB_CQE_SOLICITED = 1 << 3,
};

/* The completion of the receive with the same number. */
struct vb_lane_entry {
    _Alignas(VB_CACHE_LINE) _Atomic uint64_t sequence;
    _Atomic uint32_t length;
    _Atomic uint32_t flags;
    __be32 immediate;
    _Atomic uint32_t slot; /* of the receive, if that is an SRQ's */
    uint64_t timestamp;
    char payload[VB_LANE_PAYLOAD];
};

/* See formats.h. A plain lane has none of these. */
enum vb_lane_format {
    VB_FORMAT_WIDE = 1 << 0,       /* each entry takes the place of two */
    VB_FORMAT_PADDED = 1 << 1,     /* all of a wide entry is written */
    VB_FORMAT_NO_PAYLOAD = 1 << 2, /* even a small SEND is placed by its sender */
    /* Compressed, with one kind of check. */
    VB_FORMAT_HASH = 1 << 3,
    VB_FORMAT_CHECKSUM = 1 << 4,
    VB_FORMAT_STRIDE = 1 << 5, /* a checksum that covers the receive's number too */
    VB_FORMAT_COMPRESSED = VB_FORMAT_HASH | VB_FORMAT_CHECKSUM | VB_FORMAT_STRIDE,
};

struct vb_small_entry {
    _Atomic uint64_t head; /* its low half is that of the sequence */
    _Atomic uint64_t data; /* the payload, or the immediate */
};

/*
 * The responder's place in a connection, at the head of its queue pair's shared memory. The lane,
 * any small entries and the receives follow. Whoever executes a request moves it on, and requests
 * go one way at a time.
 */
struct vb_cursor {
    VB_OWN_LINE _Atomic uint32_t psn;
    _Atomic uint32_t polling;
    _Atomic uint64_t taken; /* receives, or with an SRQ the lane's entries */

    /* With an SRQ. */
    _Atomic uint64_t
        claiming; /* the position plus 1 of a receive that the peer has begun to take */
    _Alignas(VB_CACHE_LINE) _Atomic uint64_t read; /* lane entries, by the owner */
};

enum vb_arming {
    VB_ARMED_FOR_SOLICITED = 1,
    VB_ARMED_FOR_ANY = 2,
    VB_ARMED = VB_ARMED_FOR_SOLICITED | VB_ARMED_FOR_ANY,
    /* The higher bits count armings, so that a late notice cannot answer a new one. */
    VB_ARMING_SERIAL = 4,
};

struct vb_cq_page {
    VB_OWN_LINE _Atomic uint32_t arming;
    struct vb_ready_set lanes;
    VB_OWN_LINE _Atomic uint32_t held; /* in the CQ's ring; only `verbatim ps` reads it */
};

_Static_assert(sizeof(struct vb_receive_entry) == 16, "shared layout");
_Static_assert(sizeof(struct vb_lane_entry) == 64, "shared layout");
_Static_assert(sizeof(struct vb_small_entry) == 16, "shared layout");
_Static_assert(sizeof(struct vb_cursor) == 128, "shared layout");
_Static_assert(sizeof(struct vb_cq_page) == 896, "shared layout");

static inline uint32_t vb_receive_stride(uint32_t max_sge)
{
    return (uint32_t)(sizeof(struct vb_receive_entry) + max_sge * sizeof(struct ibv_sge));
}

static inline size_t vb_entries_size(uint32_t ring_size, uint32_t format)
{
    return ring_size * sizeof(struct vb_lane_entry) << (format & VB_FORMAT_WIDE);
}

static inline size_t vb_lane_size(uint32_t ring_size, uint32_t format)
{
    size_t smalls = format & VB_FORMAT_COMPRESSED ? ring_size * sizeof(struct vb_small_entry) : 0;

    return vb_entries_size(ring_size, format) + vb_round_up(smalls, VB_CACHE_LINE);
}

static inline size_t vb_queues_size(uint32_t ring_size, uint32_t max_sge, uint32_t format)
{
    return sizeof(struct vb_cursor) + vb_lane_size(ring_size, format) +
           (size_t)ring_size * vb_receive_stride(max_sge);
}

static inline struct vb_lane_entry *vb_lane_after(struct vb_cursor *cursor)
{
    return (struct vb_lane_entry *)(cursor + 1);
}

/* NULL unless the lane is compressed. */
static inline struct vb_small_entry *vb_smalls_after(struct vb_cursor *cursor, uint32_t ring_size,
                                                     uint32_t format)
{
    char *place = (char *)vb_lane_after(cursor) + vb_entries_size(ring_size, format);

    return format & VB_FORMAT_COMPRESSED ? (struct vb_small_entry *)place : NULL;
}

static inline char *vb_receives_after(struct vb_cursor *cursor, uint32_t ring_size, uint32_t format)
{
    return (char *)vb_lane_after(cursor) + vb_lane_size(ring_size, format);
}
