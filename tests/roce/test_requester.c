/* What the device sends, and sends again, to an adapter whose answers a case chooses. */
#include <stdlib.h>
#include <unistd.h>

#include "roce/mock.h"
#include "wire/roce/sockets.h"

#define FIRST_WINDOW 32
/* For a burst to end, on a busy machine. */
#define QUIET_MS 200

static struct end end;

/* Without retries nothing is sent again early, so a slow case sees no more packets than a quick. */
__attribute__((constructor)) static void set_defaults(void)
{
    end = default_end();
    end.attr.retry_cnt = 0;
    end.attr.timeout = 24;
}

static void expect_writes(uint32_t first, uint32_t count)
{
    for (uint32_t index = first; index < first + count; index++)
        expect_packet(VB_OP_WRITE_ONLY, device_psn(index));
}

static void post_writes(uint32_t count)
{
    while (count--)
        post_send(&end, IBV_WR_RDMA_WRITE, 8);
}

static void expect_successes(uint32_t count)
{
    while (count--)
        expect_completion(end.cq, IBV_WC_SUCCESS);
    expect_no_completion(end.cq);
}

/* The part of a pattern that lies at that packet. */
static void respond(uint8_t opcode, uint32_t index, uint32_t length)
{
    static uint8_t pattern[8 * MTU];
    struct vb_packet response = packet_of(opcode, device_psn(index));

    fill_pattern(pattern, sizeof(pattern), 3);
    response.payload = pattern + index * MTU;
    response.length = length;
    send_packet(response);
}

static const struct family {
    const char *name;
    int family;
} families[] = {{"IPv4", AF_INET}, {"IPv6", AF_INET6}};

static void write_is_cut_at_the_mtu(void)
{
    static const uint8_t opcodes[] = {VB_OP_WRITE_FIRST, VB_OP_WRITE_MIDDLE, VB_OP_WRITE_MIDDLE,
                                      VB_OP_WRITE_LAST_IMMEDIATE};

    open_mock(((const struct family *)case_row())->family);
    connect_to_mock(&end);
    fill_pattern(end.buffer, end.size, 1);
    prepare(&end, IBV_WR_RDMA_WRITE_WITH_IMM, 3 * MTU + 1)->send_flags |= IBV_SEND_SOLICITED;
    post(&end);
    for (uint32_t index = 0; index < COUNT_OF(opcodes); index++) {
        struct vb_packet packet = expect_packet(opcodes[index], device_psn(index));

        check_equal(packet.length, index < 3 ? MTU : 1);
        check_pattern_from(packet.payload, packet.length, 1, index * MTU);
        check_equal(packet.is_solicited, index == 3);
        if (index == 0)
            check(packet.address == MOCK_ADDRESS && packet.rkey == MOCK_RKEY &&
                  packet.dma_length == 3 * MTU + 1);
        if (index == 3)
            check(packet.asks_for_ack && htobe32(packet.immediate) == end.wr.imm_data);
    }
    send_reply(2, VB_AETH_ACK);
    expect_no_completion(end.cq);
    send_reply(3, VB_AETH_ACK);
    expect_successes(1);
}

static void one_ack_completes_all_before_it(void)
{
    connect_to_mock(&end);
    post_writes(5);
    expect_writes(0, 5);
    send_reply(3, VB_AETH_ACK);
    expect_successes(4);
}

static void requests_behind_eight_unanswered_ones_leave_with_the_next_reply(void)
{
    connect_to_mock(&end);
    post_writes(20);
    expect_writes(0, 8);
    send_reply(0, VB_AETH_ACK);
    expect_writes(8, 12);
}

static void replies_for_psns_that_are_not_in_flight_change_nothing(void)
{
    connect_to_mock(&end);
    post_writes(2);
    expect_writes(0, 2);
    send_reply(0, VB_AETH_ACK);
    expect_successes(1);
    send_reply(0, VB_AETH_ACCESS_ERROR);
    send_reply(2, VB_AETH_ACK);
    send_reply(0x800000, VB_AETH_SEQUENCE_ERROR);
    expect_no_completion(end.cq);
    expect_no_packet();
    send_reply(1, VB_AETH_ACK);
    expect_successes(1);
}

static void sequence_nak_acknowledges_and_goes_back(void)
{
    connect_to_mock(&end);
    post_writes(6);
    expect_writes(0, 6);
    send_reply(2, VB_AETH_SEQUENCE_ERROR);
    expect_writes(2, 4);
    expect_successes(2);
    send_reply(2, VB_AETH_SEQUENCE_ERROR);
    expect_no_packet();
    send_reply(5, VB_AETH_ACK);
    expect_successes(4);
    check_equal(hw_counter("packet_seq_err"), 2);
}

