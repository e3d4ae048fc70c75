/*
 * The directory: what each of this process's QP numbers stands for. Frames find a queue pair in it,
 * and peers on this host read the terms on which they may do its work themselves.
 */
#pragma once

#include "adapter/resources.h"
#include "adapter/route.h"
#include "queue/shared.h"
#include "wire/numbers.h"

/* An XRC domain's file, or a number of its own if it has none. */
struct vb_xrc_identity {
    uint64_t device;
    uint64_t inode;
};

/* What a queue pair offers. Constant for a session. */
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
            uint16_t min_rnr_timer;
            uint16_t is_offline;
        } xrc;   /* for proxies */
        struct { /* of one whose origin is VB_ANYWHERE */
            uint64_t access_key;
            uint32_t strangers; /* a bit for the slot of each port that must keep out */
        };
    };
    struct vb_place srq;
    uint32_t srq_size; /* of its ring, or 0 if the receives are the queue pair's own */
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
    struct vb_origin origin;
    uint8_t port_tag;
};

/* A seqlock. */
struct vb_qp_record {
    /* Never repeats, and is 0 while peers must keep out. They check it under a guard. */
    VB_OWN_LINE _Atomic uint64_t session;
    struct vb_terms terms;
};

/* At VB_AT_QUEUE_PAIRS. */
struct vb_qp_directory {
    _Atomic uint8_t rows[VB_BLOCK_NAMES]; /* for each block that is held, its row plus 1 */
    struct vb_qp_record records[VB_BLOCKS_HELD][VB_BLOCK_SIZE];
};

_Static_assert(sizeof(struct vb_terms) == 104, "shared layout");
_Static_assert(sizeof(struct vb_qp_record) == 128, "shared layout");
_Static_assert(VB_AT_QUEUE_PAIRS + sizeof(struct vb_qp_directory) <= VB_AT_RESOURCES, "it fits");

/* An entry. A number that is only reserved has neither half. */
struct vb_endpoint {
    struct vb_requester *requester;
    struct vb_responder *responder;
    struct vb_qp_record *record;
    bool may_be_in_use; /* by a peer that began before the record was withdrawn */
};

/* Gives it a number. Returns 0 or an error that it has explained. Holds the progress lock. */
int vb_directory_add(struct vb_endpoint *endpoint, uint32_t *number);
void vb_directory_remove(uint32_t number);

/* Until the core stops, gives only numbers that are steered to a seat. Holds the progress lock. */
void vb_directory_keep_to_seat(uint32_t seat);

extern struct vb_numbers vb_qp_numbers VB_HIDDEN;

/* Safe for any number, of which it ignores the bits beyond 24. Holds the progress lock. */
VB_INLINE struct vb_endpoint *vb_directory_find(uint32_t number)
{
    return vb_numbers_find(&vb_qp_numbers, number);
}

/* Opens a new session, after vb_endpoint_withdraw(). Holds the QPC's lock. */
void vb_endpoint_publish(struct vb_endpoint *endpoint, const struct vb_terms *terms);

/* Ends the session, but does not wait for the peer to notice. Holds the QPC's lock. */
void vb_endpoint_withdraw(struct vb_endpoint *endpoint);

/* The record of a queue pair in the process at the end of a path. NULL if it cannot be seen. */
const struct vb_qp_record *vb_record_find(const struct vb_path *path, uint32_t number);

/* Whether that process has agreed to show its records. */
bool vb_records_are_shown(const struct vb_path *path);

/* Copies the terms and returns their session, or 0 if there is none or it changed meanwhile. */
static inline uint64_t vb_record_read(const struct vb_qp_record *record, struct vb_terms *terms)
{
    uint64_t session = vb_load_acquire(&record->session); /* pairs with vb_endpoint_publish() */

    *terms = record->terms;
    atomic_thread_fence(memory_order_acquire);
    return vb_load_relaxed(&record->session) == session ? session : 0;
}
