#include "support/traffic.h"

#include <endian.h>
#include <sched.h>
#include <string.h>

#include "support/pattern.h"
#include "support/work.h"

#define RECEIVES 4
/* A write may land before its immediate finds a receive, so there are more of these. */
#define INBOXES (RECEIVES + 1)
#define SLOT_SIZE (16 * KIB)
#define RECEIVE_ID (UINT64_C(1) << 63)

/* The buffer, in slots. */
enum {
    FIRST_RECEIVE,
    FIRST_INBOX = FIRST_RECEIVE + RECEIVES,
    OUTBOX = FIRST_INBOX + INBOXES,
    SCRATCH, /* written and read back by the other side */
    COUNTER,
    GUARD,
};

_Static_assert((GUARD + 1) * SLOT_SIZE <= TRAFFIC_SIZE, "the slots fit");

/* One round. The first two are its messages. */
static const enum ibv_wr_opcode steps[] = {IBV_WR_SEND, IBV_WR_RDMA_WRITE_WITH_IMM,
                                           IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
                                           IBV_WR_ATOMIC_FETCH_AND_ADD};

/* Half are small enough for the paths that small messages take. */
static size_t length_in(uint64_t round)
{
    size_t longest = round % 2 ? 100 : SLOT_SIZE;

    return 1 + random_below(&round, longest);
}

static uint8_t *slot(const struct traffic *traffic, size_t index)
{
    return traffic->end.buffer + index * SLOT_SIZE;
}

static void post_slot(struct traffic *traffic, uint64_t message)
{
    struct ibv_sge sge = sge_at(&traffic->end, message % RECEIVES * SLOT_SIZE, SLOT_SIZE);
    struct ibv_recv_wr wr = {.wr_id = RECEIVE_ID | message, .sg_list = &sge, .num_sge = 1};
    struct ibv_recv_wr *bad;

    check_equal(ibv_post_recv(traffic->end.qp, &wr, &bad), 0);
    traffic->receives_posted++;
}

static void post_next(struct traffic *traffic)
{
    struct end *end = &traffic->end;
    uint64_t round = traffic->completed / COUNT_OF(steps);
    size_t step = traffic->completed % COUNT_OF(steps);
    enum ibv_wr_opcode opcode = steps[step];
    size_t length = is_atomic(opcode) ? sizeof(uint64_t) : length_in(round);
    size_t remote = is_atomic(opcode) ? COUNTER : SCRATCH;

    if (opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
        remote = FIRST_INBOX + round % INBOXES;
    /* Different for every step, so that a read that brings nothing shows. */
    fill_pattern(slot(traffic, OUTBOX), length, traffic->completed);
    prepare(end, opcode, length)->imm_data = htobe32((uint32_t)round);
    end->sges[0].addr += OUTBOX * SLOT_SIZE;
    redirect(end, end->remote.address + remote * SLOT_SIZE, end->remote.rkey);
    if (is_atomic(opcode))
        end->wr.wr.atomic.compare_add = 1;
    post(end);
    traffic->busy = true;
}

static void take_request(struct traffic *traffic, const struct ibv_wc *wc)
{
    uint64_t round = traffic->completed / COUNT_OF(steps);
    uint64_t fetched;

    check_equal(wc->wr_id, traffic->end.last_id);
    traffic->busy = false;
    traffic->failure = wc->status;
    if (wc->status != IBV_WC_SUCCESS)
        return;
    if (wc->opcode == IBV_WC_RDMA_READ)
        check_pattern(slot(traffic, OUTBOX), length_in(round), traffic->completed - 1);
    if (wc->opcode == IBV_WC_FETCH_ADD) {
        memcpy(&fetched, slot(traffic, OUTBOX), sizeof(fetched));
        check_equal(fetched, round);
    }
    traffic->completed++;
}

static void take_message(struct traffic *traffic, const struct ibv_wc *wc)
{
    uint64_t round = traffic->received / 2;
    bool is_write = traffic->received % 2;
    size_t index = is_write ? FIRST_INBOX + round % INBOXES : traffic->received % RECEIVES;

    traffic->receives_posted--;
    if (wc->status == IBV_WC_WR_FLUSH_ERR)
        return;
    check_equal(wc->status, IBV_WC_SUCCESS);
    check_equal(wc->wr_id, RECEIVE_ID | traffic->received);
    check_equal(wc->opcode, is_write ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV);
    check_equal(wc->byte_len, length_in(round));
    if (is_write)
        check_equal(be32toh(wc->imm_data), (uint32_t)round);
    check_pattern(slot(traffic, index), wc->byte_len, round * COUNT_OF(steps) + is_write);
    post_slot(traffic, RECEIVES + traffic->received++);
}

struct traffic new_traffic(struct end end)
{
    end.size = TRAFFIC_SIZE;
    return (struct traffic){.end = end};
}

void traffic_start(struct traffic *traffic)
{
    for (uint64_t message = 0; message < RECEIVES; message++)
        post_slot(traffic, message);
    post_next(traffic);
}

static struct traffic *find_flow(struct traffic *const *flows, size_t count, uint32_t qp_num)
{
    for (size_t i = 0; i < count; i++) {
        if (flows[i]->end.qp->qp_num == qp_num)
            return flows[i];
    }
    fail_case("a completion names QP 0x%x, which does not feed this CQ", qp_num);
}

void traffic_poll(struct traffic *const *flows, size_t count)
{
    struct ibv_wc wcs[8];
    int found = ibv_poll_cq(flows[0]->end.cq, COUNT_OF(wcs), wcs);

    check(found >= 0);
    for (int i = 0; i < found; i++) {
        struct traffic *flow = find_flow(flows, count, wcs[i].qp_num);

        (wcs[i].wr_id & RECEIVE_ID ? take_message : take_request)(flow, &wcs[i]);
    }
    for (size_t i = 0; i < count; i++) {
        if (!flows[i]->busy && !flows[i]->failure)
            post_next(flows[i]);
    }
    if (found == 0)
        sched_yield();
}

void advance_traffic(struct traffic *const *flows, size_t count, uint64_t more)
{
    uint64_t completed = flows[0]->completed + more;
    uint64_t received = flows[0]->received + more;
    uint64_t deadline = now_ms() + (uint64_t)PATIENCE_MS;

    while (flows[0]->completed < completed || flows[0]->received < received) {
        if (now_ms() > deadline)
            fail_case("the traffic of QP 0x%x has stalled", flows[0]->end.qp->qp_num);
        traffic_poll(flows, count);
        for (size_t i = 0; i < count; i++)
            check_equal(flows[i]->failure, IBV_WC_SUCCESS);
    }
}

void traffic_run_until_told(struct traffic *traffic, struct peer peer)
{
    while (!has_spoken(peer)) {
        for (int i = 0; i < 16; i++)
            traffic_poll(&traffic, 1);
        check_equal(traffic->failure, IBV_WC_SUCCESS);
    }
}

void traffic_partner(struct peer parent)
{
    struct traffic flow = new_traffic(default_end());

    end_connect(&flow.end, parent);
    traffic_start(&flow);
    traffic_run_until_told(&flow, parent);
    meet(parent);
}

void traffic_check_guard(const struct traffic *traffic)
{
    size_t start = COUNTER * SLOT_SIZE + sizeof(uint64_t);

    check_zeros(traffic->end.buffer + start, TRAFFIC_SIZE - start);
}
