/* Regions as bytes to send, and the other side's regions that are made from them. */
#include <endian.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "rpma/objects.h"

/* Little-endian. Other implementations send what comes before `mark`, and ignore the rest. */
struct __attribute__((packed)) descriptor {
    uint64_t address;
    uint64_t size;
    uint32_t key;
    uint8_t usage;
    uint8_t mark; /* MARK, with the natives in its low bits */
    uint8_t check;
};

#define SHORTEST offsetof(struct descriptor, mark)
#define MARK 0xb4

/* Programs keep 24 bytes for this and the descriptor of a peer's configuration together. */
_Static_assert(sizeof(struct descriptor) == 23 && SHORTEST == 21, "wire layout");

/* A CRC-8 of all before it. */
static uint8_t check_of(const struct descriptor *descriptor)
{
    const uint8_t *bytes = (const uint8_t *)descriptor;
    uint8_t remainder = UINT8_MAX;

    for (size_t i = 0; i < offsetof(struct descriptor, check); i++) {
        remainder ^= bytes[i];
        for (int bit = 0; bit < 8; bit++)
            remainder = (uint8_t)(remainder << 1 ^ (remainder & 0x80 ? 0x2f : 0));
    }
    return remainder;
}

int rpma_mr_get_descriptor_size(const struct rpma_mr_local *mr, size_t *desc_size)
{
    if (is_missing(mr) || is_missing(desc_size))
        return RPMA_E_INVAL;
    *desc_size = sizeof(struct descriptor);
    return 0;
}

int rpma_mr_get_descriptor(const struct rpma_mr_local *mr, void *desc)
{
    if (is_missing(mr) || is_missing(desc))
        return RPMA_E_INVAL;

    struct descriptor descriptor = {
        .address = htole64(mr->extent.address),
        .size = htole64(mr->extent.size),
        .key = htole32(mr->mr->rkey),
        .usage = mr->usage,
        .mark = MARK | mr->natives,
    };

    descriptor.check = check_of(&descriptor);
    memcpy(desc, &descriptor, sizeof(descriptor));
    return 0;
}

/*
 * Programs pass the whole of their private data, so anything may follow a descriptor that has no
 * mark. A mark with a wrong check is therefore a fault only if the size is exactly ours.
 */
static int decode(const void *bytes, size_t size, struct rpma_mr_remote *remote)
{
    struct descriptor descriptor = {0};

    memcpy(&descriptor, bytes, size < sizeof(descriptor) ? SHORTEST : sizeof(descriptor));

    struct extent extent = {le64toh(descriptor.address), le64toh(descriptor.size),
                            le32toh(descriptor.key)};
    bool has_mark = (descriptor.mark & ~NATIVE_ALL) == MARK;
    bool is_ours = has_mark && descriptor.check == check_of(&descriptor);

    if (has_mark && !is_ours && size == sizeof(descriptor))
        return fail(RPMA_E_NOSUPP, "the descriptor is garbled: its check byte is %#x, and not %#x",
                    descriptor.check, check_of(&descriptor));
    if (!descriptor.usage || !extent.size || extent.address + extent.size < extent.address)
        return fail(RPMA_E_NOSUPP,
                    "the descriptor is garbled: no region has %" PRIu64 " bytes at %#" PRIx64
                    " and usage %#x",
                    extent.size, extent.address, descriptor.usage);
    *remote = (struct rpma_mr_remote){extent, descriptor.usage,
                                      is_ours ? descriptor.mark & NATIVE_ALL : 0};
    return 0;
}

int rpma_mr_remote_from_descriptor(const void *desc, size_t desc_size,
                                   struct rpma_mr_remote **mr_ptr)
{
    if (is_missing(desc) || is_missing(mr_ptr))
        return RPMA_E_INVAL;
    if (desc_size < SHORTEST)
        return refuse("the descriptor has %zu bytes, and needs at least %zu", desc_size, SHORTEST);

    struct rpma_mr_remote *remote = attempt_new(malloc(sizeof(*remote)));
    int result = remote ? decode(desc, desc_size, remote) : out_of_memory();

    if (result)
        free(remote);
    else
        *mr_ptr = remote;
    return result;
}

int rpma_mr_remote_delete(struct rpma_mr_remote **mr_ptr)
{
    if (is_missing(mr_ptr))
        return RPMA_E_INVAL;
    free(*mr_ptr);
    *mr_ptr = NULL;
    return 0;
}

int rpma_mr_remote_get_size(const struct rpma_mr_remote *mr, size_t *size)
{
    if (is_missing(mr) || is_missing(size))
        return RPMA_E_INVAL;
    *size = mr->extent.size;
    return 0;
}

int rpma_mr_remote_get_flush_type(const struct rpma_mr_remote *mr, int *flush_type)
{
    if (is_missing(mr) || is_missing(flush_type))
        return RPMA_E_INVAL;
    *flush_type = mr->usage & FLUSH_USAGES;
    return 0;
}