static void silence_spends_the_retries(void)
{
    uint32_t copies = 0;

    end.attr.retry_cnt = 3;
    end.attr.timeout = 10;
    connect_to_mock(&end);

    uint64_t start = now_ms();

    prepare(&end, IBV_WR_RDMA_WRITE, 8);
    complete(&end, IBV_WC_RETRY_EXC_ERR);
    check(now_ms() - start >= 250);
    for (; is_readable(mock_socket(), WATCH_MS); copies++)
        expect_writes(0, 1);
    check_equal(copies - hw_counter("roce_adp_retrans"), 4);
    expect_explanation("has not answered by RoCE", getenv("TEST_OTHER_ADDRESS"));
}

static void lost_last_packet_is_sent_again_long_before_the_time_out(void)
{
    end.attr.retry_cnt = 1;
    connect_to_mock(&end);
    post_writes(1);
    for (int copy = 0; copy < 4; copy++)
        expect_writes(0, 1);
    send_reply(0, VB_AETH_ACK);
    expect_successes(1);
}

static void rnr_nak_waits_for_its_timer_and_spends_its_own_retries(void)
{
    const uint8_t twenty_milliseconds = 22;

    end.attr.rnr_retry = 2;
    connect_to_mock(&end);
    post_send(&end, IBV_WR_SEND, 8);
    for (uint64_t refused = 0, tries = 0; tries < 3; tries++) {
        expect_packet(VB_OP_SEND_ONLY, device_psn(0));
        check(now_ms() - refused >= 20);
        refused = now_ms();
        send_reply(0, VB_AETH_RNR_NAK + twenty_milliseconds);
    }
    expect_completion(end.cq, IBV_WC_RNR_RETRY_EXC_ERR);
}

static const struct refusal {
    const char *name;
    uint8_t syndrome;
    enum ibv_wc_status status;
} refusals[] = {
    {"invalid request", VB_AETH_INVALID_REQUEST, IBV_WC_REM_INV_REQ_ERR},
    {"access error", VB_AETH_ACCESS_ERROR, IBV_WC_REM_ACCESS_ERR},
    {"operation error", VB_AETH_OPERATION_ERROR, IBV_WC_REM_OP_ERR},
    {"a reserved code", 0x7f, IBV_WC_BAD_RESP_ERR},
};

static void nak_fails_its_request_and_flushes_the_rest(void)
{
    const struct refusal *row = case_row();

    connect_to_mock(&end);
    post_writes(3);
    expect_writes(0, 3);
    send_reply(1, row->syndrome);
    expect_completion(end.cq, IBV_WC_SUCCESS);
    expect_completion(end.cq, row->status);
    expect_completion(end.cq, IBV_WC_WR_FLUSH_ERR);
    expect_explanation(hex(MOCK_QP), getenv("TEST_OTHER_ADDRESS"));
}

static void max_rd_atomic_holds_reads_and_atomics_back(void)
{
    end.attr.max_rd_atomic = 2;
    connect_to_mock(&end);
    post_send(&end, IBV_WR_RDMA_READ, 8);
    post_send(&end, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
    post_send(&end, IBV_WR_RDMA_READ, 8);
    post_writes(1);
    expect_packet(VB_OP_READ_REQUEST, device_psn(0));
    expect_packet(VB_OP_FETCH_ADD, device_psn(1));
    expect_no_packet();
    respond(VB_OP_READ_RESPONSE_ONLY, 0, 8);
    expect_packet(VB_OP_READ_REQUEST, device_psn(2));
    expect_writes(3, 1);
}

/* That of the device's sockets. */
static size_t receive_buffer(void)
{
    int fd = socket(AF_INET, SOCK_DGRAM, 0);
    int bytes = VB_UDP_BUFFER_BYTES;

    if (setsockopt(fd, SOL_SOCKET, SO_RCVBUFFORCE, &bytes, sizeof(bytes)) != 0)
        check_equal(setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &bytes, sizeof(bytes)), 0);
    check_equal(getsockopt(fd, SOL_SOCKET, SO_RCVBUF, &bytes, &(socklen_t){sizeof(bytes)}), 0);
    close(fd);
    return (size_t)bytes;
}

/* A packet takes twice its size there. Each queue pair may ask for one, whatever is left. */
static void reads_ask_for_no_more_than_the_socket_can_hold(void)
{
    static struct end ends[128];
    size_t asked = 0;

    end.attr.path_mtu = IBV_MTU_4096;
    end_open_device(&end);
    for (struct end *each = ends; each < ends + COUNT_OF(ends); each++) {
        *each = end;
        connect_to_mock(each);
        for (int request = 0; request < 16; request++)
            post_send(each, IBV_WR_RDMA_READ, 4 * KIB);
        do
            asked += next_packet().dma_length;
        while (is_readable(mock_socket(), 0));
    }
    check(asked <= receive_buffer() / 4 + COUNT_OF(ends) * 4 * KIB);
}

