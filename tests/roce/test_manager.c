/* The connection manager's datagrams, with a peer that repeats them, loses them or is late. */
#include <stdlib.h>
#include <unistd.h>

#include "cm/fixture.h"
#include "packet/mad.h"
#include "roce/mock.h"
#include "wire/roce/roce.h"

#define MOCK_ID ((uint64_t)0x51525354 << 32)
#define MOCK_PORT 7471
#define TRANSACTION 0x1122334455667788

static struct rdma_event_channel *channel;

static void start(void)
{
    open_mock(AF_INET);
    channel = create_event_channel();
}

static struct encoding *encode_mad(const struct vb_mad *mad)
{
    uint8_t bytes[VB_MAD_SIZE];
    struct vb_packet packet = vb_mad_write(mad, bytes);

    packet.envelope = mock_envelope();
    return encode(&packet);
}

static void send_mad(struct vb_mad mad)
{
    send_encoding(encode_mad(&mad));
}

#define expect_mad(kind) TRACED(await_mad(VB_CM_##kind))

static struct vb_mad await_mad(enum vb_cm_kind kind)
{
    struct vb_packet packet = next_packet();
    struct vb_mad mad;

    check_equal(packet.target_qp, VB_MANAGEMENT_QP);
    check_equal(vb_mad_read(&packet, &mad), VB_MAD_IS_SOUND);
    check_equal(mad.header.kind, kind);
    return mad;
}

static struct vb_mad message(enum vb_cm_kind kind, uint64_t to)
{
    return (struct vb_mad){
        .header = {.kind = kind, .to = to, .from = MOCK_ID},
        .body = {.qp_number = MOCK_QP, .psn = DEVICE_PSN, .private_data = "mock"},
        .transaction = TRANSACTION,
    };
}

static struct vb_mad request_for(enum rdma_port_space space, unsigned port)
{
    const struct vb_envelope envelope = mock_envelope();
    struct vb_mad mad = message(VB_CM_REQUEST, 0);

    mad.is_lookup = space == RDMA_PS_UDP;
    mad.body.source = (struct vb_cm_address){.family = AF_INET, .port = MOCK_PORT};
    mad.body.destination = (struct vb_cm_address){.family = AF_INET, .port = (uint16_t)port};
    memcpy(&mad.body.source.ip, &envelope.from, sizeof(envelope.from));
    memcpy(&mad.body.destination.ip, &envelope.to, sizeof(envelope.to));
    mad.body.port_space = space;
    mad.body.qp_type = IBV_QPT_RC;
    mad.body.mtu = IBV_MTU_1024;
    mad.body.ack_timeout = 19;
    mad.body.retry_count = 5;
    return mad;
}

static struct vb_mad request_to_listener(enum rdma_port_space space)
{
    start();
    return request_for(space, port_of(listen_on(channel, space, parent_ip())));
}

/* Gives the device's communication id. */
static uint64_t be_accepted(struct vb_mad request, struct rdma_cm_id **id, struct end *end)
{
    send_mad(request);
    *id = expect_request(channel).id;
    give_qp(*id, end);
    check_ok(rdma_accept(*id, NULL));

    struct vb_mad reply = expect_mad(REPLY);

    check(reply.header.to == request.header.from && reply.transaction == TRANSACTION);
    check_equal(reply.body.qp_number, end->qp->qp_num);
    check_equal(reply.body.psn, query_qp(end->qp).rq_psn);
    return reply.header.from;
}

static void request_sets_up_the_queue_pair(void)
{
    struct end end = default_end();
    struct rdma_cm_id *id;

    send_mad(message(VB_CM_READY, be_accepted(request_to_listener(RDMA_PS_TCP), &id, &end)));
    expect_event(channel, ESTABLISHED);

    struct ibv_qp_attr attr = query_qp(end.qp);

    check(attr.dest_qp_num == MOCK_QP && attr.sq_psn == DEVICE_PSN);
    check(attr.path_mtu == IBV_MTU_1024 && attr.timeout == 19 && attr.retry_cnt == 5);
    check_address(rdma_get_peer_addr(id), getenv("TEST_OTHER_ADDRESS"), MOCK_PORT);
}

static void repeated_request_gets_a_receipt_and_then_the_reply(void)
{
    const struct vb_mad request = request_to_listener(RDMA_PS_TCP);

    send_mad(request);

    struct event event = expect_request(channel);

    check(strcmp((const char *)event.data, "mock") == 0);
    send_mad(request);
    check_equal(expect_mad(RECEIPT).header.to, MOCK_ID);
    check_ok(rdma_accept(event.id, bare_terms()));

    uint64_t device_id = expect_mad(REPLY).header.from;

    send_mad(request);
    check_equal(expect_mad(REPLY).header.from, device_id);
    expect_no_event(channel);
}

