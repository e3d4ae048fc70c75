/*
 * What a requester in another process reads and writes, when it does the responder's work itself.
 */
#pragma once

#include "adapter/abi.h"
#include "link/ready.h"
#include "memory/remote.h"

/* A posted receive. Its wr_id stays private. */
struct vb_receive_entry {
    _Atomic uint64_t sequence; /* its number, counted from 1, once it is posted */
    _Atomic uint32_t count;
    _Atomic uint32_t needs_owner; /* only the owner may fill it */
    struct ibv_sge sges[];
};

#define VB_LANE_PAYLOAD 32
/* How many receives ahead each end fetches the cache line that it will need. */
#define VB_LOOK_AHEAD 8

enum vb_lane_flag {
    VB_LANE_IMMEDIATE = 1 << 0,
    VB_LANE_WRITE = 1 << 1,
    VB_LANE_PAYLOAD_HERE = 1 << 2, /* and the poller has to place it */
    VB_LANE_SOLICITED = 1 << 3,
};

/* The completion of the receive with the same number. */
struct vb_lane_entry {
    _Alignas(VB_CACHE_LINE) _Atomic uint64_t sequence;
    _Atomic uint32_t length;
    _Atomic uint32_t flags;
    __be32 immediate;
    uint32_t reserved;
    uint64_t timestamp;
    char payload[VB_LANE_PAYLOAD];
};

/* See formats.h. A plain lane has none of these. */
enum vb_lane_format {
    VB_FORMAT_WIDE = 1 << 0,       /* each entry takes the place of two */
    VB_FORMAT_PADDED = 1 << 1,     /* and all of it is written */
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
    _Atomic uint64_t taken; /* receives */
};

enum vb_arming {
    VB_ARMED_FOR_SOLICITED = 1,
    VB_ARMED_FOR_ANY = 2,
    VB_ARMED = VB_ARMED_FOR_SOLICITED | VB_ARMED_FOR_ANY,
    VB_ARMING_SERIAL =
        4, /* the rest counts armings, so that a late notice cannot answer a new one */
};

struct vb_cq_page {
    VB_OWN_LINE _Atomic uint32_t arming;
    struct vb_ready_set lanes;
};

/* An XRC domain's file, or a number of its own if it has none. */
struct vb_xrc_identity {
    uint64_t device;
    uint64_t inode;
};

/* What a connected queue pair offers. Constant for a session. */
struct vb_terms {
    union {
        struct {
            struct vb_place queues;
            struct vb_place cq_page;
        };
        struct {
            struct vb_xrc_identity domain;
            uint64_t connection; /* changes when the queue pair is connected anew */
            uint32_t rq_psn;
            uint32_t min_rnr_timer;
        } xrc;               /* for proxies */
        uint64_t access_key; /* of a DC target */
    };
    uint32_t number;
    uint32_t peer;
    uint32_t domain;
    uint32_t rights;
    uint32_t ring_size; /* of the lane and of the receives; 0 without them */
    uint16_t max_sge;
    uint16_t format; /* of the lane */
    uint32_t lane;
    uint8_t transport;
    uint8_t mtu;
    uint8_t wants_timestamps;
    uint8_t wants_first_contact;
};

struct vb_qp_record {
    /* Never repeats, and is 0 while peers must keep out. They check it under a guard. */
    VB_OWN_LINE _Atomic uint64_t session;
    struct vb_terms terms;
};

#define VB_BLOCK_BITS 12
#define VB_BLOCK_SIZE (1 << VB_BLOCK_BITS)
#define VB_BLOCK_NAMES (1 << (24 - VB_BLOCK_BITS))
#define VB_BLOCKS_HELD 24

/* At VB_AT_QUEUE_PAIRS. */
struct vb_qp_directory {
    _Atomic uint8_t rows[VB_BLOCK_NAMES]; /* for each block that is held, its row plus 1 */
    struct vb_qp_record records[VB_BLOCKS_HELD][VB_BLOCK_SIZE];
};

_Static_assert(sizeof(struct vb_receive_entry) == 16, "shared layout");
_Static_assert(sizeof(struct vb_lane_entry) == 64, "shared layout");
_Static_assert(sizeof(struct vb_small_entry) == 16, "shared layout");
_Static_assert(sizeof(struct vb_cursor) == 128, "shared layout");
_Static_assert(sizeof(struct vb_cq_page) == 768, "shared layout");
_Static_assert(sizeof(struct vb_terms) == 64, "shared layout");
_Static_assert(sizeof(struct vb_qp_record) == 128, "shared layout");
_Static_assert(sizeof(struct vb_qp_directory) <= VB_AT_COUNTERS - VB_AT_QUEUE_PAIRS, "it fits");

static inline struct vb_qp_directory *vb_directory_of(char *tables)
{
    return (struct vb_qp_directory *)(tables + VB_AT_QUEUE_PAIRS);
}

static inline uint32_t vb_block_of(uint32_t number)
{
    return (number >> VB_BLOCK_BITS) % VB_BLOCK_NAMES;
}

static inline const struct vb_qp_record *vb_record_find(const struct vb_remote *remote,
                                                        uint32_t number)
{
    const struct vb_qp_directory *directory = vb_directory_of(remote->tables);
    uint32_t row = vb_load_acquire(&directory->rows[vb_block_of(number)]);

    return row - 1 < VB_BLOCKS_HELD ? &directory->records[row - 1][number % VB_BLOCK_SIZE] : NULL;
}

/* Copies the terms and returns their session, or 0 if there is none or it changed meanwhile. */
static inline uint64_t vb_record_read(const struct vb_qp_record *record, struct vb_terms *terms)
{
    uint64_t session = vb_load_acquire(&record->session); /* pairs with vb_qp_publish() */

    *terms = record->terms;
    atomic_thread_fence(memory_order_acquire);
    return vb_load_relaxed(&record->session) == session ? session : 0;
}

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
