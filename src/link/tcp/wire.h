/*
 * What crosses a connection, in the byte order of little-endian hosts. First come notes:
 *
 *     dialler                     the other host
 *     GREETING    -->             any process, which hands the socket to the holder of the name
 *                 <--  PASSED_ON
 *                 <--  CHALLENGE  the holder
 *     CLAIM       -->
 *                 <--  WELCOME
 *
 * and then a stream of frames, which goes on at the same byte if a later connection takes this
 * one's place. In a sealed stream the frames are inside records.
 */
#pragma once

#include "link/host.h"
#include "link/link.h"

#define VB_NOTE_MAGIC UINT32_C(0x746e6276)
#define VB_PROOF_SIZE 32
#define VB_PUBLIC_KEY_SIZE 32

enum vb_note_kind {
    /* Notes with a proof. In a handshake each proof covers that of the note before. */
    VB_NOTE_GREETING,
    VB_NOTE_CHALLENGE,
    VB_NOTE_CLAIM,
    VB_NOTE_WELCOME,
    VB_NOTE_CROSSED,   /* another connection between the two has been preferred */
    VB_NOTE_FORGOTTEN, /* the stream that was claimed has ended */
    VB_NOTE_BEACON,    /* a datagram, and no part of a handshake */
    /* Notes without a proof, which can only make a dialler wait or give up. */
    VB_NOTE_PASSED_ON,
    VB_NOTE_NOBODY,
    VB_NOTE_WRONG_SECRET,
    VB_NOTE_OTHER_VERSION,
    VB_NOTE_BUSY,
    VB_NOTE_KIND_COUNT,
};

enum vb_note_flag {
    VB_WANTS_SEAL = 1 << 0,
    VB_HAS_AES = 1 << 1,
};

struct vb_wire_name {
    uint16_t space;
    uint16_t number;
};

/* Every version keeps its size, its first three fields and the number of OTHER_VERSION. */
struct vb_note {
    uint32_t magic;
    uint32_t version;
    uint32_t kind;
    uint32_t flags;
    struct vb_wire_name names[2]; /* of a greeting: the name, and a fallback */

    /* The sender, in a challenge or a claim. */
    uint64_t identity;
    uint32_t pid;
    uint16_t seat;          /* its name among processes */
    uint16_t port;          /* 0 if it cannot be dialled at `address` */
    struct vb_host address; /* of its end of the connection, as it sees that */

    /* In a claim, where 0 asks for a new stream, and in a welcome. */
    uint64_t stream;
    uint64_t received;

    uint8_t public_key[VB_PUBLIC_KEY_SIZE]; /* new each time, so it is also the challenge */
    uint8_t proof[VB_PROOF_SIZE];
};

_Static_assert(sizeof(struct vb_note) == 136, "wire layout");

enum vb_prefix_kind {
    VB_PREFIX_FRAME,     /* a service's header, a payload and padding follow */
    VB_PREFIX_DIVISIBLE, /* a header, padding and a payload, which may be acted on in parts */
    VB_PREFIX_ALONE,     /* it only acknowledges, or makes the other host do so */
    VB_PREFIX_SHOW,      /* the sender has the name that `service` and `number` make */
    VB_PREFIX_HIDE,
    VB_PREFIX_GOODBYE, /* the sender is exiting, or with a `number` closing the device */
    VB_PREFIX_KIND_COUNT,
};

/* Each starts at a multiple of VB_WIRE_ALIGNMENT. */
struct vb_prefix {
    uint32_t length;       /* of the payload */
    uint32_t acknowledged; /* the low bits of how many bytes the sender has received */
    uint16_t link_id;      /* which of the stream's links */
    uint16_t number;
    uint8_t kind;
    uint8_t service;
    uint8_t wants_answer; /* the sender holds later frames back until it hears something */
    uint8_t zero;
};

#define VB_WIRE_ALIGNMENT 8
#define VB_LINKS_PER_STREAM 4096
#define VB_FRAME_FRONT (sizeof(struct vb_prefix) + VB_HEADER_SIZE)
#define VB_FRAME_MAX (VB_FRAME_FRONT + (size_t)VB_PAYLOAD_MAX)

/* Whole frames follow, encrypted. */
struct vb_record {
    uint32_t length;
    uint32_t zero;
    uint8_t tag[16];
};

#define VB_RECORD_MAX (sizeof(struct vb_record) + VB_FRAME_MAX)

_Static_assert(sizeof(struct vb_prefix) == 16 && sizeof(struct vb_record) == 24, "wire layout");

static inline uint32_t vb_wire_padding(uint32_t length)
{
    return -length % VB_WIRE_ALIGNMENT;
}
