/* Sealing the records of one direction of a stream. */
#pragma once

#include "link/tcp/wire.h"

#define VB_CIPHER_KEY_SIZE 32

struct vb_cipher {
    enum {
        VB_NO_CIPHER,
        VB_AES_256_GCM,
        VB_CHACHA20_POLY1305
    } kind;
    uint64_t records; /* the nonce, so that no record can be dropped, repeated or moved */
    uint8_t key[VB_CIPHER_KEY_SIZE];
};

/* Encrypts in place the `record->length` bytes that follow the record. */
void vb_cipher_seal(struct vb_cipher *cipher, struct vb_record *record);

/* Decrypts a record's bytes in place. Returns false if they are not what was sealed. */
bool vb_cipher_open(struct vb_cipher *cipher, struct vb_record *record);
