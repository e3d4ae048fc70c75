/* What the device answers, packet by packet, to the requests of an adapter that may misbehave. */
#include <netinet/udp.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "roce/mock.h"

#define SOFT_ROCE_DEPTH 128

static struct end end;
static uint8_t pattern[2 * VB_LONGEST_PAYLOAD];

__attribute__((constructor)) static void set_defaults(void)
{
    end = default_end();
    fill_pattern(pattern, sizeof(pattern), 1);
}

/* For the start of the end's buffer. A payload is the start of the pattern. */
static struct vb_packet request(uint8_t opcode, uint32_t index, uint32_t length)
{
    struct vb_packet packet = packet_of(opcode, mock_psn(index));

    packet.asks_for_ack = vb_opcode_traits(opcode) & VB_ENDS;
    packet.address = end.card.address;
    packet.rkey = end.card.rkey;
    packet.dma_length = length;
    packet.swap_or_add = 1;
    packet.payload = pattern;
    packet.length = vb_opcode_traits(opcode) & VB_HAS_PAYLOAD ? length : 0;
    return packet;
}

static void write_and_expect_ack(uint32_t index)
{
    send_packet(request(VB_OP_WRITE_ONLY, index, 8));
    expect_reply(index, VB_AETH_ACK);
    check_pattern(end.buffer, 8, 1);
}

static const struct defect {
    const char *name;
    const char *counter;
    const char *words;
    uint32_t place; /* of the byte that is changed */
    uint8_t flipped;
    bool keeps_icrc;
    uint32_t size; /* if it is not that of a WRITE of 8 bytes */
} defects[] = {
    {"a bit of the payload", "rx_bad_icrc", "ICRC", 30, 0x10, true},
    {"a bit of the PSN", "rx_bad_icrc", "ICRC", 11, 0x01, true},
    {"a bit of the ICRC", "rx_bad_icrc", "ICRC", 37, 0x80, true},
    {"another partition", "rx_bad_pkey", "P_Key", 3, 0x01},
    {"an unknown opcode", "rx_bad_opcode", "opcode", 0, VB_OP_WRITE_ONLY ^ 0x15},
    {"an opcode of UC", "rx_bad_opcode", "opcode", 0, VB_OP_UC},
    {"another version", "rx_bad_opcode", "version", 1, 0x01},
    {"a READ with a payload", "rx_bad_length", "length", 0, VB_OP_WRITE_ONLY ^ VB_OP_READ_REQUEST},
    {"less than a BTH", "rx_bad_length", "length", .keeps_icrc = true, .size = 8},
    {"half a RETH", "rx_bad_length", "length", .size = 24},
    {"no whole words", "rx_bad_length", "length", .size = 39},
    {"more than any MTU", "rx_bad_length", "length", .size = 32 + VB_LONGEST_PAYLOAD + 4},
};

static void unsound_packet_is_dropped_and_counted(void)
{
    const struct defect *row = case_row();

    connect_to_mock(&end);

    struct vb_packet packet = request(VB_OP_WRITE_ONLY, 0, 8);
    struct encoding *encoding = encode(&packet);

    encoding->bytes[row->place] ^= row->flipped;
    encoding->size = row->size ?: encoding->size;
    if (!row->keeps_icrc)
        seal(encoding);
    send_encoding(encoding);
    expect_explanation("dropped", getenv("TEST_OTHER_ADDRESS"), row->words);
    check_equal(hw_counter(row->counter), 1);
    expect_no_packet();
    check_zeros(end.buffer, end.size);
    write_and_expect_ack(0);
}

