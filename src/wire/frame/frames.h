/*
 * The frame wire, of the message route and of TCP: what queue pairs say to each other over a link.
 *
 * A link loses nothing, so a PSN names a whole message, and there is no timer while the peer is
 * alive. Where an adapter would stay silent, the responder sends a NAK that says why.
 */
#pragma once

#include "link/link.h"
#include "wire/path.h"
#include "wire/wire.h"

enum vb_frame_kind {
    VB_FRAME_REQUEST,   /* or a piece of one */
    VB_FRAME_DATAGRAM,  /* the payload starts with the GRH, if it has one */
    VB_FRAME_MULTICAST, /* a datagram with the group's GID in front */

    /* Replies, each of which acknowledges everything before `psn`. */
    VB_FRAME_ACK,
    VB_FRAME_RESPONSE, /* to a piece of a fetch; `immediate` is max_dest_rd_atomic, or 0 */
    VB_FRAME_NAK,      /* the payload is a clause that says why */

    VB_FRAME_RESUME, /* a receive has been posted, after an RNR NAK */
    VB_FRAME_PAUSE,  /* for `immediate` microseconds, since unreliable messages pile up */

    /* For a type whose requesters each connect to a responder of their own. */
    VB_FRAME_CONNECT,
    VB_FRAME_DISCONNECT,

    /* Between one user's processes on one host: see struct vb_frame_client. */
    VB_FRAME_CALL,
    VB_FRAME_ANSWER,
    VB_FRAME_EVENT,
};

_Static_assert(VB_NAK_NOT_DURABLE < 8, "those that can be injected fit in `injected`");
_Static_assert(VB_TRANSPORT_COUNT <= 8, "it fits in `transport`");

/* A reply repeats the transport, MTU and length of its request, and a response its opcode. */
struct vb_frame {
    uint32_t kind : 5;
    /* Set by an observer: the NAK that a request is to get, or 1 to have a datagram overtaken. */
    uint32_t injected : 3;
    uint32_t target : 24;
    uint32_t code : 8; /* an opcode, or a syndrome */
    uint32_t source : 24;
    uint32_t attempt : 8; /* tells the replies to a request from those to its earlier copies */
    uint32_t psn : 24;    /* of the request's first packet, in all its pieces */
    uint32_t transport : 3;
    uint32_t sets_psn : 1; /* all before it were executed some other way */
    uint32_t mtu : 3;
    uint32_t solicited : 1;
    uint32_t srq : 24; /* that a request names, or else the requester's `connection` */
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
    uint16_t piece;  /* its number in the message, of which each but the last is VB_PAYLOAD_MAX */
    /* The tags of the ports, which count only within a host. */
    uint8_t from_port : 7;
    uint8_t is_roce_v1 : 1; /* as is the GID that it is sent from */
    uint8_t to_port;
};

_Static_assert(sizeof(struct vb_frame) == VB_HEADER_SIZE, "wire layout");

/* For a piece of `length` bytes of a request with these traits. */
static inline uint32_t vb_payload_size(uint32_t traits, uint32_t length)
{
    if (traits & VB_CARRIES_DATA)
        return length;
    if (traits & VB_MASKED)
        return 2 * sizeof(struct vb_operands);
    return traits & VB_OPERANDS ? sizeof(struct vb_operands) : 0;
}

static inline uint32_t vb_frame_offset(const struct vb_frame *frame)
{
    return (uint32_t)frame->piece * VB_PAYLOAD_MAX;
}

/* A frame as it arrived. The peer can still change the payload. */
struct vb_arrival {
    struct vb_path *path; /* NULL for one that was kept, whose sender has been checked */
    const struct vb_frame *frame;
    const void *payload;
    uint32_t length;
    uint32_t offset; /* of the payload in its message */
    bool is_part;    /* of a lent payload, so it may have any length, and no bytes yet */
};

/* Whether its payload is the next piece of a message that has `rest` bytes to go. */
static inline bool vb_arrival_fits(const struct vb_arrival *arrival, uint32_t rest)
{
    /* Bytes that are still to come never end a message, so the piece may shrink. */
    if (vb_unlikely(arrival->is_part))
        return arrival->payload ? arrival->length <= rest : arrival->length < rest;
    return arrival->length == VB_MIN(rest, VB_PAYLOAD_MAX);
}

uint32_t vb_arrival_read(void *path, const struct vb_buffers *buffers);

VB_INLINE struct vb_payload vb_arrival_payload(const struct vb_arrival *arrival)
{
    return (struct vb_payload){arrival->payload, vb_arrival_read, arrival->path};
}

/* As vb_link_send(). It does nothing if `path` is NULL. */
void vb_frame_send(const struct vb_path *path, const struct vb_frame *frame, const void *payload,
                   uint32_t length);

/* Has the frame that is being acted on offered again soon. It holds up its path meanwhile. */
bool vb_arrival_defer(const struct vb_arrival *arrival);

/* Sets up the service that receives frames. Holds the progress lock. */
void vb_frames_serve(void);

/* For a type whose queue pairs other processes can hold and stand in for. */
struct vb_frame_client {
    enum vb_transport partner; /* the type that sends to them */
    /* A call, an answer or an event. With no client, a call is answered with EINVAL. */
    void (*hear)(const struct vb_arrival *arrival);
    /*
     * Gives a responder for a request to a number that this process lacks. Otherwise it gives NULL
     * and a clause, which is empty if it has deferred the request.
     */
    struct vb_responder *(*stand_in)(const struct vb_arrival *request, char why[VB_SENTENCE_MAX]);
};

/* Holds the progress lock, as the client's functions do. */
void vb_frames_set_client(const struct vb_frame_client *client);
