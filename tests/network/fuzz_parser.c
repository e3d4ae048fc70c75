/*
 * A libFuzzer target for what reads a connection. The first byte picks the subject. Besides faults
 * that the sanitizers see, it looks for a result that depends on how the bytes were cut up, and for
 * a note or a record that is accepted without the key.
 */
#include <stdlib.h>

#include "link/tcp/handshake.h"
#include "link/tcp/inbox.h"
#include "link/tcp/sodium.h"

#define require(condition) ((condition) ? (void)0 : abort())

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

struct input {
    const uint8_t *bytes;
    size_t length;
};

struct outcome {
    uint64_t digest; /* of the items that were whole */
    uint64_t partial;
    enum vb_parsed last;
};

static uint64_t mix(uint64_t digest, const void *bytes, size_t length)
{
    for (size_t i = 0; i < length; i++)
        digest = (digest ^ ((const uint8_t *)bytes)[i]) * UINT64_C(0x100000001b3);
    return digest;
}

static void absorb(struct outcome *outcome, const struct vb_inbox *inbox)
{
    const struct vb_item *item = &inbox->item;
    const char *bytes = item->part.bytes;
    uint32_t end = item->part.offset + item->part.length;

    require(item->prefix.length <= VB_PAYLOAD_MAX && end <= item->prefix.length);
    require(bytes >= inbox->buffer &&
            (!item->part.length || bytes + item->part.length <= inbox->buffer + inbox->end));
    if (item->prefix.kind == VB_PREFIX_DIVISIBLE)
        require(item->part.length && (end < item->prefix.length || item->part.length >= VB_TAIL));
    else
        require((uintptr_t)bytes % VB_WIRE_ALIGNMENT == 0);
    if (item->part.offset == 0)
        outcome->partial = mix(outcome->digest, &item->prefix, sizeof(item->prefix));
    if (item->part.offset == 0 && item->prefix.kind <= VB_PREFIX_DIVISIBLE)
        outcome->partial = mix(outcome->partial, item->header, VB_HEADER_SIZE);
    outcome->partial = mix(outcome->partial, bytes, item->part.length);
    if (end == item->prefix.length)
        outcome->digest = outcome->partial;
}

/* As a read of up to `step` bytes would. Gives how many it took. */
static size_t feed(struct outcome *outcome, struct vb_inbox *inbox, struct input rest, size_t step)
{
    size_t length = VB_MIN(rest.length, step);
    size_t bypassable = step % 2 ? vb_inbox_bypassable(inbox) : 0;
    size_t placed = VB_MIN(length, bypassable);
    struct iovec space = bypassable ? vb_inbox_space_beyond(inbox) : vb_inbox_space(inbox);
    size_t buffered = VB_MIN(length - placed, space.iov_len);

    require(space.iov_len > 0);
    require((char *)space.iov_base + space.iov_len <= inbox->buffer + sizeof(inbox->buffer));
    outcome->partial = mix(outcome->partial, rest.bytes, placed);
    memcpy(space.iov_base, rest.bytes + placed, buffered);
    (bypassable ? vb_inbox_bypass : vb_inbox_fill)(inbox, placed + buffered);
    return placed + buffered;
}

static struct outcome parse(struct input input, size_t step, struct vb_cipher cipher)
{
    static struct vb_inbox inbox;
    struct outcome outcome = {0};

    memset(&inbox, 0, offsetof(struct vb_inbox, buffer));
    inbox.cipher = cipher;
    for (;;) {
        while ((outcome.last = vb_inbox_peek(&inbox)) == VB_PARSED_ITEM) {
            absorb(&outcome, &inbox);
            vb_inbox_pop(&inbox);
        }
        if (outcome.last != VB_PARSED_TOO_LITTLE || input.length == 0)
            return outcome;

        size_t taken = feed(&outcome, &inbox, input, step);

        input = (struct input){input.bytes + taken, input.length - taken};
    }
}

static void parse_both_ways(struct input input, size_t step, struct vb_cipher cipher)
{
    struct outcome whole = parse(input, (size_t)2 * VB_RECORD_MAX, cipher);
    struct outcome cut = parse(input, step, cipher);

    require(whole.digest == cut.digest && whole.last == cut.last);
}

/* What a peer with the key could put in a record. */
static void parse_sealed(struct input input, size_t step, struct vb_cipher cipher)
{
    static struct {
        struct vb_record record;
        uint8_t bytes[VB_FRAME_MAX];
    } sealed;
    struct vb_cipher sender = cipher;

    sealed.record = (struct vb_record){(uint32_t)VB_MIN(input.length, sizeof(sealed.bytes))};
    memcpy(sealed.bytes, input.bytes, sealed.record.length);
    vb_cipher_seal(&sender, &sealed.record);
    parse_both_ways(
        (struct input){(uint8_t *)&sealed, sizeof(sealed.record) + sealed.record.length}, step,
        cipher);
}

static void check_notes(struct input input)
{
    static const struct vb_secret secret = {{1}};
    struct vb_handshake handshake;
    struct vb_note note;

    vb_handshake_start(&handshake, &secret, true);
    for (size_t at = 0; at + sizeof(note) <= input.length; at += sizeof(note)) {
        memcpy(&note, input.bytes + at, sizeof(note));
        if (vb_note_form(&note) != VB_NOTE_IS_SOUND)
            continue;
        require(note.kind < VB_NOTE_KIND_COUNT && note.names[0].space < VB_SPACE_COUNT &&
                note.names[1].space < VB_SPACE_COUNT);
        require(!vb_handshake_verify(&handshake, &note));
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct vb_cipher cipher = {VB_CHACHA20_POLY1305, .key = {1}};
    char why[VB_SENTENCE_MAX];

    require(vb_sodium_load(why));
    if (size < 2)
        return 0;

    struct input input = {data + 2, size - 2};
    size_t step = 1 + data[1];

    if (data[0] % 4 == 0)
        parse_both_ways(input, step, (struct vb_cipher){0});
    else if (data[0] % 4 == 1)
        parse_sealed(input, step, cipher);
    else if (data[0] % 4 == 2)
        require(parse(input, step, cipher).digest == 0);
    else
        check_notes(input);
    return 0;
}
