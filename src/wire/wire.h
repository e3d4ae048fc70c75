/*
 * The two seams around a requester and a responder. A wire, under them, carries requests and sees
 * to their sequence, acknowledgement and retries. A queue pair's type, above them, says whom they
 * talk to and what a failure leads to.
 */
#pragma once

#include "execute/job.h"

struct vb_arrival;
struct vb_path;
struct vb_requester;
struct vb_responder;

/* What came of trying to move a request on. */
enum vb_step {
    VB_GO_ON,
    VB_WAIT, /* something will advance the requester again */
    VB_NEED_PROGRESS_LOCK,
};

/* A wire's operations. All hold the QPC's lock. */
struct vb_wire {
    bool uses_links;

    /* Readies the wire's own part of a requester, at RTR. That part and the responder's are zeroed.
     */
    void (*open)(struct vb_requester *requester);

    /* Sends the request at `sent`, or its next piece. */
    enum vb_step (*transmit)(struct vb_requester *requester, struct vb_wqe *wqe,
                             bool has_progress_lock);

    /* No more follows for now. Only if `has_unflushed` is set. Holds the progress lock too. */
    void (*flush)(struct vb_requester *requester);

    /* Does what follows from one try of that request being lost. `obstacle` says why it was. */
    enum vb_step (*lose_try)(struct vb_requester *requester, struct vb_wqe *wqe);

    /* Gives the oldest request a fresh budget of retries. */
    void (*renew)(struct vb_requester *requester);

    /* Completes the requests whose acknowledgement has come and been kept back. May be NULL. */
    void (*settle)(struct vb_requester *requester);

    /* Forgets what is in flight, so that it counts as not sent. */
    void (*go_back)(struct vb_requester *requester);

    /* The requester's path has been lost. Holds the progress lock too. Only if it uses links. */
    void (*lose_path)(struct vb_requester *requester);

    /* Its queue pair has gone offline, or is back. Holds the progress lock too. May be NULL. */
    void (*follow_port)(struct vb_requester *requester);

    /* A receive has been posted that a message waited for. Holds only the progress lock. May be
     * NULL. */
    void (*resume)(struct vb_responder *responder);

    /* Drops what it keeps for a responder. Holds the progress lock too. */
    void (*reset)(struct vb_responder *responder);
};

/* What wires know of a queue pair's type. The functions hold the QPC's lock. */
struct vb_transport_ops {
    struct vb_qpc_ops qpc;
    enum vb_transport transport;
    enum vb_transport partner; /* the type of its peers */
    uint32_t opcodes;          /* that it can post */
    uint32_t served_opcodes;   /* that it executes */
    bool is_reliable;
    bool is_datagram;
    bool has_one_peer; /* which its attributes name */
    bool roams;        /* its requester changes paths without the progress lock */
    /* Requests reach more than one responder, so a requester tells each where its PSNs begin. */
    bool announces_psns;

    /* Starts what can be started. Returns false if it must be called again with the progress lock.
     */
    bool (*advance)(struct vb_requester *requester, bool has_progress_lock);

    /* The oldest request is done. */
    void (*complete)(struct vb_requester *requester, enum ibv_wc_status status);

    /* It has been completed in error. */
    void (*fail_requester)(struct vb_requester *requester, const char *cause);

    /* The requester has another path, or none. */
    void (*reroute)(struct vb_requester *requester);

    /* The operations below may be NULL. */

    /* A request is about to begin on the wire. */
    void (*connect)(struct vb_requester *requester);

    /* Gives the status with which the oldest request is to fail, in place of RC's. */
    enum ibv_wc_status (*judge)(struct vb_requester *requester, enum ibv_wc_status status);

    /* Its first piece has been sent. */
    void (*note_start)(struct vb_requester *requester);

    /* For a type with several requesters: the one that a reply is for, or NULL. */
    struct vb_requester *(*find_requester)(struct vb_qpc *qpc, uint32_t connection);

    /* For one with several responders. NULL comes with a clause. */
    struct vb_responder *(*find_responder)(struct vb_qpc *qpc, const struct vb_arrival *request,
                                           char why[VB_SENTENCE_MAX]);

    /* Tells those responders that there is a receive. Holds only the progress lock. */
    void (*resume_responders)(struct vb_qpc *qpc);

    /* A last check of a request that is in sequence. */
    enum vb_syndrome (*admit)(struct vb_job *job, bool is_first_piece);

    /* A message on that path has woken a thread, which may answer it at once. */
    void (*expect_answer)(struct vb_responder *responder, struct vb_path *path);

    /* A frame that opens or closes a connection. */
    void (*hear)(struct vb_qpc *qpc, const struct vb_arrival *frame);
};
