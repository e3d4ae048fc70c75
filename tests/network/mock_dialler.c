#include "network/mock_dialler.h"

#include <stdlib.h>
#include <sys/socket.h>

#include "base/random.h"
#include "link/tcp/sodium.h"
#include "wire/numbers.h"

void send_bytes(int socket, const void *bytes, size_t length)
{
    check_equal(send(socket, bytes, length, MSG_NOSIGNAL), length);
}

struct vb_note expect_note(int socket, enum vb_note_kind kind)
{
    struct vb_note note;

    check(is_readable(socket, PATIENCE_MS));
    check_equal(recv(socket, &note, sizeof(note), MSG_WAITALL), sizeof(note));
    check_equal(note.kind, kind);
    return note;
}

void dialler_start(struct dialler *dialler, uint32_t qp_number)
{
    struct vb_wire_name name = {VB_SPACE_QP_BLOCKS, (uint16_t)vb_block_of(qp_number)};
    char why[VB_SENTENCE_MAX];

    check(vb_sodium_load(why) && vb_secret_read(getenv("VERBATIM_KEY"), &dialler->secret, why));
    vb_handshake_start(&dialler->handshake, &dialler->secret, false);
    dialler->greeting = vb_note_new(VB_NOTE_GREETING);
    dialler->greeting.names[0] = dialler->greeting.names[1] = name;
    vb_handshake_sign(&dialler->handshake, &dialler->greeting);
    dialler->socket = connect_to_other_host(DEFAULT_PORT);
}

void dialler_connect_as(struct dialler *dialler, uint32_t qp_number, struct vb_host address)
{
    dialler_start(dialler, qp_number);
    send_bytes(dialler->socket, &dialler->greeting, sizeof(dialler->greeting));
    expect_note(dialler->socket, VB_NOTE_PASSED_ON);

    struct vb_note answer = expect_note(dialler->socket, VB_NOTE_CHALLENGE);

    check(vb_handshake_verify(&dialler->handshake, &answer));
    dialler->claim = vb_note_new(VB_NOTE_CLAIM);
    dialler->claim.identity = vb_random();
    dialler->claim.address = address;
    vb_handshake_sign(&dialler->handshake, &dialler->claim);
    send_bytes(dialler->socket, &dialler->claim, sizeof(dialler->claim));
    answer = expect_note(dialler->socket, VB_NOTE_WELCOME);
    check(vb_handshake_verify(&dialler->handshake, &answer));
}

void dialler_connect(struct dialler *dialler, uint32_t qp_number)
{
    dialler_connect_as(dialler, qp_number, (struct vb_host){0});
}
