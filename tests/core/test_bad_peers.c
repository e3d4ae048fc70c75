/* Peers of another version, peers that send nonsense, and peers that stop at a bad moment. */
#include <malloc.h>
#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/mock_peer.h"
#include "support/support.h"

#define REGION 256
#define PSN 5
/* No process holds the first block of numbers. */
#define MOCK_QP 0x123

static struct end sender;
static struct end receiver;
static struct end victim; /* connected to the mock */
static struct mock mock;

static void open_bystanders(void)
{
    sender = receiver = default_end();
    connect_ends(&sender, &receiver);
}

static void expect_bystanders_work(void)
{
    /* The receive comes second, so that the service thread and a link are needed. */
    fill_pattern(sender.buffer, 1000, sender.last_id);
    post_send(&sender, IBV_WR_SEND, 1000);
    post_receive(&receiver, 0, 1000);
    expect_completion(sender.cq, IBV_WC_SUCCESS);
    expect_completion(receiver.cq, IBV_WC_SUCCESS);
    check_pattern(receiver.buffer, 1000, sender.last_id - 1);
}

enum arena {
    SEALED,
    UNSEALED,
    TINY,
    ABSENT
};

static const struct greeting {
    const char *name;
    const char *explanation;
    uint32_t version;
    size_t length;
    enum arena arena;
    uint32_t magic_error;
    struct vb_place ring_error;
} greetings[] = {
    {"a later version", "speaks version 999", 999, 32},
    {"a later version with a longer hello", "speaks version 999", 999, 64},
    {"another protocol", "protocol", VB_PROTOCOL_VERSION, 32, .magic_error = 1},
    {"one byte", "protocol", VB_PROTOCOL_VERSION, 1},
    {"no memory", "could not be mapped", VB_PROTOCOL_VERSION, 32, ABSENT},
    {"memory that can shrink", "could not be mapped", VB_PROTOCOL_VERSION, 32, UNSEALED},
    {"too little memory", "could not be mapped", VB_PROTOCOL_VERSION, 32, TINY},
    {"a ring with a bad key", "could not be mapped", VB_PROTOCOL_VERSION, 32, .ring_error.key = 1},
    {"a misaligned ring", "could not be mapped", VB_PROTOCOL_VERSION, 32, .ring_error.address = 8},
    {"a ring past its memory", "could not be mapped", VB_PROTOCOL_VERSION, 32,
     .ring_error.address = 512 * KIB},
};

static void bad_hello_is_refused(void)
{
    const struct greeting *greeting = case_row();

    open_bystanders();

    size_t descriptors = count_descriptors();

    mock_dial(&mock, sender.qp->qp_num);
    mock.hello.version = greeting->version;
    mock.hello.magic += greeting->magic_error;
    mock.hello.ring.key += greeting->ring_error.key;
    mock.hello.ring.address += greeting->ring_error.address;
    if (greeting->arena == TINY)
        check_equal(ftruncate(mock.arena, 4096), 0);
    if (greeting->arena != UNSEALED)
        mock_seal(&mock);
    mock_greet(&mock, greeting->length, greeting->arena == ABSENT ? -1 : mock.arena);
    mock_expect_hang_up(&mock);
    expect_explanation("connection was closed", decimal((uint64_t)getpid()), greeting->explanation);
    mock_close(&mock);
    wait_until(count_descriptors() == descriptors);
    expect_bystanders_work();
    check_equal(count_explanations(""), 1);
}

/* Its region is the middle third of its buffer. */
static void open_victim(enum ibv_qp_type type)
{
    victim = end_beside(&sender);
    victim.cq = NULL;
    victim.with_channel = true;
    victim.pd = create_pd(victim.context);
    victim.init.qp_type = type;
    victim.buffer = allocate_pages((size_t)3 * REGION);
    victim.mr = register_memory(victim.pd, victim.buffer + REGION, REGION, FULL_ACCESS);
    end_open(&victim);

    struct card card = victim.card;

    card.qp_num = MOCK_QP;
    card.psn = PSN;
    end_aim(&victim, &card);
    end_raise(&victim, IBV_QPS_RTS);
}