static void unlisted_source_is_dropped_and_counted(void)
{
    setenv("VERBATIM_PEERS", "192.0.2.1", true);
    open_mock(AF_INET);
    end_open(&end);

    struct vb_packet packet = request(VB_OP_WRITE_ONLY, 0, 8);

    packet.target_qp = end.qp->qp_num;

    /* It would also be counted as this, if it were read. */
    struct encoding *encoding = encode(&packet);

    encoding->bytes[3] ^= 1;
    send_encoding(encoding);
    expect_explanation("dropped", getenv("TEST_OTHER_ADDRESS"), "--peers");
    check_equal(hw_counter("rx_bad_source"), 1);
    check_equal(hw_counter("rx_bad_pkey"), 0);
    expect_no_packet();
}

static void listed_host_cannot_use_another_ones_connection(void)
{
    open_mock(AF_INET6);
    connect_to_mock(&end);

    struct vb_packet packet = request(VB_OP_WRITE_ONLY, 0, 8);

    open_mock(AF_INET);
    packet.envelope = mock_envelope();
    send_packet(packet);
    expect_explanation("dropped", getenv("TEST_OTHER_ADDRESS"), getenv("TEST_OTHER_ADDRESS6"));
    check_equal(hw_counter("rx_bad_source"), 1);
    check_zeros(end.buffer, end.size);
}

static void limited_member_is_heard(void)
{
    connect_to_mock(&end);

    struct vb_packet packet = request(VB_OP_WRITE_ONLY, 0, 8);
    struct encoding *encoding = encode(&packet);

    encoding->bytes[2] = 0x7f;
    seal(encoding);
    send_encoding(encoding);
    expect_reply(0, VB_AETH_ACK);
}

static void ipv6_needs_no_udp_checksum(void)
{
    open_mock(AF_INET6);
    check_equal(setsockopt(mock_socket(), SOL_UDP, UDP_NO_CHECK6_TX, &(int){1}, sizeof(int)), 0);
    connect_to_mock(&end);
    write_and_expect_ack(0);
}

static void gap_gets_one_nak(void)
{
    connect_to_mock(&end);
    write_and_expect_ack(0);
    for (uint32_t index = 2; index < 6; index++)
        send_packet(request(VB_OP_WRITE_ONLY, index, 16));
    expect_reply(1, VB_AETH_SEQUENCE_ERROR);
    expect_no_packet();
    check_zeros(end.buffer + 8, 8);
    write_and_expect_ack(1);
    send_packet(request(VB_OP_WRITE_ONLY, 3, 16));
    expect_reply(2, VB_AETH_SEQUENCE_ERROR);
    check_equal(hw_counter("out_of_sequence"), 2);
}

/* The mock must not lose its core between the packets, so it has several tries. */
static void gap_that_fills_at_once_costs_no_nak(void)
{
    static const uint32_t order[] = {3, 1, 2, 0};
    struct vb_packet reply;
    int tries = 0;

    open_mock(AF_INET);
    do {
        check(tries++ < 5);
        end = default_end();
        connect_to_mock(&end);
        for (size_t i = 0; i < COUNT_OF(order); i++)
            post_receive(&end, 0, 8);
        for (size_t i = 0; i < COUNT_OF(order); i++)
            send_packet(request(VB_OP_SEND_ONLY, order[i], 1 + order[i]));
        reply = next_packet();
        while (is_readable(mock_socket(), WATCH_MS))
            next_packet();
    } while (reply.syndrome != VB_AETH_ACK);
    check_equal(reply.psn, mock_psn(3));
    for (uint32_t length = 1; length <= COUNT_OF(order); length++)
        check_equal(expect_completion(end.cq, IBV_WC_SUCCESS).byte_len, length);
}

static void packets_that_ask_for_no_ack_share_one(void)
{
    connect_to_mock(&end);

    struct vb_packet first = request(VB_OP_WRITE_FIRST, 0, MTU);

    first.dma_length = 3 * MTU + 5;
    send_packet(first);
    send_packet(request(VB_OP_WRITE_MIDDLE, 1, MTU));
    send_packet(request(VB_OP_WRITE_MIDDLE, 2, MTU));
    expect_no_packet();
    send_packet(request(VB_OP_WRITE_LAST, 3, 5));
    check_equal(expect_reply(3, VB_AETH_ACK).msn, 1);
    for (size_t i = 0; i < 4; i++)
        check_pattern(end.buffer + i * MTU, i < 3 ? MTU : 5, 1);
    check_zeros(end.buffer + first.dma_length, MTU);
}