static void unanswered_reply_is_sent_again(void)
{
    struct end end = default_end();
    struct rdma_cm_id *id;
    uint64_t device_id = be_accepted(request_to_listener(RDMA_PS_TCP), &id, &end);

    check_equal(expect_mad(REPLY).header.from, device_id);
}

/* Linux ignores a REJ that is about the wrong message. */
static void check_rejection_is_about(uint8_t subject)
{
    const uint8_t *mad = next_packet().payload;

    check_equal(vb_get(mad + 16, 2), VB_MAD_REJ);
    check_equal(mad[24 + 8] >> 6, subject);
}

static void rejection_says_what_it_is_about(void)
{
    const uint8_t about_request = 0;
    const uint8_t about_neither = 2;
    struct vb_mad request = request_to_listener(RDMA_PS_TCP);
    struct end end = default_end();
    struct rdma_cm_id *id;

    send_mad(request);
    dispose(expect_request(channel).id);
    check_rejection_is_about(about_request);

    size_t mark = kept_so_far();

    request.header.from = MOCK_ID * 2;
    be_accepted(request, &id, &end);
    dispose_since(mark);
    check_rejection_is_about(about_neither);
}

static void late_messages_meet_timewait(void)
{
    const struct vb_mad request = request_to_listener(RDMA_PS_TCP);
    struct end end = default_end();
    struct rdma_cm_id *id;
    size_t mark = kept_so_far();
    uint64_t device_id = be_accepted(request, &id, &end);
    struct vb_mad disconnect = message(VB_CM_DISCONNECT, device_id);

    disconnect.receiving_qp = end.qp->qp_num;
    send_mad(message(VB_CM_READY, device_id));
    expect_event(channel, ESTABLISHED);
    send_mad(disconnect);
    expect_event(channel, DISCONNECTED);
    check_ok(rdma_disconnect(id));
    check_equal(expect_mad(DISCONNECT_REPLY).transaction, TRANSACTION);
    dispose_since(mark);
    send_mad(request);
    send_mad(disconnect);
    check_equal(expect_mad(DISCONNECT_REPLY).header.to, MOCK_ID);
    expect_no_event(channel);
}

static void disconnect_with_another_id_is_ignored(void)
{
    struct end end = default_end();
    struct rdma_cm_id *id;
    uint64_t device_id = be_accepted(request_to_listener(RDMA_PS_TCP), &id, &end);
    struct vb_mad disconnect = message(VB_CM_DISCONNECT, device_id);

    send_mad(message(VB_CM_READY, device_id));
    expect_event(channel, ESTABLISHED);
    disconnect.header.from += (uint64_t)1 << 32;
    send_mad(disconnect);
    expect_mad(DISCONNECT_REPLY);
    expect_no_event(channel);
}

static const struct unserved {
    const char *name;
    uint32_t place; /* in the REQ */
    uint8_t flipped;
    uint16_t reason;
} unserved[] = {
    {"another port", 15, 0x01, REJECT_NO_SERVICE},
    {"another port space", 12, 0x40, REJECT_NO_SERVICE},
    {"reliable datagrams", 43, 0x04, 9},
    {"no MTU", 50, IBV_MTU_1024 << 4, 26},
};

static void unserved_request_is_rejected(void)
{
    const struct unserved *row = case_row();
    const struct vb_mad request = request_to_listener(RDMA_PS_TCP);
    struct encoding *encoding = encode_mad(&request);

    encoding->bytes[VB_MAD_FIRST_ID_AT + row->place] ^= row->flipped;
    seal(encoding);
    send_encoding(encoding);

    struct vb_mad rejection = expect_mad(REJECT);

    check(rejection.header.to == MOCK_ID && rejection.transaction == TRANSACTION);
    check_equal(rejection.body.reason, row->reason);
    expect_no_event(channel);
}

/* Or GRO would merge them, and one process would get both. */
static void messages_for_two_seats_come_from_two_ports(void)
{
    uint16_t ports[2];

    request_to_listener(RDMA_PS_TCP);
    for (uint64_t seat = 0; seat < COUNT_OF(ports); seat++) {
        struct vb_mad request = request_for(RDMA_PS_TCP, MOCK_PORT);

        request.header.from = (seat + 1) << (32 + VB_SEAT_SHIFT);
        send_mad(request);
        ports[seat] = next_packet().envelope.source_port;
    }
    check(ports[0] != ports[1]);
}