static void fence_waits_for_the_read(void)
{
    connect_to_mock(&end);
    post_send(&end, IBV_WR_RDMA_READ, 8);
    prepare(&end, IBV_WR_RDMA_WRITE, 8)->send_flags |= IBV_SEND_FENCE;
    post(&end);
    expect_packet(VB_OP_READ_REQUEST, device_psn(0));
    expect_no_packet();
    respond(VB_OP_READ_RESPONSE_ONLY, 0, 8);
    check_pattern(expect_packet(VB_OP_WRITE_ONLY, device_psn(1)).payload, 8, 3);
}

static void lost_response_has_the_rest_read_again(void)
{
    connect_to_mock(&end);
    post_send(&end, IBV_WR_RDMA_READ, 4 * MTU);
    check_equal(expect_packet(VB_OP_READ_REQUEST, device_psn(0)).dma_length, 4 * MTU);
    respond(VB_OP_READ_RESPONSE_FIRST, 0, MTU);
    respond(VB_OP_READ_RESPONSE_MIDDLE, 2, MTU);

    struct vb_packet again = expect_packet(VB_OP_READ_REQUEST, device_psn(1));

    check(again.address == MOCK_ADDRESS + MTU && again.dma_length == 3 * MTU);
    respond(VB_OP_READ_RESPONSE_LAST, 3, MTU);
    expect_no_completion(end.cq);
    expect_no_packet();
    respond(VB_OP_READ_RESPONSE_FIRST, 1, MTU);
    respond(VB_OP_READ_RESPONSE_MIDDLE, 2, MTU);
    respond(VB_OP_READ_RESPONSE_LAST, 3, MTU);
    expect_successes(1);
    check_pattern(end.buffer, 4 * MTU, 3);
    check_equal(hw_counter("implied_nak_seq_err"), 1);
}

