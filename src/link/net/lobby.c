#include "link/net/lobby.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/system.h"

#define GUESTS_MAX 64
#define DEADLINE (5 * VB_SECOND)

int vb_guest_release(struct vb_guest *guest)
{
    int fd = guest->call.socket.fd;

    vb_descriptor_unwatch(&guest->call.socket);
    if (guest->courier.watched)
        vb_descriptor_close(&guest->courier);
    vb_timer_cancel(&guest->deadline);
    vb_list_remove(&guest->lobby->guests, &guest->node);
    guest->lobby->count--;
    explicit_bzero(guest, sizeof(*guest));
    free(guest);
    return fd;
}

void vb_guest_dismiss(struct vb_guest *guest)
{
    vb_fd_close(vb_guest_release(guest));
}

void vb_lobby_empty(struct vb_lobby *lobby)
{
    vb_list_each (node, &lobby->guests)
        vb_guest_dismiss(vb_container_of(node, struct vb_guest, node));
}

static void turn_out(struct vb_guest *guest)
{
    vb_note_send_bare(guest->call.socket.fd, VB_NOTE_BUSY);
    vb_guest_dismiss(guest);
}

static void expire(struct vb_timer *deadline)
{
    turn_out(vb_container_of(deadline, struct vb_guest, deadline));
}

struct vb_guest *vb_lobby_admit(struct vb_lobby *lobby, int fd,
                                void (*ready)(struct vb_descriptor *socket))
{
    if (lobby->count == GUESTS_MAX)
        turn_out(vb_container_of(lobby->guests.first, struct vb_guest, node));

    struct vb_guest *guest = malloc(sizeof(*guest));

    if (guest)
        *guest = (struct vb_guest){.call.socket = {.fd = fd, .ready = ready},
                                   .lobby = lobby,
                                   .deadline.expire = expire,
                                   .connections = vb_network.connections};
    if (!guest || vb_descriptor_watch(&guest->call.socket, false) != 0) {
        free(guest);
        vb_fd_close(fd);
        return NULL;
    }
    vb_list_append(&lobby->guests, &guest->node);
    lobby->count++;
    vb_timer_start(&guest->deadline, DEADLINE);
    return guest;
}
