/* Verified traffic, many requests deep, while packets are lost, reordered and duplicated. */
#include <stdlib.h>
#include <string.h>

#include "cm/fixture.h"

#define DEPTH 32
#define SLOT_SIZE (6 * KIB)
/* Each end's buffer has these areas, with a slot in each for every request that is under way. */
enum area {
    SOURCE,
    FETCHED,
    WRITTEN,
    RECEIVED,
    READABLE,
    COUNTER,
    AREA_COUNT
};

static const struct weather {
    const char *name;
    const char *faults;
    const char *counter; /* that shows that they struck */
} weathers[] = {
    {"loss", "tx_packet:p=0.05:drop", "packet_seq_err"},
    {"reordering", "tx_packet:p=0.05:reorder", "implied_nak_seq_err"},
    {"duplication", "rx_packet:p=0.05:duplicate", "duplicate_request"},
    {"all three", "tx_packet:p=0.05:drop;tx_packet:p=0.05:reorder;tx_packet:p=0.05:duplicate",
     "implied_nak_seq_err"},
    {"a lossy link", "link:now:loss=0.05", "packet_seq_err"},
};

/* A round is a WRITE, a SEND that tells of it, a READ and an atomic. */
#define ROUND_SIZE 4

struct flow {
    struct end end;
    uint64_t posted;    /* rounds */
    uint64_t completed; /* requests */
    uint64_t received;
};

static size_t offset_of(enum area area, uint64_t round)
{
    return (area * DEPTH + round % DEPTH) * SLOT_SIZE;
}

static size_t length_of(uint64_t round)
{
    return 1 + round * 2654435761U % (SLOT_SIZE - sizeof(uint64_t));
}

static void post_one(struct end *end, enum ibv_wr_opcode opcode, size_t local, size_t remote,
                     size_t length)
{
    prepare(end, opcode, length)->wr_id = opcode;
    end->sges[0] = sge_at(end, local, length);
    if (opcode != IBV_WR_SEND)
        redirect(end, end->remote.address + remote, end->remote.rkey);
    if (is_atomic(opcode))
        end->wr.wr.atomic.compare_add = 1;
    post(end);
}

static size_t result_of(uint64_t round)
{
    return offset_of(FETCHED, round) + SLOT_SIZE - sizeof(uint64_t);
}

static void post_round(struct flow *flow)
{
    struct end *end = &flow->end;
    uint64_t round = flow->posted++;
    size_t source = offset_of(SOURCE, round);
    size_t length = length_of(round);

    fill_pattern(end->buffer + source, length, round);
    memset(end->buffer + offset_of(FETCHED, round), 0, SLOT_SIZE);
    post_one(end, IBV_WR_RDMA_WRITE, source, offset_of(WRITTEN, round), length);
    post_one(end, IBV_WR_SEND, source, 0, length);
    post_one(end, IBV_WR_RDMA_READ, offset_of(FETCHED, round), offset_of(READABLE, round), length);
    post_one(end, IBV_WR_ATOMIC_FETCH_AND_ADD, result_of(round), offset_of(COUNTER, 0), 8);
}

/* There are only half as many receives as slots, so no WRITE can overtake this check. */
static void take_message(struct flow *flow, const struct ibv_wc *wc)
{
    uint64_t round = flow->received++;
    uint8_t *buffer = flow->end.buffer;

    check_equal(wc->byte_len, length_of(round));
    check_pattern(buffer + offset_of(RECEIVED, round), wc->byte_len, round);
    check_pattern(buffer + offset_of(WRITTEN, round), wc->byte_len, round);
    post_receive(&flow->end, offset_of(RECEIVED, round + DEPTH / 2), SLOT_SIZE);
}

static void take_completion(struct flow *flow, const struct ibv_wc *wc)
{
    static const enum ibv_wr_opcode order[ROUND_SIZE] = {
        IBV_WR_RDMA_WRITE, IBV_WR_SEND, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD};
    uint64_t round = flow->completed / ROUND_SIZE;
    uint8_t *buffer = flow->end.buffer;

    check_equal(wc->wr_id, order[flow->completed++ % ROUND_SIZE]);
    if (wc->wr_id == IBV_WR_RDMA_READ)
        check_pattern(buffer + offset_of(FETCHED, round), length_of(round), ~(round % DEPTH));
    if (wc->wr_id == IBV_WR_ATOMIC_FETCH_AND_ADD)
        check_equal(*(uint64_t *)(buffer + result_of(round)), round);
}

static void open_flow(struct flow *flow, struct peer peer)
{
    struct end *end = &flow->end;

    *end = default_end();
    end->size = offset_of(AREA_COUNT, 0);
    end->init.cap.max_send_wr = DEPTH * ROUND_SIZE;
    end->attr.min_rnr_timer = 1;
    end_connect(end, peer);
    for (uint64_t slot = 0; slot < DEPTH; slot++)
        fill_pattern(end->buffer + offset_of(READABLE, slot), SLOT_SIZE, ~slot);
    for (uint64_t slot = 0; slot < DEPTH / 2; slot++)
        post_receive(end, offset_of(RECEIVED, slot), SLOT_SIZE);
    meet(peer);
}

static void nothing_is_lost_or_repeated(void)
{
    const struct weather *row = case_row();
    uint64_t rounds = number_from_environment("TEST_ROUNDS", is_sanitized() ? 300 : 1000);
    struct flow flow = {0};
    struct peer peer;

    setenv("VERBATIM_FAULT", row->faults, true);
    setenv("VERBATIM_SEED", decimal(number_from_environment("TEST_SEED", 1)), true);
    fork_peer(&peer);
    open_flow(&flow, peer);
    while (flow.completed < rounds * ROUND_SIZE || flow.received < rounds) {
        while (flow.posted < rounds && flow.posted - flow.completed / ROUND_SIZE < DEPTH)
            post_round(&flow);

        const struct ibv_wc wc = expect_completion(flow.end.cq, IBV_WC_SUCCESS);

        (wc.opcode & IBV_WC_RECV ? take_message : take_completion)(&flow, &wc);
        case_set_deadline(60);
    }
    meet(peer);
    check_equal(*(uint64_t *)(flow.end.buffer + offset_of(COUNTER, 0)), rounds);
    expect_no_completion(flow.end.cq);
    check(hw_counter(row->counter) > 0);
}

/* A lost message would take 4 s to be sent again, and test_manager has those. */
static void connection_is_made_once_from_doubled_messages(void)
{
    setenv("VERBATIM_FAULT", "packet:every=1:duplicate", true);

    struct side side = start_sides(RDMA_PS_TCP, LOOPBACK);

    connect_sides(&side);
    exchange_messages(&side);
    expect_no_completion(side.end.cq);
    expect_no_event(side.channel);
    meet(side.peer);
    if (side.is_server)
        expect_event(side.channel, DISCONNECTED);
    check_ok(rdma_disconnect(side.id));
    if (!side.is_server)
        expect_event(side.channel, DISCONNECTED);
    expect_no_event(side.channel);
    meet(side.peer);
}

static void one_packet_can_be_picked(void)
{
    setenv("VERBATIM_FAULT", "rx_packet:nth=3:drop", true);
    connect_pair();
    check_transfer(IBV_WR_RDMA_WRITE, 8 * KIB);
    expect_explanation("rx_packet:nth=3:drop", "opcode 0x7", hex(target->card.qp_num));
    on(target) check_equal(hw_counter("out_of_sequence"), 1);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(nothing_is_lost_or_repeated, weathers),
        CASE(connection_is_made_once_from_doubled_messages),
        CASE(one_packet_can_be_picked),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
