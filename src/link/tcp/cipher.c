#include "link/tcp/cipher.h"

#include "link/tcp/sodium.h"

/* At most 4 GiB under one key, which is far inside the bounds of both ciphers. */
#define RECORDS_PER_KEY (1 << 16)
#define COVERED offsetof(struct vb_record, tag)

struct nonce {
    uint8_t bytes[crypto_aead_aes256gcm_NPUBBYTES];
};

_Static_assert(sizeof(struct nonce) == crypto_aead_chacha20poly1305_ietf_NPUBBYTES, "one size");

static struct nonce advance(struct vb_cipher *cipher)
{
    static const uint8_t purpose[] = "the next key";
    struct nonce nonce = {0};

    if (++cipher->records % RECORDS_PER_KEY == 0) {
        uint8_t next[VB_CIPHER_KEY_SIZE];

        vb_sodium.crypto_generichash(next, sizeof(next), purpose, sizeof(purpose), cipher->key,
                                     sizeof(cipher->key));
        memcpy(cipher->key, next, sizeof(next));
        explicit_bzero(next, sizeof(next));
    }
    memcpy(nonce.bytes, &cipher->records, sizeof(cipher->records));
    return nonce;
}

void vb_cipher_seal(struct vb_cipher *cipher, struct vb_record *record)
{
    struct nonce nonce = advance(cipher);
    uint8_t *bytes = (uint8_t *)(record + 1);

    (cipher->kind == VB_AES_256_GCM ? vb_sodium.crypto_aead_aes256gcm_encrypt_detached
                                    : vb_sodium.crypto_aead_chacha20poly1305_ietf_encrypt_detached)(
        bytes, record->tag, NULL, bytes, record->length, (uint8_t *)record, COVERED, NULL,
        nonce.bytes, cipher->key);
}

bool vb_cipher_open(struct vb_cipher *cipher, struct vb_record *record)
{
    struct nonce nonce = advance(cipher);
    uint8_t *bytes = (uint8_t *)(record + 1);

    return (cipher->kind == VB_AES_256_GCM
                ? vb_sodium.crypto_aead_aes256gcm_decrypt_detached
                : vb_sodium.crypto_aead_chacha20poly1305_ietf_decrypt_detached)(
               bytes, NULL, bytes, record->length, record->tag, (uint8_t *)record, COVERED,
               nonce.bytes, cipher->key) == 0;
}
