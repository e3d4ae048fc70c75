/* Notes on sockets: sending and reading them, and handing a socket to the holder of a name. */
#pragma once

#include "link/tcp/stream.h"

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

/* A note that says who this process is, and whether it can be dialled at its address `local`. */
struct vb_note vb_note_introduce(enum vb_note_kind kind, const struct vb_host *local);

/* Fills in the addresses of `peer` from the socket. Returns false if that has failed. */
bool vb_call_locate(struct vb_call *call);

/* Fills in the rest of `peer` from the note that was read. */
void vb_call_meet(struct vb_call *call);

/* Sets the options of a socket that is to carry a stream. */
void vb_socket_prepare(int fd);

/*
 * Connects to the holder of a greeting's name, which asks for the socket with one byte. Returns 0,
 * ECONNREFUSED if nobody has either name, or another errno value.
 */
int vb_handoff_open(const struct vb_note *greeting, int *handoff);

/* Passes the holder a socket and the greeting that was read from it. */
bool vb_handoff_send(int handoff, const struct vb_note *greeting, int fd);
