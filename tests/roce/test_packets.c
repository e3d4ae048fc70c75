/* The layouts of packets and MADs, the ICRC, and lists of subnets. */
#include <arpa/inet.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>

#include "base/subnets.h"
#include "packet/icrc.h"
#include "packet/mad.h"
#include "support/case.h"
#include "support/pattern.h"

static struct vb_host host_at(const char *text)
{
    struct vb_host host;
    struct in_addr ipv4;

    if (inet_pton(AF_INET, text, &ipv4) == 1)
        return vb_host_of_ipv4(&ipv4);
    check_equal(inet_pton(AF_INET6, text, &host), 1);
    return host;
}

static void check_bytes(const uint8_t *bytes, const char *digits)
{
    for (size_t place = 0; *(digits += strspn(digits, " ")); digits += 2, place++) {
        char actual[3];

        snprintf(actual, sizeof(actual), "%02x", bytes[place]);
        if (strncmp(actual, digits, 2) != 0)
            fail_case("byte %zu is %s, and not %.2s", place, actual, digits);
    }
}

static const struct layout {
    const char *name;
    struct vb_packet packet;
    const char *bytes; /* up to the ICRC */
} layouts[] = {
    {"WRITE with immediate",
     {.opcode = 0x0b,
      true,
      true,
      0x123456,
      0xabcdef,
      .address = 0x0102030405060708,
      0x11121314,
      1,
      .immediate = 0x21222324,
      1,
      "\x99"},
     "0bf0ffff 00123456 80abcdef 0102030405060708 11121314 00000001 21222324 99000000"},
    {"compare and swap",
     {.opcode = 0x13, .address = 8, 9, .swap_or_add = 0x0a, .compare = 0x0b},
     "1340ffff 00000000 00000000 0000000000000008 00000009 000000000000000a 000000000000000b"},
    {"atomic acknowledge",
     {.opcode = 0x12, .syndrome = 0x1f, 0x010203, 0x0a0b},
     "1240ffff 00000000 00000000 1f010203 0000000000000a0b"},
    {"UD SEND",
     {.opcode = 0x64, .target_qp = 1, .qkey = 0x80010000, 0x000102, .length = 2, "ab"},
     "6460ffff 00000001 00000000 80010000 00000102 61620000"},
    {"FLUSH",
     {.opcode = 0x1c, .flush = 0x12, 3, 4, 5},
     "1c40ffff 00000000 00000000 00000012 0000000000000003 00000004 00000005"},
    {"CNP",
     {.opcode = 0x81, .target_qp = 7},
     "8140ffff 40000007 00000000 00000000 00000000 00000000 00000000"},
};

static void packet_has_the_specifications_layout(void)
{
    const struct layout *row = case_row();
    uint8_t bytes[VB_LONGEST_TRANSPORT];
    uint8_t again[VB_LONGEST_TRANSPORT];
    struct vb_packet read = {0};
    uint32_t size = vb_packet_size(&row->packet);

    vb_packet_write(&row->packet, bytes);
    check_bytes(bytes, row->bytes);
    check_equal(vb_packet_read(bytes, size, &read), VB_NO_DEFECT);
    vb_packet_write(&read, again);
    check_bytes(again, row->bytes);
    for (uint32_t shorter = 0; shorter < size; shorter++)
        check_equal(vb_packet_read(bytes, shorter, &read), VB_BAD_LENGTH);
}

struct sample {
    struct vb_envelope envelope;
    uint8_t bytes[VB_LONGEST_TRANSPORT];
    struct vb_sealed sealed;
};

static struct sample *seal_sample(const char *from, const char *to, uint32_t size, uint16_t id)
{
    static struct sample sample;

    sample.envelope = (struct vb_envelope){host_at(from), host_at(to), .source_port = 0xc001};
    sample.sealed = (struct vb_sealed){&sample.envelope, sample.bytes, size, id};
    fill_pattern(sample.bytes, size, size);
    vb_icrc_seal(vb_crc32_by_table, sample.sealed);
    sample.sealed.id = 0;
    return &sample;
}

static bool is_right(const struct sample *sample)
{
    return vb_icrc_is_right(vb_crc32_by_table, sample->sealed);
}

static void both_crcs_are_crc_32(void)
{
    char why[VB_SENTENCE_MAX];
    vb_crc32 *quick = vb_crc32_load(why);

    check(quick);
    check_equal(vb_crc32_by_table(vb_crc32_by_table(0, "1234", 4), "56789", 5), 0xcbf43926);
    check_equal(quick(quick(0, "1234", 4), "56789", 5), 0xcbf43926);
}

static void icrc_covers_the_headers_with_ones_for_what_routers_change(void)
{
    static const char headers[] = "\xff\xff\xff\xff\xff\xff\xff\xff"
                                  "\x45\xff\x00\x34\x12\x34\x40\x00\xff\x11\xff\xff"
                                  "\x0a\x00\x00\x01\x0a\x00\x00\x02"
                                  "\xc0\x01\x12\xb7\x00\x20\xff\xff";
    struct sample *sample = seal_sample("10.0.0.1", "10.0.0.2", 24, 0x1234);
    uint32_t stored;

    memcpy(&stored, sample->bytes + 20, sizeof(stored));
    sample->bytes[4] = 0xff;
    check_equal(
        le32toh(stored),
        vb_crc32_by_table(vb_crc32_by_table(0, headers, sizeof(headers) - 1), sample->bytes, 20));
}

