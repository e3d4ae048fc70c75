/* The message route: what queue pairs say to each other over a link. */
#pragma once

#include "link/link.h"
#include "queue/operations.h"

enum vb_frame_kind {
    VB_FRAME_REQUEST,   /* or a piece of one, from `offset` on */
    VB_FRAME_DATAGRAM,  /* the payload starts with the GRH, if it has one */
    VB_FRAME_MULTICAST, /* the same, with the group's GID in front */
    /* These three acknowledge everything before `psn`. */
    VB_FRAME_ACK,
    VB_FRAME_RESPONSE, /* to a piece of a request that fetches */
    VB_FRAME_REFUSAL,  /* the payload is a clause that says why */
    VB_FRAME_RESUME,   /* a receive has been posted, after a refusal for the lack of one */
    /* From a requester that did the work itself: */
    VB_FRAME_CONTACT, /* it has begun */
    VB_FRAME_NOTICE,  /* it has added a completion to a CQ whose arming was `immediate` */
    /* See xrc/calls.h. */
    VB_FRAME_XRC_CALL,
    VB_FRAME_XRC_ANSWER,
    VB_FRAME_XRC_EVENT,
    /* See dc.h. */
    VB_FRAME_DC_CONNECT, /* the payload is the access key */
    VB_FRAME_DC_DISCONNECT,
};

enum vb_refusal {
    VB_ACCEPTED,
    VB_NOT_READY,  /* where an adapter would say nothing */
    VB_NO_RECEIVE, /* `immediate` has the responder's min_rnr_timer */
    VB_INVALID_REQUEST,
    VB_ACCESS_VIOLATION,
    VB_RECEIVE_TOO_SMALL,
    VB_RECEIVE_UNUSABLE,
    VB_NOT_DURABLE,
    VB_REFUSAL_COUNT,
};

_Static_assert(VB_REFUSAL_COUNT <= 8, "it fits in `doom`");

/* A reply repeats the transport, MTU and length of its request, and a response its opcode. */
struct vb_frame {
    uint32_t kind : 5;
    /* From an injected fault: the refusal that a request is to get, or 1 to reorder a datagram. */
    uint32_t doom : 3;
    uint32_t target : 24;
    uint32_t code : 8; /* an opcode, or a refusal */
    uint32_t source : 24;
    uint32_t attempt : 8; /* tells the replies to a request from those to its earlier copies */
    uint32_t psn : 24;    /* of the request's first packet, in all its pieces */
    uint32_t transport : 3;
    uint32_t sets_psn : 1; /* XRC and DC: all before it were executed some other way */
    uint32_t mtu : 3;
    uint32_t solicited : 1;
    uint32_t srq : 24; /* of XRC; for DC, the initiator's channel */
    union {
        uint64_t address;
        struct {
            uint16_t slid;
            uint8_t sl;
            uint8_t has_grh;
        };
    };
    uint32_t key; /* an rkey, or a qkey */
    uint32_t immediate;
    uint32_t length; /* of the whole message */
    uint32_t offset;
};

_Static_assert(sizeof(struct vb_frame) == VB_HEADER_SIZE, "wire layout");

/* The payload of a request with VB_OPERANDS. A flush has its length, and then its kind. */
struct vb_operands {
    uint64_t first;
    uint64_t second;
};

static inline uint64_t vb_flush_kind(uint8_t placement, uint8_t selectivity)
{
    return (uint64_t)selectivity << 8 | placement;
}

static inline bool vb_is_persistent_flush(uint32_t opcode, struct vb_operands operands)
{
    return opcode == VB_WR_FLUSH && (operands.second & VB_PLACEMENT_PERSISTENT);
}

/* For a piece of `length` bytes of a request with these traits. */
static inline uint32_t vb_payload_size(uint32_t traits, uint32_t length)
{
    if (traits & VB_CARRIES_DATA)
        return length;
    return traits & VB_OPERANDS ? sizeof(struct vb_operands) : 0;
}

/* A frame as it arrived. The peer can still change the payload. */
struct vb_arrival {
    struct vb_link *link;
    const struct vb_frame *frame;
    const void *payload;
    uint32_t length;
    bool is_part; /* of a lent payload, so it may have any length, and no bytes yet */
};

/* Whether its payload is the next piece of a message that has `rest` bytes to go. */
static inline bool vb_arrival_fits(const struct vb_arrival *arrival, uint32_t rest)
{
    /* Bytes that are still to come never end a message, so the piece may shrink. */
    if (vb_unlikely(arrival->is_part))
        return arrival->payload ? arrival->length <= rest : arrival->length < rest;
    return arrival->length == VB_MIN(rest, VB_PAYLOAD_MAX);
}

static inline void vb_frame_send(struct vb_link *link, const struct vb_frame *frame)
{
    vb_link_send(link, VB_SERVICE_TRANSPORT, frame, NULL, 0);
}

/* Performs an atomic operation, on whichever route. Returns what was there. */
VB_INLINE uint64_t vb_apply_atomic(uint32_t opcode, void *word, struct vb_operands operands)
{
    if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
        return atomic_fetch_add((_Atomic uint64_t *)word, operands.first);
    atomic_compare_exchange_strong((_Atomic uint64_t *)word, &operands.first, operands.second);
    return operands.first;
}
