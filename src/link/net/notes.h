/* Notes on sockets: sending and reading them, and handing a socket to the holder of a name. */
#pragma once

#include "link/net/stream.h"

/* A connection that is being set up. */
struct vb_call {
    struct vb_descriptor socket;
    struct vb_note note;
    uint32_t filled;
    struct vb_handshake handshake;
    struct vb_peer peer;
};

/* A new socket has room for a note. If it has failed, the next read says so. */
void vb_note_send(int fd, const struct vb_note *note);
void vb_note_send_bare(int fd, enum vb_note_kind kind);
void vb_call_send(struct vb_call *call, struct vb_note *note);

/* Returns 0 once `note` is whole, EAGAIN until then, EPIPE at the end, or another errno value. */
int vb_call_read(struct vb_call *call);

/* A note that says who this end of the socket is. */
struct vb_note vb_note_introduce(enum vb_note_kind kind, int fd);

/* Both fill in `peer`: from the socket, unless it has failed, and from the note that was read. */
bool vb_call_locate(struct vb_call *call);
void vb_call_meet(struct vb_call *call);

/* Sets the options of a socket that is to carry a stream. */
void vb_socket_prepare(int fd);

/*
 * Handing over takes two steps, so that the dialler can be told in between. The first returns 0,
 * ECONNREFUSED if nobody has either name, or another errno value. The holder asks for the second
 * with one byte.
 */
int vb_courier_open(const struct vb_note *greeting, int *courier);
bool vb_courier_deliver(int courier, const struct vb_note *greeting, int fd);
