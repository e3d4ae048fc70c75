/* What two endpoints say to each other. A frame is the same in a ring and on a link. */
#pragma once

#include "link/link.h"

enum vb_fi_frame_kind {
    /* About the channel, and always on the link. */
    VB_FI_OPEN,     /* the payload is a struct vb_fi_opening */
    VB_FI_ACCEPT,   /* the endpoint exists */
    VB_FI_ATTACH,   /* tag and id: the place of the rings, which carry all later requests */
    VB_FI_ATTACHED, /* they carry all later replies */
    VB_FI_NOTICE,   /* look at the rings */
    VB_FI_BYE,      /* the sender has stopped using the channel; status: why */

    /* Requests. */
    VB_FI_MESSAGE,
    VB_FI_MORE,  /* continues the message or write before it */
    VB_FI_REST,  /* continues the oldest message that was pulled */
    VB_FI_WRITE, /* the payloads of these three start with `targets` of struct fi_rma_iov */
    VB_FI_READ,
    VB_FI_ATOMIC,

    /* Replies. */
    VB_FI_DONE,   /* tag, if not 0, data and length: a struct vb_fi_grant for the first target */
    VB_FI_PULL,   /* a receive has room for `length` bytes of the message */
    VB_FI_RESULT, /* the next bytes that a read or an atomic fetched */
    VB_FI_CREDIT, /* `length` of the budget is free again */
};

enum vb_fi_frame_flag {
    VB_FI_TAGGED = 1 << 0,
    VB_FI_HAS_DATA = 1 << 1,
    VB_FI_WANTS_DONE = 1 << 2,
    VB_FI_WANTS_PULL = 1 << 3,
    VB_FI_FETCHES = 1 << 4,
};

struct __attribute__((may_alias)) vb_fi_frame {
    uint8_t kind;
    uint8_t flags;
    union {
        uint8_t targets;
        uint8_t status; /* an enum vb_fi_fault */
    };
    uint8_t from_initiator; /* this and the next are only set on a link */
    uint32_t channel;
    uint32_t id; /* of the operation, at the initiator */
    union {
        uint32_t eager; /* how many bytes of a message come unasked */
        struct {
            uint16_t datatype;
            uint16_t op;
        };
    };
    uint64_t length;
    uint64_t tag;
    uint64_t data;
};

_Static_assert(sizeof(struct vb_fi_frame) == VB_HEADER_SIZE, "wire layout");

struct vb_fi_opening {
    struct vb_host initiator_host;
    uint32_t initiator_nonce;
    uint32_t target_nonce;
    uint16_t initiator_port;
    uint16_t target_port;
};

_Static_assert(sizeof(struct vb_fi_opening) == 28, "wire layout");
