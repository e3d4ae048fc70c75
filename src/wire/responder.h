/* A responder: the receiving half of a connection, whichever wire it uses. */
#pragma once

#include "wire/wire.h"

struct vb_responder {
    struct vb_executor executor;
    const struct vb_transport_ops *ops;
    const struct vb_wire *wire; /* NULL before RTR */
    _Atomic uint32_t *psn;      /* that it expects, which peers may be able to see */
    uint32_t peer;              /* the requester's QP number */
    uint32_t connection;        /* which of the peer's requesters it serves */
    struct vb_origin origin;
    bool was_contacted;

    /* For datagrams. */
    bool skips_own_multicasts;
    uint32_t groups; /* that it is attached to; under the progress lock */
};

/* Who is at the other end, as completions show it. */
struct vb_introduction {
    uint32_t qp_number;
    uint32_t psn;
    uint16_t lid;
    uint8_t sl;
};

/* Gives it a wire and a peer. Its executor, `ops` and `psn` are set. Holds both locks. */
void vb_responder_open(struct vb_responder *responder, const struct vb_wire *wire,
                       struct vb_introduction peer);

/* Undoes that. A receive that it holds is dropped. Holds both locks. */
void vb_responder_close(struct vb_responder *responder);

/* The first request has come. Holds the QPC's lock. */
void vb_responder_note_contact(struct vb_responder *responder);

/* Tells its wire that there is a receive. Holds no lock. */
void vb_responder_resume(struct vb_responder *responder);

/* As vb_responder_resume(), for a caller that holds the progress lock. */
void vb_responder_resume_locked(struct vb_responder *responder);
