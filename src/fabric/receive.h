/* Receives, and the messages that land in them. Everything holds the domain's lock. */
#pragma once

#include "fabric/buffers.h"
#include "fabric/endpoint.h"
#include "fabric/frames.h"

struct vb_fi_responder;

struct vb_fi_receive {
    struct vb_fi_posted posted;
    void *context;
    uint64_t flags; /* FI_MSG or FI_TAGGED, with FI_COMPLETION and FI_MULTI_RECV */
    uint64_t capacity;
    uint64_t used;
    uint32_t landings; /* that have not finished */
    bool retired;      /* it takes no more messages */
    struct vb_buffers buffers;
};

/* The part of a receive that one message gets. */
struct vb_fi_landing {
    struct vb_fi_receive *receive; /* NULL if the message is discarded */
    uint64_t offset;
    uint64_t room;
};

/* One that did not come whole to a posted receive. */
struct vb_fi_message {
    struct vb_fi_unexpected unexpected;
    struct vb_entry claim;
    struct vb_node in_pulls;
    struct vb_fi_responder *responder; /* NULL once its channel has ended */
    enum vb_fi_fault fault;            /* then, if not all of it had come */
    struct vb_fi_frame frame;
    uint64_t arrived;
    uint64_t expected;
    bool is_bound;
    struct vb_fi_landing landing;
    char bytes[]; /* the eager ones, until it is bound */
};

/* Gives one to fill in and post or drop. Returns 0, FI_EAGAIN or FI_ENOMEM. */
int vb_fi_receive_new(struct vb_fi_endpoint *endpoint, struct vb_fi_receive **receive);
void vb_fi_receive_drop(struct vb_fi_endpoint *endpoint, struct vb_fi_receive *receive);

/* Each takes over the receive. `flags` may have FI_CLAIM and FI_DISCARD. */
void vb_fi_receive_post(struct vb_fi_endpoint *endpoint, struct vb_fi_receive *receive);
void vb_fi_receive_fail(struct vb_fi_endpoint *endpoint, struct vb_fi_receive *receive,
                        enum vb_fi_fault fault);
void vb_fi_receive_peek(struct vb_fi_endpoint *endpoint, struct vb_fi_receive *receive,
                        uint64_t flags);
int vb_fi_receive_claim(struct vb_fi_endpoint *endpoint, struct vb_fi_receive *receive,
                        uint64_t flags);

/* Fails the oldest receive with the context that is still waiting, if there is one. */
void vb_fi_cancel_receive(struct vb_fi_endpoint *endpoint, void *context);

/* Gives a source that matches nothing until the address vector has the index. */
VB_COLD struct vb_fi_address vb_fi_await_address(struct vb_fi_endpoint *endpoint, fi_addr_t index);

/* After an insertion: gives receives the sources that they awaited, and then their messages. */
void vb_fi_note_new_addresses(struct vb_fi_endpoint *endpoint);

/* Fails the receives that are directed at a peer which has died. */
void vb_fi_fail_receives_from(struct vb_fi_endpoint *endpoint, const struct vb_fi_address *peer);

/* Frees all receives and messages of an endpoint that has no channel left. */
void vb_fi_discard_receives(struct vb_fi_endpoint *endpoint);

/* The frames that bring messages. Each returns the fault that must end the channel. */
enum vb_fi_fault vb_fi_message_begin(struct vb_fi_responder *responder,
                                     const struct vb_fi_frame *frame, const void *payload,
                                     uint32_t length);
enum vb_fi_fault vb_fi_message_continue(struct vb_fi_responder *responder,
                                        const struct vb_fi_frame *frame, const void *payload,
                                        uint32_t length);

/* As vb_fi_responder_take(). */
void vb_fi_message_take(struct vb_fi_responder *responder, const struct vb_fi_frame *frame,
                        uint32_t length);

/* Messages that came whole stay. The others are dropped, or fail the receive that they had. */
void vb_fi_messages_orphan(struct vb_fi_responder *responder, enum vb_fi_fault fault);