static void long_burst_is_acknowledged_unasked(void)
{
    connect_to_mock(&end);

    struct vb_packet first = request(VB_OP_WRITE_FIRST, 0, MTU);

    first.dma_length = (uint32_t)end.size;
    send_packet(first);
    for (uint32_t index = 1; index < 40; index++)
        send_packet(request(VB_OP_WRITE_MIDDLE, index, MTU));
    expect_reply(31, VB_AETH_ACK);
}

static void duplicate_send_is_acknowledged_and_not_delivered(void)
{
    connect_to_mock(&end);
    post_receive(&end, 0, 8);
    post_receive(&end, 8, 8);
    for (int copy = 0; copy < 3; copy++) {
        send_packet(request(VB_OP_SEND_ONLY, 0, 8));
        check_equal(expect_reply(0, VB_AETH_ACK).msn, 1);
    }
    check_equal(expect_completion(end.cq, IBV_WC_SUCCESS).byte_len, 8);
    expect_no_completion(end.cq);
    check_equal(hw_counter("duplicate_request"), 2);
}

static void duplicate_write_is_not_placed_again(void)
{
    connect_to_mock(&end);
    write_and_expect_ack(0);
    memset(end.buffer, 0, 8);
    send_packet(request(VB_OP_WRITE_ONLY, 0, 8));
    expect_reply(0, VB_AETH_ACK);
    check_zeros(end.buffer, 8);
}

static void duplicate_atomics_get_their_first_answers(void)
{
    end.attr.max_dest_rd_atomic = SOFT_ROCE_DEPTH;
    connect_to_mock(&end);
    for (int pass = 0; pass < 2; pass++) {
        for (uint32_t index = 0; index < end.attr.max_dest_rd_atomic; index++) {
            send_packet(request(VB_OP_FETCH_ADD, index, 0));
            check_equal(expect_packet(VB_OP_ATOMIC_ACKNOWLEDGE, mock_psn(index)).original, index);
        }
    }
    check_equal(*(uint64_t *)end.buffer, end.attr.max_dest_rd_atomic);
}

static const struct strictness {
    const char *variable;
    const char *value;
} strictnesses[] = {{"VERBATIM_CHECK", "1"}, {"VERBATIM_DEVICE", "mlx5"}};

static void depth_beyond_the_devices_own_is_refused(void)
{
    const struct strictness *row = case_row();

    setenv(row->variable, row->value, true);
    setenv("RDMA_GID_INDEX", strcmp(row->value, "mlx5") ? "1" : "3", true);
    connect_to_mock(&end);
    move_qp(end.qp, IBV_QPS_RESET);
    end_raise(&end, IBV_QPS_INIT);
    end.attr.qp_state = IBV_QPS_RTR;
    end.attr.max_dest_rd_atomic = SOFT_ROCE_DEPTH;
    check_equal(ibv_modify_qp(end.qp, &end.attr, required_mask(IBV_QPT_RC, IBV_QPS_RTR)), EINVAL);
}

/* Those from `first` on, of a READ of the start of a buffer that holds a pattern. */
static void expect_responses(uint32_t first, uint32_t count)
{
    for (uint32_t index = first; index < count; index++) {
        uint8_t opcode = index == first       ? VB_OP_READ_RESPONSE_FIRST
                         : index + 1 == count ? VB_OP_READ_RESPONSE_LAST
                                              : VB_OP_READ_RESPONSE_MIDDLE;
        struct vb_packet response = expect_packet(opcode, mock_psn(index));

        check_equal(response.length, MTU);
        check_pattern_from(response.payload, MTU, 2, index * MTU);
    }
}

