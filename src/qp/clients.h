/*
 * The responders of a queue pair that serves anyone: one for each requester that has connected to
 * it. Both its lock and the progress lock guard them.
 */
#pragma once

#include "qp/qp.h"

#define VB_CLIENT_BUCKETS 256

/* The start of what a type keeps for each requester. */
struct vb_client {
    struct vb_receiver receiver;
    _Atomic uint32_t psn;
    struct vb_clients *table;
    struct vb_node node;
    struct vb_path_user requester;
};

/* Starts zeroed, but for `size`. */
struct vb_clients {
    size_t size; /* of what the type keeps for each */
    uint32_t count;
    struct vb_list buckets[VB_CLIENT_BUCKETS];
};

static inline struct vb_client *vb_client_of(struct vb_executor *executor)
{
    return vb_container_of(executor, struct vb_client, receiver.responder.executor);
}

/* Sends the frame by which a requester connects or disconnects. Holds only the QPC's lock. */
void vb_client_announce(const struct vb_requester *requester, enum vb_frame_kind kind,
                        const void *payload, uint32_t length);

/*
 * Acts on such a frame. Gives the client that it has connected with `length` bytes, or NULL. One
 * that cannot be made is not answered: the request that follows it is refused.
 */
struct vb_client *vb_clients_hear(struct vb_clients *table, struct vb_qpc *qpc,
                                  const struct vb_arrival *arrival, uint32_t length);

/* As `find_responder` in struct vb_transport_ops. Holds only the progress lock. */
struct vb_responder *vb_clients_find(struct vb_clients *table, struct vb_qpc *qpc,
                                     const struct vb_arrival *request, char why[VB_SENTENCE_MAX]);

/* Tells those that wait for a receive that there is one. Holds only the progress lock. */
void vb_clients_resume(struct vb_clients *table);

void vb_clients_drop(struct vb_clients *table);
