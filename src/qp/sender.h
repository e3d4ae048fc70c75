/*
 * A sender walks a send queue: it keeps the order of requests, does the local ones, and gives each
 * of the others to the direct wire if that will have it, and otherwise to its own. Everything here
 * holds the QPC's lock.
 */
#pragma once

#include "wire/direct/direct.h"
#include "wire/frame/requester.h"
#include "wire/roce/requester.h"

struct vb_sender {
    /* It has room for the part of any wire. */
    union {
        struct vb_requester requester;
        struct vb_frame_requester frames;
        struct vb_roce_requester roce;
    };
    struct vb_direct direct;
    uint32_t last_allowance;
};

static inline struct vb_sender *vb_sender_of(struct vb_requester *requester)
{
    return vb_container_of(requester, struct vb_sender, requester);
}

/* Starts what can be started. Returns false if it must be called again with the progress lock. */
bool vb_sender_send(struct vb_sender *sender, bool has_progress_lock);

void vb_sender_allow_direct(struct vb_sender *sender, bool is_allowed);

/* The usual members of struct vb_transport_ops. */
bool vb_sender_advance(struct vb_requester *requester, bool has_progress_lock);
void vb_sender_complete(struct vb_requester *requester, enum ibv_wc_status status);
void vb_sender_reroute(struct vb_requester *requester);

/* Its `fail_requester` for a reliable type, which goes to ERR. */
void vb_sender_fail_qp(struct vb_requester *requester, const char *cause);

/* Its `fail_requester` for an unreliable type, which goes to SQE. */
void vb_sender_fail_queue(struct vb_requester *requester, const char *cause);
