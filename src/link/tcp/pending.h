/* Queues of connections that have proved nothing yet. Each holds only so many, for only so long. */
#pragma once

#include "link/tcp/notes.h"

/* Starts zeroed. */
struct vb_pending_queue {
    struct vb_list members;
    uint32_t count;
};

struct vb_pending {
    struct vb_call call;
    struct vb_descriptor handoff; /* while it waits for the holder of its name */
    struct vb_pending_queue *queue;
    struct vb_node node;
    struct vb_timer deadline;
    uint64_t connections; /* that this process had made when this one came */
    bool came_by_other_user;
};

static inline struct vb_pending *vb_pending_of(struct vb_descriptor *socket)
{
    return vb_container_of(socket, struct vb_pending, call.socket);
}

/*
 * Takes over the socket, or closes it and gives NULL. In a full queue the connection that has
 * waited longest makes way: a rightful one needs a round trip at most, and would dial again.
 */
struct vb_pending *vb_pending_add(struct vb_pending_queue *queue, int fd,
                                  void (*ready)(struct vb_descriptor *socket));

/* Frees it, and closes its socket. */
void vb_pending_close(struct vb_pending *pending);

/* Frees it, and gives its socket to the caller. */
int vb_pending_release(struct vb_pending *pending);

void vb_pending_close_all(struct vb_pending_queue *queue);