static void any_id_of_ipv4_is_found(void)
{
    for (uint32_t size = 16; size <= VB_LONGEST_TRANSPORT; size += 44) {
        note("%u bytes", size);
        check(is_right(seal_sample("10.0.0.1", "10.0.0.2", size, (uint16_t)(size * 40503))));
    }
}

static const struct pair {
    const char *name;
    const char *from;
    const char *to;
} pairs[] = {{"IPv4", "10.0.0.1", "10.0.0.2"}, {"IPv6", "fd00::1", "fd00::2"}};

static void icrc_notices_what_must_not_change(void)
{
    const struct pair *row = case_row();
    struct sample *sample = seal_sample(row->from, row->to, VB_LONGEST_TRANSPORT, 0);

    sample->envelope.traffic_class = sample->envelope.hop_limit = 3;
    sample->envelope.flow_label = 5;
    check(is_right(sample));
    for (uint32_t bit = 0; bit < 8 * sample->sealed.size; bit++) {
        note("bit %u", bit);
        sample->bytes[bit / 8] ^= 1 << bit % 8;
        check_equal(is_right(sample), bit / 8 == 4);
        sample->bytes[bit / 8] ^= 1 << bit % 8;
    }
    sample->envelope.source_port++;
    check(!is_right(sample));
    sample->envelope.source_port--;
    sample->envelope.from.ip[15]++;
    check(!is_right(sample));
}

static void request_has_the_specifications_layout(void)
{
    const struct vb_host source = host_at("10.0.0.1");
    struct vb_mad mad = {
        .header = {.kind = VB_CM_REQUEST, .from = 0xa1a2a3a400000000},
        .body = {.source = {.family = AF_INET, .port = 0x1122},
                 .destination = {.family = AF_INET, .port = 4420},
                 .port_space = RDMA_PS_TCP,
                 .qp_number = 0x010203,
                 .responder_resources = 4,
                 .initiator_depth = 5,
                 .psn = 0x060708,
                 .retry_count = 6,
                 .mtu = IBV_MTU_1024,
                 .rnr_retry_count = 7,
                 .ack_timeout = 19,
                 .private_data = "hi"},
        .transaction = 9,
    };
    uint8_t bytes[VB_MAD_SIZE];
    const uint8_t *body = bytes + 24;

    memcpy(&mad.body.source.ip, &source, sizeof(source));
    vb_mad_write(&mad, bytes);
    check_bytes(bytes, "01070203 00000000 0000000000000009 00100000 00000000 a1a2a3a4");
    check_bytes(body + 8, "0000000001061144");
    check_bytes(body + 32, "01020304 00000005 000000a0 060708a6 ffff37f0 ffffffff");
    check_bytes(body + 56, "00000000000000000000ffff0a000001");
    check_bytes(body + 95, "98");
    check_bytes(body + 140, "00401122 0000000000000000000000000a000001");
    check_bytes(body + 176, "686900");
}

static const struct membership {
    const char *list;
    const char *inside;
    const char *outside;
} memberships[] = {
    {"10.0.0.7", "10.0.0.7", "10.0.0.6"},
    {"10.0.0.0/24", "10.0.0.255", "10.0.1.0"},
    {"10.0.0.77/25", "10.0.0.1", "10.0.0.128"},
    {" 10.1.0.0/16, fd00::/9,\r\n", "fd7f::1", "fd80::1"},
    {"0.0.0.0/0", "192.0.2.1", "fd00::1"},
    {"::/0", "fd00::1", "192.0.2.1"},
};

static void subnets_have_their_addresses(void)
{
    const struct membership *row = case_row();
    struct vb_subnets subnets;

    check(vb_subnets_parse(row->list, &subnets));
    check(vb_subnets_have(&subnets, host_at(row->inside).ip));
    check(!vb_subnets_have(&subnets, host_at(row->outside).ip));
}

static const char *const bad_lists[] = {
    "10.0.0/24", "10.0.0.0/33", "10.0.0.0/", "10.0.0.0/-1", "fd00::/129", "::/256", "host", "/8",
};

static void bad_list_has_nobody(void)
{
    struct vb_subnets subnets;
    char list[64];

    snprintf(list, sizeof(list), "192.0.2.1,%s", *(const char *const *)case_row());
    check(!vb_subnets_parse(list, &subnets));
    check(!vb_subnets_have(&subnets, host_at("192.0.2.1").ip));
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(packet_has_the_specifications_layout, layouts),
        CASE(both_crcs_are_crc_32),
        CASE(icrc_covers_the_headers_with_ones_for_what_routers_change),
        CASE(any_id_of_ipv4_is_found),
        CASE_FOR_EACH(icrc_notices_what_must_not_change, pairs),
        CASE(request_has_the_specifications_layout),
        CASE_FOR_EACH(subnets_have_their_addresses, memberships),
        CASE_FOR_EACH(bad_list_has_nobody, bad_lists),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
