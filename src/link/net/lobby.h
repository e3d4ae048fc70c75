/* Where connections wait that have proved nothing yet: only so many, and only so long. */
#pragma once

#include "link/net/notes.h"

/* Starts zeroed. */
struct vb_lobby {
    struct vb_list guests;
    uint32_t count;
};

struct vb_guest {
    struct vb_call call;
    struct vb_descriptor courier; /* while it waits for the holder of its name */
    struct vb_lobby *lobby;
    struct vb_node node;
    struct vb_timer deadline;
    uint64_t connections; /* that this process had made when the guest came */
    bool came_by_other_user;
};

static inline struct vb_guest *vb_guest_of(struct vb_descriptor *socket)
{
    return vb_container_of(socket, struct vb_guest, call.socket);
}

/*
 * Takes over the socket, or closes it and gives NULL. In a full lobby the guest that has waited
 * longest makes way: a rightful one needs a round trip at most, and would dial again.
 */
struct vb_guest *vb_lobby_admit(struct vb_lobby *lobby, int fd,
                                void (*ready)(struct vb_descriptor *socket));

/* Both free the guest. The first closes its socket, and the second gives it to the caller. */
void vb_guest_dismiss(struct vb_guest *guest);
int vb_guest_release(struct vb_guest *guest);

void vb_lobby_empty(struct vb_lobby *lobby);
