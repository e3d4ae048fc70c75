#include "link/tcp/handshake.h"

#include "link/tcp/sodium.h"
#include "memory/tables.h"

void vb_handshake_start(struct vb_handshake *handshake, const struct vb_secret *secret,
                        bool wants_seal)
{
    *handshake = (struct vb_handshake){
        .secret = secret,
        .flags = (wants_seal ? VB_WANTS_SEAL : 0) |
                 (vb_sodium.crypto_aead_aes256gcm_is_available() ? VB_HAS_AES : 0),
    };
}

struct vb_note vb_note_new(enum vb_note_kind kind)
{
    return (struct vb_note){VB_NOTE_MAGIC, VB_PROTOCOL_VERSION, kind};
}

static void hash(const struct vb_handshake *handshake, void *digest, size_t size, const void *input,
                 size_t length)
{
    vb_sodium.crypto_generichash(digest, size, input, length, handshake->secret->bytes,
                                 sizeof(handshake->secret->bytes));
}

static void prove(const struct vb_handshake *handshake, const struct vb_note *note,
                  uint8_t proof[VB_PROOF_SIZE])
{
    struct vb_note chained = *note;

    memcpy(chained.proof, handshake->last_proof, VB_PROOF_SIZE);
    hash(handshake, proof, VB_PROOF_SIZE, &chained, sizeof(chained));
}

static bool is_opening(const struct vb_note *note)
{
    return note->kind == VB_NOTE_GREETING || note->kind == VB_NOTE_CHALLENGE;
}

/* Cipher keys come from the claim's proof, which both ends have before they need them. */
static void remember(struct vb_handshake *handshake, const struct vb_note *note)
{
    if (note->kind <= VB_NOTE_CLAIM)
        memcpy(handshake->last_proof, note->proof, VB_PROOF_SIZE);
}

void vb_handshake_sign(struct vb_handshake *handshake, struct vb_note *note)
{
    if (is_opening(note)) {
        vb_sodium.randombytes_buf(handshake->private_key, sizeof(handshake->private_key));
        vb_sodium.crypto_scalarmult_base(note->public_key, handshake->private_key);
        note->flags = handshake->flags;
    }
    prove(handshake, note, note->proof);
    remember(handshake, note);
}

enum vb_note_form vb_note_form(const struct vb_note *note)
{
    if (note->magic != VB_NOTE_MAGIC)
        return VB_NOTE_IS_GARBAGE;
    if (note->version != VB_PROTOCOL_VERSION)
        return VB_NOTE_IS_OF_OTHER_VERSION;
    return note->kind < VB_NOTE_KIND_COUNT && note->names[0].space < VB_SPACE_COUNT &&
                   note->names[1].space < VB_SPACE_COUNT
               ? VB_NOTE_IS_SOUND
               : VB_NOTE_IS_GARBAGE;
}

bool vb_handshake_verify(struct vb_handshake *handshake, const struct vb_note *note)
{
    uint8_t expected[VB_PROOF_SIZE];

    prove(handshake, note, expected);
    if (vb_sodium.sodium_memcmp(expected, note->proof, VB_PROOF_SIZE) != 0)
        return false;
    remember(handshake, note);
    if (is_opening(note)) {
        memcpy(handshake->peer_key, note->public_key, sizeof(handshake->peer_key));
        handshake->peer_flags = note->flags;
    }
    return true;
}

bool vb_handshake_ciphers(const struct vb_handshake *handshake, bool is_dialler,
                          struct vb_ciphers *ciphers)
{
    /* The shared point never crosses, so a secret that is stolen later opens no recording. */
    struct {
        uint8_t proof[VB_PROOF_SIZE];
        uint8_t point[crypto_scalarmult_BYTES];
    } seed;
    uint8_t keys[2][VB_CIPHER_KEY_SIZE];

    *ciphers = (struct vb_ciphers){0};
    if (!vb_handshake_seals(handshake))
        return true;
    if (vb_sodium.crypto_scalarmult(seed.point, handshake->private_key, handshake->peer_key) != 0)
        return false;
    memcpy(seed.proof, handshake->last_proof, VB_PROOF_SIZE);
    hash(handshake, keys, sizeof(keys), &seed, sizeof(seed));
    ciphers->out.kind = ciphers->in.kind = handshake->flags & handshake->peer_flags & VB_HAS_AES
                                               ? VB_AES_256_GCM
                                               : VB_CHACHA20_POLY1305;
    memcpy(ciphers->out.key, keys[is_dialler], VB_CIPHER_KEY_SIZE);
    memcpy(ciphers->in.key, keys[!is_dialler], VB_CIPHER_KEY_SIZE);
    explicit_bzero(&seed, sizeof(seed));
    explicit_bzero(keys, sizeof(keys));
    return true;
}