static void read_can_be_asked_for_again_from_its_middle(void)
{
    connect_to_mock(&end);
    fill_pattern(end.buffer, end.size, 2);
    send_packet(request(VB_OP_READ_REQUEST, 0, 5 * MTU));
    expect_responses(0, 5);

    struct vb_packet rest = request(VB_OP_READ_REQUEST, 2, 3 * MTU);

    rest.address += 2 * MTU;
    send_packet(rest);
    expect_responses(2, 5);
    write_and_expect_ack(5);
}

/* The first burst is shorter than this READ. */
static void write_waits_behind_a_long_read(void)
{
    const uint32_t count = 48;

    connect_to_mock(&end);
    fill_pattern(end.buffer, end.size, 2);

    struct vb_packet write = request(VB_OP_WRITE_ONLY, count, 8);

    write.address += (count - 1) * MTU;
    send_packet(request(VB_OP_READ_REQUEST, 0, count * MTU));
    send_packet(write);
    expect_responses(0, count);
    expect_reply(count, VB_AETH_ACK);
    check_pattern(end.buffer + (count - 1) * MTU, 8, 1);
}

static void read_that_loses_its_region_fails_the_qp(void)
{
    end.size = 256 * MIB;
    end.buffer = map_pages(end.size, PROT_READ | PROT_WRITE);
    connect_to_mock(&end);
    send_packet(request(VB_OP_READ_REQUEST, 0, (uint32_t)end.size));
    expect_packet(VB_OP_READ_RESPONSE_FIRST, mock_psn(0));
    dispose(end.mr);
    expect_async_event(end.context, IBV_EVENT_QP_ACCESS_ERR);
}

static void rnr_nak_has_the_timer_and_silences_what_follows(void)
{
    end.attr.min_rnr_timer = 19;
    connect_to_mock(&end);
    send_packet(request(VB_OP_SEND_ONLY, 0, 8));
    send_packet(request(VB_OP_WRITE_ONLY, 1, 8));
    expect_reply(0, VB_AETH_RNR_NAK + 19);
    expect_no_packet();
    check_zeros(end.buffer, 8);
    post_receive(&end, 8, 8);
    send_packet(request(VB_OP_SEND_ONLY, 0, 8));
    expect_reply(0, VB_AETH_ACK);
    expect_completion(end.cq, IBV_WC_SUCCESS);
}

static const struct sequence {
    const char *name;
    uint32_t announced;
    uint32_t count; /* the last packet is the bad one */
    struct {
        uint8_t opcode;
        uint32_t length;
    } packets[2];
} bad_sequences[] = {
    {"a middle without a first", 0, 1, {{VB_OP_WRITE_MIDDLE, MTU}}},
    {"a first that is short", 2 * MTU, 1, {{VB_OP_WRITE_FIRST, MTU - 4}}},
    {"a first that is all", MTU, 1, {{VB_OP_WRITE_FIRST, MTU}}},
    {"more than the MTU", MTU + 4, 1, {{VB_OP_WRITE_ONLY, MTU + 4}}},
    {"more than was announced", 8, 1, {{VB_OP_WRITE_ONLY, 12}}},
    {"less than was announced", 3 * MTU, 2, {{VB_OP_WRITE_FIRST, MTU}, {VB_OP_WRITE_LAST, MTU}}},
    {"two firsts", 3 * MTU, 2, {{VB_OP_WRITE_FIRST, MTU}, {VB_OP_WRITE_FIRST, MTU}}},
    {"a SEND's end to a WRITE", MTU + 8, 2, {{VB_OP_WRITE_FIRST, MTU}, {VB_OP_SEND_LAST, 8}}},
    {"a READ within a WRITE", 2 * MTU, 2, {{VB_OP_WRITE_FIRST, MTU}, {VB_OP_READ_REQUEST}}},
    {"a READ of 4 GiB", UINT32_MAX, 1, {{VB_OP_READ_REQUEST}}},
    {"an atomic write of 16 bytes", 16, 1, {{VB_OP_ATOMIC_WRITE, 16}}},
};

