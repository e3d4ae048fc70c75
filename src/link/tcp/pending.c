#include "link/tcp/pending.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/system.h"

#define PENDING_MAX 64
#define DEADLINE (5 * VB_SECOND)

int vb_pending_release(struct vb_pending *pending)
{
    int fd = pending->call.socket.fd;

    vb_descriptor_unregister(&pending->call.socket);
    if (pending->handoff.is_registered)
        vb_descriptor_close(&pending->handoff);
    vb_timer_cancel(&pending->deadline);
    vb_list_remove(&pending->queue->members, &pending->node);
    pending->queue->count--;
    explicit_bzero(pending, sizeof(*pending));
    free(pending);
    return fd;
}

void vb_pending_close(struct vb_pending *pending)
{
    vb_fd_close(vb_pending_release(pending));
}

void vb_pending_close_all(struct vb_pending_queue *queue)
{
    vb_list_each (node, &queue->members)
        vb_pending_close(vb_container_of(node, struct vb_pending, node));
}

static void turn_away(struct vb_pending *pending)
{
    vb_note_send_bare(pending->call.socket.fd, VB_NOTE_BUSY);
    vb_pending_close(pending);
}

static void expire(struct vb_timer *deadline)
{
    turn_away(vb_container_of(deadline, struct vb_pending, deadline));
}

struct vb_pending *vb_pending_add(struct vb_pending_queue *queue, int fd,
                                  void (*ready)(struct vb_descriptor *socket))
{
    if (queue->count == PENDING_MAX)
        turn_away(vb_container_of(queue->members.first, struct vb_pending, node));

    struct vb_pending *pending = malloc(sizeof(*pending));

    if (pending)
        *pending = (struct vb_pending){.call.socket = {.fd = fd, .ready = ready},
                                       .queue = queue,
                                       .deadline.expire = expire,
                                       .connections = vb_network.connections};
    if (!pending || vb_descriptor_register(&pending->call.socket, false) != 0) {
        free(pending);
        vb_fd_close(fd);
        return NULL;
    }
    vb_list_append(&queue->members, &pending->node);
    queue->count++;
    vb_timer_start(&pending->deadline, DEADLINE);
    return pending;
}