static void open_all(void)
{
    open_bystanders();
    open_victim(IBV_QPT_RC);
    mock_connect(&mock, victim.qp->qp_num);
}

static struct vb_frame good_write(void)
{
    return (struct vb_frame){
        .kind = VB_FRAME_REQUEST,
        .target = victim.qp->qp_num,
        .code = IBV_WR_RDMA_WRITE,
        .source = MOCK_QP,
        .psn = PSN,
        .transport = VB_RC,
        .mtu = victim.attr.path_mtu,
        .address = victim.card.address,
        .key = victim.card.rkey,
        .length = 8,
    };
}

static void mock_can_write_when_it_behaves(void)
{
    open_all();

    struct vb_frame frame = good_write();

    mock_send(&mock, &frame, 8);
    frame = mock_receive(&mock);
    check_equal(frame.kind, VB_FRAME_ACK);
    check_equal(frame.psn, PSN + 1);
    check_equal(victim.buffer[REGION + 7], 0xee);
    expect_silence();
}

static const struct stray {
    const char *name;
    enum vb_frame_kind kind;
    int32_t psns_past_the_request;
} strays[] = {
    {"an ACK inside the request", VB_FRAME_ACK, 1}, {"an ACK beyond it", VB_FRAME_ACK, 4},
    {"an ACK before it", VB_FRAME_ACK, -1},         {"a NAK", VB_FRAME_NAK, 4},
    {"a response", VB_FRAME_RESPONSE, 4},
};

/* A queue pair that may have been woken by a message answers on the link that brought it. */
static void draw_requests_to_the_mock(void)
{
    struct vb_frame frame = good_write();

    frame.code = IBV_WR_RDMA_WRITE_WITH_IMM;
    check_equal(try_post_receive(&victim, NULL, 0), 0);
    mock_send(&mock, &frame, 8);
    check_equal(mock_receive(&mock).kind, VB_FRAME_ACK);
    expect_completion(victim.cq, IBV_WC_SUCCESS);
}

static void reply_with_an_unmatched_psn_completes_nothing(void)
{
    const struct stray *stray = case_row();

    open_all();
    draw_requests_to_the_mock();
    victim.sges[0] = (struct ibv_sge){(uintptr_t)sender.buffer, 2048,
                                      register_memory(victim.pd, sender.buffer, 2048, 0)->lkey};
    victim.wr = (struct ibv_send_wr){.sg_list = victim.sges,
                                     .num_sge = 1,
                                     .opcode = IBV_WR_SEND,
                                     .send_flags = IBV_SEND_SIGNALED};
    post(&victim);

    struct vb_frame request = mock_receive(&mock);
    struct vb_frame reply = {.kind = stray->kind,
                             .target = request.source,
                             .source = MOCK_QP,
                             .attempt = request.attempt,
                             .psn =
                                 vb_psn_add(request.psn, (uint32_t)stray->psns_past_the_request)};

    mock_send(&mock, &reply, 0);
    expect_explanation("reply", "dropped", hex(reply.psn));
    expect_no_completion(victim.cq);
    reply.kind = VB_FRAME_ACK;
    reply.psn = vb_psn_add(request.psn, 2);
    mock_send(&mock, &reply, 0);
    expect_completion(victim.cq, IBV_WC_SUCCESS);
}

static const struct slot {
    const char *name;
    uint32_t length;
    uint16_t bulk_line;
    uint8_t service;
} slots[] = {
    {"too long", UINT32_MAX},
    {"outside the ring", 1000, UINT16_MAX},
    {"for no service", 8, 0, UINT8_MAX},
};

static void malformed_slot_ends_the_link(void)
{
    const struct slot *bad = case_row();

    open_all();

    struct vb_frame frame = good_write();
    struct vb_slot *slot = &mock.out.ring->slots[0];

    memcpy(slot->header, &frame, sizeof(frame));
    slot->length = bad->length;
    slot->bulk_line = bad->bulk_line;
    slot->service = bad->service;
    slot->lap = vb_ring_lap(mock.out.produced++);
    mock_send(&mock, &frame, 8);
    mock_expect_hang_up(&mock);
    expect_explanation("connection was closed", decimal((uint64_t)getpid()), "malformed frame");
    mock_close(&mock);
    expect_bystanders_work();
    check_zeros(victim.buffer, (size_t)3 * REGION);
}

