/* An outbox and an inbox back to back, with the connection between them cut at any byte. */
#include "link/tcp/inbox.h"
#include "link/tcp/outbox.h"
#include "link/tcp/sodium.h"
#include "support/case.h"
#include "support/pattern.h"

#define FRAMES 1500

static const struct cipher_row {
    const char *name;
    struct vb_cipher cipher;
} ciphers[] = {
    {"plain", {VB_NO_CIPHER}},
    {"aes", {VB_AES_256_GCM, .key = {7}}},
    {"chacha", {VB_CHACHA20_POLY1305, .key = {7}}},
    {"across a change of key", {VB_CHACHA20_POLY1305, .records = (1 << 16) - 5, .key = {7}}},
};

static struct vb_outbox out;
static struct vb_inbox in;
static uint8_t lent[VB_PAYLOAD_MAX + FRAMES];
static uint64_t frames_read;

static uint32_t length_of(uint64_t frame)
{
    uint64_t random = frame + 1;

    return frame % 50 == 0 ? VB_PAYLOAD_MAX
                           : (uint32_t)random_below(&random, frame % 7 ? 100 : VB_PAYLOAD_MAX);
}

static void write_frame(uint64_t frame)
{
    uint32_t length = length_of(frame);
    bool is_lent = length >= VB_LOAN_MIN && out.cipher.kind == VB_NO_CIPHER && frame % 2;
    struct vb_loan loan = {&lent[frame], length, (uint32_t)frame};
    struct vb_prefix prefix = {length, .kind = is_lent ? VB_PREFIX_DIVISIBLE : VB_PREFIX_FRAME};
    uint32_t size = VB_FRAME_FRONT + vb_wire_padding(length) + (is_lent ? 0 : length);
    char *room = memset(vb_outbox_reserve(&out, size, is_lent), 0, size);

    memcpy(room, &prefix, sizeof(prefix));
    memcpy(room + sizeof(prefix), &frame, sizeof(frame));
    if (!is_lent)
        memcpy(room + VB_FRAME_FRONT, loan.bytes, length);
    vb_outbox_commit(&out, size, is_lent ? &loan : NULL);
}

static void read_frames(void)
{
    enum vb_parsed parsed;

    for (; (parsed = vb_inbox_peek(&in)) == VB_PARSED_ITEM; vb_inbox_pop(&in)) {
        const struct vb_part *part = &in.item.part;

        check_equal(in.item.header[0], frames_read);
        check_equal(in.item.prefix.length, length_of(frames_read));
        check_equal(memcmp(part->bytes, &lent[frames_read + part->offset], part->length), 0);
        frames_read += part->offset + part->length == in.item.prefix.length;
    }
    check_equal(parsed, VB_PARSED_TOO_LITTLE);
}

/* Writes up to `most` bytes, which the other end gets unless they are lost. */
static void carry(size_t most, bool are_lost)
{
    struct iovec vectors[2];

    if (vb_outbox_gather(&out, vectors, COUNT_OF(vectors)) == 0)
        return;

    struct iovec space = vb_inbox_space(&in);
    size_t length = VB_MIN(VB_MIN(most, vectors[0].iov_len), space.iov_len);

    vb_outbox_advance(&out, length);
    if (are_lost) {
        check(vb_outbox_rewind(&out, in.received));
        return;
    }
    memcpy(space.iov_base, vectors[0].iov_base, length);
    vb_inbox_fill(&in, length);
    read_frames();
}

static bool is_odd(const struct vb_loan *loan, const void *unused)
{
    return loan->key / 2 % 2;
}

static void start(const struct vb_cipher *cipher)
{
    char why[VB_SENTENCE_MAX];

    check(vb_sodium_load(why));
    if (cipher->kind == VB_AES_256_GCM && !vb_sodium.crypto_aead_aes256gcm_is_available())
        skip_case("this processor has no AES instructions that libsodium uses");
    out.cipher = in.cipher = *cipher;
    fill_pattern(lent, sizeof(lent), 1);
}

static void frames_arrive_whole_once_and_in_order(void)
{
    uint64_t random = number_from_environment("TEST_SEED", 1);
    uint64_t frames_written = 0;

    start(&((const struct cipher_row *)case_row())->cipher);
    while (frames_read < FRAMES) {
        uint64_t choice = random_below(&random, 100);

        if (choice < 25 && frames_written < FRAMES)
            write_frame(frames_written++);
        else if (choice < 90)
            carry(1 + random_below(&random, choice % 2 ? 70 : 100000), choice >= 85);
        else if (choice < 99)
            check(vb_outbox_acknowledge(&out, in.received));
        else
            vb_outbox_recall(&out, is_odd, NULL);
    }
    check(vb_outbox_acknowledge(&out, out.end));
    check_equal(out.footprint, 0);
    check_equal(out.loans, 0);
    vb_outbox_free(&out);
}

static void peer_cannot_claim_what_it_cannot_have(void)
{
    start(&ciphers[0].cipher);
    write_frame(0);
    carry(100, false);
    check(!vb_outbox_acknowledge(&out, 101) && !vb_outbox_rewind(&out, 101));
    check(vb_outbox_acknowledge(&out, 60));
    check(!vb_outbox_acknowledge(&out, 59) && !vb_outbox_rewind(&out, 59));
    check(vb_outbox_rewind(&out, 60) && vb_outbox_rewind(&out, 100));
    vb_outbox_free(&out);
}

static void record_cannot_be_repeated(void)
{
    struct iovec record[2];

    start(&ciphers[2].cipher);
    write_frame(1);
    check_equal(vb_outbox_gather(&out, record, COUNT_OF(record)), 1);
    for (int time = 0; time < 2; time++) {
        memcpy(vb_inbox_space(&in).iov_base, record->iov_base, record->iov_len);
        vb_inbox_fill(&in, record->iov_len);
        check_equal(vb_inbox_peek(&in), time ? VB_PARSED_FORGERY : VB_PARSED_ITEM);
        vb_inbox_pop(&in);
    }
    vb_outbox_free(&out);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(frames_arrive_whole_once_and_in_order, ciphers),
        CASE(peer_cannot_claim_what_it_cannot_have),
        CASE(record_cannot_be_repeated),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
