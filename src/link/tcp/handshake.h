/* Proving the secret: making and checking notes, and deriving cipher keys. It does no I/O. */
#pragma once

#include "link/tcp/cipher.h"
#include "link/tcp/secret.h"

/* One end's view. */
struct vb_handshake {
    const struct vb_secret *secret;
    uint8_t last_proof[VB_PROOF_SIZE];
    uint8_t private_key[VB_PUBLIC_KEY_SIZE];
    uint8_t peer_key[VB_PUBLIC_KEY_SIZE];
    uint32_t flags;
    uint32_t peer_flags;
};

void vb_handshake_start(struct vb_handshake *handshake, const struct vb_secret *secret,
                        bool wants_seal);

struct vb_note vb_note_new(enum vb_note_kind kind);

/* Adds the proof, and to the first note of an end its flags and its challenge. */
void vb_handshake_sign(struct vb_handshake *handshake, struct vb_note *note);

enum vb_note_form {
    VB_NOTE_IS_SOUND,
    VB_NOTE_IS_GARBAGE,
    VB_NOTE_IS_OF_OTHER_VERSION,
};

/* What can be told without the secret. */
enum vb_note_form vb_note_form(const struct vb_note *note);

static inline bool vb_note_has_proof(const struct vb_note *note)
{
    return note->kind < VB_NOTE_PASSED_ON;
}

/* Whether a sound note was made with the secret, as the next one of this very handshake. */
bool vb_handshake_verify(struct vb_handshake *handshake, const struct vb_note *note);

/* Whether the stream is encrypted, once both ends have spoken. Either can insist. */
static inline bool vb_handshake_seals(const struct vb_handshake *handshake)
{
    return (handshake->flags | handshake->peer_flags) & VB_WANTS_SEAL;
}

struct vb_ciphers {
    struct vb_cipher out;
    struct vb_cipher in;
};

/* After the claim. Returns false if the peer's public key was a degenerate one. */
bool vb_handshake_ciphers(const struct vb_handshake *handshake, bool is_dialler,
                          struct vb_ciphers *ciphers);