/* A READ takes a PSN for each packet of its response, at the victim's MTU. */
#define PSNS_PER_READ (VB_PAYLOAD_MAX / 1024)

static size_t heap_in_use(void)
{
    struct mallinfo2 info = mallinfo2();

    return info.uordblks + info.hblkhd;
}

/* Returns false once the device has stopped taking requests, and has hung up. */
static bool send_without_reading(struct vb_frame *frame)
{
    struct pollfd hang_up = {mock.socket, POLLRDHUP};

    wait_until(vb_ring_reserve(&mock.out, 0) || poll(&hang_up, 1, 0) > 0);
    if (hang_up.revents)
        return false;
    vb_ring_push(&mock.out, VB_SERVICE_TRANSPORT, frame, 0);
    mock_signal(&mock);
    frame->psn += PSNS_PER_READ;
    return true;
}

static struct vb_frame open_for_long_reads(void)
{
    open_all();

    struct ibv_mr *mr =
        register_memory(victim.pd, allocate_pages(VB_PAYLOAD_MAX), VB_PAYLOAD_MAX, FULL_ACCESS);

    end_offer(&victim, mr);

    struct vb_frame frame = good_write();

    frame.code = IBV_WR_RDMA_READ;
    frame.length = VB_PAYLOAD_MAX;
    return frame;
}

/* As many as a thousand queue pairs may have asked for. */
static void replies_are_kept_for_a_peer_that_reads_late(void)
{
    struct vb_frame frame = open_for_long_reads();

    for (uint32_t sent = 0; sent < 1000; sent++)
        check(send_without_reading(&frame));
    wait_until(mock.out.ring->consumed == mock.out.produced);
    for (uint32_t answered = 0; answered < 1000;) {
        mock_signal(&mock);
        frame = mock_receive(&mock);
        if (frame.kind == VB_FRAME_RESPONSE)
            check_equal(frame.psn, PSN + PSNS_PER_READ * answered++);
    }
    expect_silence();
}

static void peer_that_never_reads_its_replies_is_cut_off(void)
{
    const uint32_t fit_in_a_gibibyte = KIB * MIB / VB_PAYLOAD_MAX;
    struct vb_frame frame = open_for_long_reads();
    size_t before = heap_in_use();
    uint32_t sent = 0;

    /* Requests are still taken, and dropped, for a moment after the limit has been reached. */
    while (sent < fit_in_a_gibibyte + VB_RING_SLOTS && send_without_reading(&frame))
        sent++;
    mock_expect_hang_up(&mock);
    check(sent > fit_in_a_gibibyte - VB_RING_SLOTS);
    expect_explanation("connection was closed", decimal((uint64_t)getpid()), "1 GiB", "unread");
    check(is_sanitized() || heap_in_use() < before + MIB);
    mock_close(&mock);
    expect_bystanders_work();
}

static const struct request {
    const char *name;
    uint8_t opcode;
    uint32_t length;
    uint32_t payload;
} requests[] = {
    {"no such opcode", UINT8_MAX, 8, 8},
    {"a local opcode", IBV_WR_LOCAL_INV, 0, 0},
    {"less than it says", IBV_WR_RDMA_WRITE, REGION, 8},
    {"more than it says", IBV_WR_RDMA_WRITE, 8, 2 * REGION},
    {"longer than any message", IBV_WR_RDMA_READ, UINT32_MAX, 0},
    {"an atomic without operands", IBV_WR_ATOMIC_FETCH_AND_ADD, 8, 0},
    {"an atomic of no bytes", IBV_WR_ATOMIC_FETCH_AND_ADD, 0, sizeof(struct vb_operands)},
};

