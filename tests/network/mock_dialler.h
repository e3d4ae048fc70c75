/* A dialler made by hand, which has the key and may say anything. */
#pragma once

#include "link/tcp/handshake.h"
#include "network/fixture.h"

struct dialler {
    int socket;
    struct vb_secret secret;
    struct vb_handshake handshake;
    struct vb_note greeting;
    struct vb_note claim;
};

/* Connects, and makes a greeting to the holder of a QP on the other host without sending it. */
void dialler_start(struct dialler *dialler, uint32_t qp_number);
/* All of the handshake. */
void dialler_connect(struct dialler *dialler, uint32_t qp_number);

void send_bytes(int socket, const void *bytes, size_t length);
struct vb_note expect_note(int socket, enum vb_note_kind kind);

/* Does the whole handshake, saying that its end of the connection has this address. */
void dialler_connect_as(struct dialler *dialler, uint32_t qp_number, struct vb_host address);