static void ack_does_not_complete_an_atomic(void)
{
    connect_to_mock(&end);
    post_send(&end, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
    post_writes(1);
    for (int pass = 0; pass < 2; pass++) {
        expect_packet(VB_OP_FETCH_ADD, device_psn(0));
        expect_writes(1, 1);
        send_reply(1, VB_AETH_ACK);
        expect_no_completion(end.cq);
    }

    struct vb_packet answer = packet_of(VB_OP_ATOMIC_ACKNOWLEDGE, device_psn(0));

    answer.original = 0x0102030405060708;
    send_packet(answer);
    send_reply(1, VB_AETH_ACK);
    expect_successes(2);
    check_equal(*(uint64_t *)end.buffer, answer.original);
}

static const struct misfit {
    const char *name;
    enum ibv_wr_opcode request;
    uint8_t opcode;
    uint32_t length;
} misfits[] = {
    {"too long", IBV_WR_RDMA_READ, VB_OP_READ_RESPONSE_ONLY, 12},
    {"too short", IBV_WR_RDMA_READ, VB_OP_READ_RESPONSE_ONLY, 4},
    {"an atomic's to a READ", IBV_WR_RDMA_READ, VB_OP_ATOMIC_ACKNOWLEDGE},
    {"a READ's to an atomic", IBV_WR_ATOMIC_FETCH_AND_ADD, VB_OP_READ_RESPONSE_ONLY, 8},
    {"a READ's to a WRITE", IBV_WR_RDMA_WRITE, VB_OP_READ_RESPONSE_ONLY, 8},
};

static void response_that_does_not_fit_stores_nothing(void)
{
    const struct misfit *row = case_row();

    connect_to_mock(&end);
    post_send(&end, row->request, 8);
    next_packet();
    respond(row->opcode, 0, row->length);
    expect_completion(end.cq, IBV_WC_BAD_RESP_ERR);
    check_zeros(end.buffer, end.size);
}

/* Takes packets until no more come. The last must ask for an ACK, or nothing would follow. */
static uint32_t count_burst(uint32_t first)
{
    struct vb_packet packet;
    uint32_t count = 0;

    do {
        packet = next_packet();
        check_equal(packet.psn, device_psn(first + count++));
    } while (is_readable(mock_socket(), QUIET_MS));
    check(packet.asks_for_ack);
    return count;
}

static void begin_long_write(void)
{
    end.size = MIB;
    end.attr.path_mtu = IBV_MTU_256;
    connect_to_mock(&end);
    post_send(&end, IBV_WR_RDMA_WRITE, end.size);
    check_equal(count_burst(0), FIRST_WINDOW);
}

static void window_doubles_while_all_is_well(void)
{
    begin_long_write();
    send_reply(FIRST_WINDOW - 1, VB_AETH_ACK);
    check_equal(count_burst(FIRST_WINDOW), 2 * FIRST_WINDOW);
}

static void window_halves_on_loss(void)
{
    begin_long_write();
    send_reply(0, VB_AETH_SEQUENCE_ERROR);
    check_equal(count_burst(0), FIRST_WINDOW / 2);
}

static void window_halves_on_a_congestion_notice(void)
{
    begin_long_write();
    send_packet(packet_of(VB_OP_CNP, 0));
    wait_until(hw_counter("rp_cnp_handled") == 1);
    send_reply(FIRST_WINDOW - 1, VB_AETH_ACK);
    check(count_burst(FIRST_WINDOW) < FIRST_WINDOW * 3 / 4);
}

/* Their packets fill a socket's buffer for as long as ARP goes on. */
static void absent_hosts_hold_up_no_other(void)
{
    static struct end absent[80];

    end.attr.path_mtu = IBV_MTU_4096;
    end.size = 128 * KIB;
    open_mock(AF_INET);
    run_on_host(false,
                "seq -f 'neigh add 10.77.0.%%g lladdr 2:0:0:0:0:1 dev eth0' 100 179 | ip -b -");
    end_open(&end);
    for (size_t i = 0; i < COUNT_OF(absent); i++) {
        struct card nobody = {.gid = end.card.gid, .qp_num = MOCK_QP};

        nobody.gid.raw[15] = (uint8_t)(100 + i);
        absent[i] = end;
        absent[i].qp = NULL;
        end_open(&absent[i]);
        end_aim(&absent[i], &nobody);
        end_raise(&absent[i], IBV_QPS_RTS);
    }
    end.attr.timeout = 16;
    end.attr.retry_cnt = 7;
    connect_to_mock(&end);
    run_on_host(false, "ip neigh flush dev eth0 nud permanent");
    for (size_t i = 0; i < COUNT_OF(absent); i++)
        post_send(&absent[i], IBV_WR_RDMA_WRITE, end.size);
    post_writes(1);
    expect_writes(0, 1);
    run_on_host(false, "ip neigh show 10.77.0.100 | grep -q INCOMPLETE");
}

static void uc_message_ends_when_its_port_goes_down(void)
{
    setenv("VERBATIM_FAULT", "port:after=300ms:down", true);
    end.init.qp_type = IBV_QPT_UC;
    end.attr.path_mtu = IBV_MTU_256;
    end.size = 16 * MIB;
    connect_to_mock(&end);
    while (query_port(end.context).state == IBV_PORT_ACTIVE)
        perform(&end, IBV_WR_RDMA_WRITE, end.size);
}

static void shut_port_is_named(void)
{
    end.attr.retry_cnt = 2;
    end.attr.timeout = 12;
    connect_to_mock(&end);
    close(mock_socket());
    prepare(&end, IBV_WR_SEND, 8);
    complete(&end, IBV_WC_RETRY_EXC_ERR);
    expect_explanation("nothing has its UDP port 4791");
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(write_is_cut_at_the_mtu, families),
        CASE(one_ack_completes_all_before_it),
        CASE(requests_behind_eight_unanswered_ones_leave_with_the_next_reply),
        CASE(replies_for_psns_that_are_not_in_flight_change_nothing),
        CASE(sequence_nak_acknowledges_and_goes_back),
        CASE(silence_spends_the_retries),
        CASE(lost_last_packet_is_sent_again_long_before_the_time_out),
        CASE(rnr_nak_waits_for_its_timer_and_spends_its_own_retries),
        CASE_FOR_EACH(nak_fails_its_request_and_flushes_the_rest, refusals),
        CASE(max_rd_atomic_holds_reads_and_atomics_back),
        CASE(reads_ask_for_no_more_than_the_socket_can_hold),
        CASE(fence_waits_for_the_read),
        CASE(lost_response_has_the_rest_read_again),
        CASE(ack_does_not_complete_an_atomic),
        CASE_FOR_EACH(response_that_does_not_fit_stores_nothing, misfits),
        CASE(window_doubles_while_all_is_well),
        CASE(window_halves_on_loss),
        CASE(window_halves_on_a_congestion_notice),
        CASE(absent_hosts_hold_up_no_other),
        CASE(uc_message_ends_when_its_port_goes_down),
        CASE(shut_port_is_named),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
