/*
 * The invariant CRC (ICRC), which ends a packet. It also covers the IP and UDP headers, which a UDP
 * socket neither takes nor gives, so they are written anew from the envelope.
 */
#pragma once

#include "packet/packet.h"

#define VB_LONGEST_ENVELOPE (40 + 8)

/* Continues a CRC-32, as zlib's crc32() does. */
typedef uint32_t vb_crc32(uint32_t crc, const void *bytes, size_t size);

/* Slow, and needs no library. */
vb_crc32 vb_crc32_by_table;

/* Gives libdeflate's, which uses the processor's instructions. NULL comes with a clause. */
vb_crc32 *vb_crc32_load(char why[VB_SENTENCE_MAX]);

/*
 * Writes the IP and UDP headers of a packet of `size` bytes, without their checksums, and gives
 * their size. `id` is the identification of IPv4.
 */
size_t vb_envelope_write(const struct vb_envelope *envelope, uint16_t id, size_t size,
                         uint8_t headers[VB_LONGEST_ENVELOPE]);

/* A packet as bytes, from its BTH to the end of its ICRC. */
struct vb_sealed {
    const struct vb_envelope *envelope;
    uint8_t *bytes;
    uint32_t size; /* at least that of a BTH and an ICRC */
    uint16_t id;
};

void vb_icrc_seal(vb_crc32 *crc32, struct vb_sealed packet);

/*
 * `id` is only a guess, since the kernel does not tell it. If it is wrong, 16 bits of the CRC go to
 * find it, and 16 are left as the check. One thread at a time may call it.
 */
bool vb_icrc_is_right(vb_crc32 *crc32, struct vb_sealed packet);