static void bad_sequence_is_an_invalid_request(void)
{
    const struct sequence *row = case_row();
    size_t placed = (row->count - 1) * MTU;

    connect_to_mock(&end);
    for (uint32_t index = 0; index < row->count; index++) {
        struct vb_packet packet =
            request(row->packets[index].opcode, index, row->packets[index].length);

        packet.dma_length = row->announced;
        send_packet(packet);
    }
    expect_reply(row->count - 1, VB_AETH_INVALID_REQUEST);
    expect_async_event(end.context, IBV_EVENT_QP_REQ_ERR);
    expect_state(end.qp, IBV_QPS_ERR);
    check_zeros(end.buffer + placed, end.size - placed);
}

static void write_that_would_leave_its_region_is_refused_at_its_start(void)
{
    connect_to_mock(&end);

    struct vb_packet first = request(VB_OP_WRITE_FIRST, 0, MTU);

    first.dma_length = (uint32_t)end.size + 1;
    send_packet(first);
    expect_reply(0, VB_AETH_ACCESS_ERROR);
    expect_async_event(end.context, IBV_EVENT_QP_ACCESS_ERR);
    check_zeros(end.buffer, end.size);
}

static void marked_packet_gets_a_congestion_notice(void)
{
    connect_to_mock(&end);

    struct vb_packet marked = request(VB_OP_WRITE_ONLY, 0, 8);

    marked.envelope.traffic_class = VB_ECN_CONGESTED;
    send_packet(marked);
    expect_packet(VB_OP_CNP, 0);
    expect_reply(0, VB_AETH_ACK);
    check_equal(hw_counter("np_cnp_sent"), 1);
}

static void uc_drops_a_message_with_a_gap_and_keeps_its_receive(void)
{
    end.init.qp_type = IBV_QPT_UC;
    connect_to_mock(&end);

    uint64_t id = post_receive(&end, 0, 4 * MTU);

    send_packet(request(VB_OP_UC + VB_OP_SEND_FIRST, 0, MTU));
    send_packet(request(VB_OP_UC + VB_OP_SEND_LAST, 2, 8));
    send_packet(request(VB_OP_UC + VB_OP_SEND_ONLY, 7, 24));

    struct ibv_wc wc = expect_completion(end.cq, IBV_WC_SUCCESS);

    check_equal(wc.wr_id, id);
    check_equal(wc.byte_len, 24);
    expect_explanation("dropped", "lost", hex(mock_psn(1)));
    expect_no_packet();
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(unsound_packet_is_dropped_and_counted, defects),
        CASE(unlisted_source_is_dropped_and_counted),
        CASE(listed_host_cannot_use_another_ones_connection),
        CASE(limited_member_is_heard),
        CASE(ipv6_needs_no_udp_checksum),
        CASE(gap_gets_one_nak),
        CASE(gap_that_fills_at_once_costs_no_nak),
        CASE(packets_that_ask_for_no_ack_share_one),
        CASE(long_burst_is_acknowledged_unasked),
        CASE(duplicate_send_is_acknowledged_and_not_delivered),
        CASE(duplicate_write_is_not_placed_again),
        CASE(duplicate_atomics_get_their_first_answers),
        CASE_FOR_EACH(depth_beyond_the_devices_own_is_refused, strictnesses),
        CASE(read_can_be_asked_for_again_from_its_middle),
        CASE(write_waits_behind_a_long_read),
        CASE(read_that_loses_its_region_fails_the_qp),
        CASE(rnr_nak_has_the_timer_and_silences_what_follows),
        CASE_FOR_EACH(bad_sequence_is_an_invalid_request, bad_sequences),
        CASE(write_that_would_leave_its_region_is_refused_at_its_start),
        CASE(marked_packet_gets_a_congestion_notice),
        CASE(uc_drops_a_message_with_a_gap_and_keeps_its_receive),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