static void malformed_request_fails_only_its_queue_pair(void)
{
    const struct request *request = case_row();

    open_all();

    struct vb_frame frame = good_write();

    frame.code = request->opcode;
    frame.length = request->length;
    mock_send(&mock, &frame, request->payload);
    frame = mock_receive(&mock);
    check_equal(frame.kind, VB_FRAME_NAK);
    check_equal(frame.code, VB_NAK_INVALID_REQUEST);
    expect_explanation(hex(victim.qp->qp_num), hex(MOCK_QP), "malformed");
    check_equal(qp_state(victim.qp), IBV_QPS_ERR);
    check_zeros(victim.buffer, (size_t)3 * REGION);
    expect_bystanders_work();
}

static const struct transport {
    const char *name;
    enum ibv_qp_type type;
    enum vb_transport code;
} transports[] = {{"RC", IBV_QPT_RC, VB_RC}, {"UC", IBV_QPT_UC, VB_UC}, {"UD", IBV_QPT_UD, VB_UD}};

/* A good frame with a few bytes changed gets further than noise does. */
static void send_mutant(uint64_t *random)
{
    const struct transport *transport = case_row();
    struct vb_frame frame = good_write();

    frame.transport = transport->code;
    frame.code = (uint8_t)random_below(random, VB_WR_COUNT);
    frame.length = (uint32_t)random_below(random, 2) ? 8 : (uint32_t)random_below(random, 300);
    if (transport->code == VB_UD) {
        frame.kind = VB_FRAME_DATAGRAM;
        frame.key = QKEY;
        frame.address = 0;
    }

    uint32_t payload = transport->code == VB_UD
                           ? frame.length
                           : vb_payload_size(vb_operations[frame.code].traits, frame.length);

    for (uint64_t changes = random_below(random, 3); changes; changes--)
        ((uint8_t *)&frame)[random_below(random, sizeof(frame))] ^= 1 << random_below(random, 8);
    /* Anything else could make the device dial a process that is not part of this test. */
    frame.target = victim.qp->qp_num;
    mock_send(&mock, &frame,
              random_below(random, 8) ? payload : (uint32_t)random_below(random, 99));
}

static void mutant_frames_stay_inside_the_region(void)
{
    const struct transport *transport = case_row();
    uint64_t random = 1;
    bool landed = false;

    open_bystanders();
    open_victim(transport->type);
    mock_connect(&mock, victim.qp->qp_num);
    for (int round = 0; round < 300; round++) {
        for (int i = 0; i < 4; i++) {
            post_receive(&victim, REGION, REGION);
            send_mutant(&random);
        }
        wait_until(mock.out.ring->consumed == mock.out.produced);
        move_qp(victim.qp, IBV_QPS_RESET);
        landed |= victim.buffer[REGION + GRH_SIZE] == 0xee;
        end_raise(&victim, IBV_QPS_RTS);
    }
    check(landed);
    check_zeros(victim.buffer, REGION);
    check_zeros(victim.buffer + (size_t)2 * REGION, REGION);
    expect_bystanders_work();
}

static atomic_bool is_deregistered;

static void *deregister(void *mr)
{
    check_equal(ibv_dereg_mr(mr), 0);
    is_deregistered = true;
    return NULL;
}

static void peer_that_holds_a_key_delays_only_that_key(void)
{
    open_all();
    mock_hold_key(&mock, victim.mr->rkey);
    forget(victim.mr);

    pthread_t thread = start_thread(deregister, victim.mr);

    dispose(register_memory(victim.pd, victim.buffer, REGION, FULL_ACCESS));
    expect_bystanders_work();
    expect_explanation("ibv_dereg_mr", "waiting", hex(victim.card.rkey));
    check(!is_deregistered);
    mock_close(&mock);
    wait_until(is_deregistered);
    join_thread(thread);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(bad_hello_is_refused, greetings),
        CASE(mock_can_write_when_it_behaves),
        CASE_FOR_EACH(reply_with_an_unmatched_psn_completes_nothing, strays),
        CASE_FOR_EACH(malformed_slot_ends_the_link, slots),
        CASE(replies_are_kept_for_a_peer_that_reads_late),
        CASE(peer_that_never_reads_its_replies_is_cut_off),
        CASE_FOR_EACH(malformed_request_fails_only_its_queue_pair, requests),
        CASE_FOR_EACH(mutant_frames_stay_inside_the_region, transports),
        CASE(peer_that_holds_a_key_delays_only_that_key),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
