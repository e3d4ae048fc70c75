/* libsodium, which only a process with the secret loads, and then out of its program's sight. */
#pragma once

#include <sodium.h>

#include "base/report.h"

#define VB_SODIUM_FUNCTIONS(each)                                                                  \
    each(sodium_init) each(sodium_memcmp) each(randombytes_buf) each(crypto_generichash)           \
        each(crypto_scalarmult) each(crypto_scalarmult_base)                                       \
            each(crypto_aead_aes256gcm_is_available) each(crypto_aead_aes256gcm_encrypt_detached)  \
                each(crypto_aead_aes256gcm_decrypt_detached)                                       \
                    each(crypto_aead_chacha20poly1305_ietf_encrypt_detached)                       \
                        each(crypto_aead_chacha20poly1305_ietf_decrypt_detached)

#define VB_SODIUM_POINTER(name) __typeof__(name) *(name);

extern struct vb_sodium {
    VB_SODIUM_FUNCTIONS(VB_SODIUM_POINTER)
} vb_sodium VB_HIDDEN;

/* Fills in vb_sodium, once. It takes the dynamic loader's lock. On failure `why` gets a sentence.
 */
bool vb_sodium_load(char why[VB_SENTENCE_MAX]);