static void lookup_is_answered(void)
{
    struct rdma_conn_param terms = {"found", sizeof("found"), .qp_num = 0x4321};

    send_mad(request_to_listener(RDMA_PS_UDP));
    check_ok(rdma_accept(expect_request(channel).id, &terms));

    struct vb_mad reply = expect_mad(REPLY);

    check(reply.is_lookup && reply.header.to == MOCK_ID && reply.transaction == TRANSACTION);
    check_equal(reply.body.qp_number, 0x4321);
    check(strcmp((const char *)reply.body.private_data, "found") == 0);
}

static struct vb_mad be_asked(struct rdma_cm_id **id, struct end *end)
{
    start();
    *id = route_to(channel, RDMA_PS_TCP, getenv("TEST_OTHER_ADDRESS"), MOCK_PORT);
    give_qp(*id, end);
    check_ok(rdma_connect(*id, NULL));

    struct vb_mad request = expect_mad(REQUEST);

    check_equal(request.body.destination.port, MOCK_PORT);
    check_equal(request.body.source.port, port_of(*id));
    check_equal(request.body.qp_number, end->qp->qp_num);
    return request;
}

static void establish(uint64_t device_id)
{
    send_mad(message(VB_CM_REPLY, device_id));
    expect_event(channel, ESTABLISHED);
    check_equal(expect_mad(READY).header.to, MOCK_ID);
}

static void unanswered_request_is_sent_again(void)
{
    struct end end = default_end();
    struct rdma_cm_id *id;
    const struct vb_mad first = be_asked(&id, &end);
    const struct vb_mad second = expect_mad(REQUEST);

    check(memcmp(&first.body, &second.body, sizeof(first.body)) == 0);
    check(first.header.from == second.header.from && first.transaction == second.transaction);
}

static void receipt_stops_the_repeats(void)
{
    struct end end = default_end();
    struct rdma_cm_id *id;

    send_mad(message(VB_CM_RECEIPT, be_asked(&id, &end).header.from));
    check(!is_readable(mock_socket(), 6000));
}

static void repeated_reply_gets_another_ready(void)
{
    struct end end = default_end();
    struct rdma_cm_id *id;
    const struct vb_mad request = be_asked(&id, &end);

    establish(request.header.from);
    send_mad(message(VB_CM_REPLY, request.header.from));
    check_equal(expect_mad(READY).header.to, MOCK_ID);
    expect_no_event(channel);
    check_equal(query_qp(end.qp).rq_psn, request.body.psn);
    check_equal(query_qp(end.qp).sq_psn, DEVICE_PSN);
}

static void rejection_keeps_its_reason(void)
{
    struct end end = default_end();
    struct rdma_cm_id *id;
    struct vb_mad rejection = message(VB_CM_REJECT, be_asked(&id, &end).header.from);

    rejection.body.reason = 13;
    send_mad(rejection);
    check(strcmp((const char *)expect_failure(channel, REJECTED, 13).data, "mock") == 0);
}

static void unanswered_disconnect_is_sent_again(void)
{
    struct end end = default_end();
    struct rdma_cm_id *id;
    uint64_t device_id = be_asked(&id, &end).header.from;

    establish(device_id);
    check_ok(rdma_disconnect(id));
    for (int copy = 0; copy < 2; copy++)
        check_equal(expect_mad(DISCONNECT).receiving_qp, MOCK_QP);
    expect_no_event(channel);
    send_mad(message(VB_CM_DISCONNECT_REPLY, device_id));
    expect_event(channel, DISCONNECTED);
}

static void exit_disconnects(void)
{
    struct side side = start_sides(RDMA_PS_TCP, LOOPBACK);

    connect_sides(&side);
    if (side.is_server)
        exit(EXIT_SUCCESS);
    expect_event(side.channel, DISCONNECTED);
}

static void host_without_the_port_is_found_out_at_once(void)
{
    channel = create_event_channel();
    request_from(channel, getenv("TEST_OTHER_ADDRESS"), MOCK_PORT);
    expect_failure(channel, REJECTED, REJECT_NO_SERVICE);
    expect_explanation("nothing has its UDP port 4791");
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(request_sets_up_the_queue_pair),
        CASE(repeated_request_gets_a_receipt_and_then_the_reply),
        CASE(unanswered_reply_is_sent_again),
        CASE(rejection_says_what_it_is_about),
        CASE(late_messages_meet_timewait),
        CASE(disconnect_with_another_id_is_ignored),
        CASE_FOR_EACH(unserved_request_is_rejected, unserved),
        CASE(messages_for_two_seats_come_from_two_ports),
        CASE(lookup_is_answered),
        CASE(unanswered_request_is_sent_again),
        CASE(receipt_stops_the_repeats),
        CASE(repeated_reply_gets_another_ready),
        CASE(rejection_keeps_its_reason),
        CASE(unanswered_disconnect_is_sent_again),
        CASE(exit_disconnects),
        CASE(host_without_the_port_is_found_out_at_once),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
