/*
 * The whole device in one process, so that ThreadSanitizer sees both ends. One thread sends for
 * long enough to get every lease and short cut, and the other then disturbs it.
 */
#include <stdlib.h>
#include <string.h>

#include "base/barrier.h"
#include "qp/qp.h"
#include "support/support.h"

#define WINDOW 16
#define RECEIVES 32
#define SLOT 64
#define STREAK (3 * VB_STREAK_TO_LEASE)
#define ENDLESS UINT32_MAX

/* Or ThreadSanitizer gives the service thread a second to finish, after every case. */
const char *tsan_options(void) __asm__("__tsan_default_options");

const char *tsan_options(void)
{
    return "atexit_sleep_ms=0";
}

static const struct route {
    const char *name;
} routes[] = {{"auto"}, {"message"}};

struct stream {
    struct end sender;
    struct end receiver;
    enum ibv_wr_opcode opcode;
    uint32_t limit;
    pthread_t thread;
    _Atomic uint32_t succeeded; /* relaxed, so that it hides no race */
    enum ibv_wc_status failure;
    uint32_t received;
};

static struct stream one;

/* Now and then one is too long for a lane entry. */
static uint32_t length_of(uint32_t number)
{
    return number % 100 == 99 ? SLOT : 8 + number % (VB_LANE_PAYLOAD - 7);
}

static uint8_t *slot_of(const struct stream *stream, uint32_t number)
{
    return stream->receiver.buffer + (size_t)(number % RECEIVES) * SLOT;
}

static void post_slot(struct stream *stream, uint32_t number)
{
    post_receive(&stream->receiver, (size_t)(number % RECEIVES) * SLOT, SLOT);
}

static void post_next(struct stream *stream, uint32_t number)
{
    struct end *sender = &stream->sender;
    size_t offset = (size_t)(number % WINDOW) * SLOT;

    prepare(sender, stream->opcode, SLOT);
    if (stream->opcode == IBV_WR_SEND) {
        fill_pattern(sender->buffer + offset, length_of(number), number);
        sender->sges[0].addr += offset;
        sender->sges[0].length = length_of(number);
    }
    post(sender);
}

static void *send_until_failure(void *argument)
{
    struct stream *stream = argument;
    uint32_t posted = 0;

    for (uint32_t done = 0; done < stream->limit; done++) {
        while (posted - done < WINDOW && posted < stream->limit)
            post_next(stream, posted++);

        struct ibv_wc wc = next_completion(stream->sender.cq);

        check_equal(wc.wr_id, done + 1);
        stream->failure = wc.status;
        if (wc.status != IBV_WC_SUCCESS)
            break;
        vb_store_relaxed(&stream->succeeded, done + 1);
    }
    return NULL;
}

/* The receiver shares the CQ of `beside`, if there is one. */
static void open_stream(struct stream *stream, enum ibv_wr_opcode opcode, uint32_t limit,
                        const struct stream *beside)
{
    setenv("VERBATIM_ROUTE", ((const struct route *)case_row())->name, 1);
    stream->opcode = opcode;
    stream->limit = limit;
    stream->sender = default_end();
    stream->sender.attr.timeout = 1;
    stream->receiver = beside ? end_beside(&beside->receiver) : default_end();
    stream->receiver.with_channel = !beside;
    stream->receiver.cq_size = 1024;
    stream->sender.size = stream->receiver.size = (size_t)RECEIVES * SLOT;
    connect_ends(&stream->sender, &stream->receiver);
    fill_pattern(stream->sender.buffer, SLOT, 1);
    for (uint32_t i = 0; opcode == IBV_WR_SEND && i < RECEIVES; i++)
        post_slot(stream, i);
}

static void start_stream(enum ibv_wr_opcode opcode, uint32_t limit)
{
    open_stream(&one, opcode, limit, NULL);
    one.thread = start_thread(send_until_failure, &one);
}

static void expect_end(struct stream *stream, enum ibv_wc_status status)
{
    join_thread(stream->thread);
    check_equal(stream->failure, status);
}

static void check_message(struct stream *stream, struct ibv_wc wc)
{
    uint32_t number = stream->received++;

    check_equal(wc.status, IBV_WC_SUCCESS);
    check_equal(wc.wr_id, number + 1);
    check_equal(wc.byte_len, length_of(number));
    check_pattern(slot_of(stream, number), wc.byte_len, number);
}

static void take_message(struct stream *stream, struct ibv_wc wc)
{
    check_message(stream, wc);
    post_slot(stream, stream->received - 1);
}

static bool is_lane_leased(void)
{
    return vb_load_relaxed(&vb_qp_of(one.receiver.qp)->lane.cursor->polling) == VB_LEASED;
}

/* How much goes through the lane depends on which thread is ahead. */
static void receive_a_streak(void)
{
    bool needs_lease = is_route_auto() && vb_barrier_works(VB_THIS_HOST);
    uint64_t start = now_ms();

    for (uint32_t i = 0; i < STREAK; i++)
        take_message(&one, next_completion(one.receiver.cq));
    while (needs_lease && !is_lane_leased()) {
        take_message(&one, next_completion(one.receiver.cq));
        keep_waiting(start, "the lane's lease");
    }
}

static void write_a_streak(void)
{
    start_stream(IBV_WR_RDMA_WRITE, ENDLESS);
    wait_until(vb_load_relaxed(&one.succeeded) >= STREAK);
}

static void expect_short_cut_was_open(void)
{
    check_equal(vb_qp_of(one.sender.qp)->sender.direct.cuts_writes, is_route_auto());
}

static void deregistering_the_target_ends_the_writes(void)
{
    write_a_streak();
    dispose(one.receiver.mr);
    check_pattern(one.receiver.buffer, SLOT, 1);
    memset(one.receiver.buffer, 0, SLOT);
    expect_end(&one, IBV_WC_REM_ACCESS_ERR);
    check_zeros(one.receiver.buffer, SLOT);
    expect_short_cut_was_open();
}

static void deregistering_the_source_ends_the_writes(void)
{
    open_stream(&one, IBV_WR_RDMA_WRITE, ENDLESS, NULL);

    /* The sender goes on naming the key after the region is gone. */
    struct ibv_mr *source = one.sender.mr;
    struct ibv_mr remains = *source;

    one.sender.mr = &remains;
    one.thread = start_thread(send_until_failure, &one);
    wait_until(vb_load_relaxed(&one.succeeded) >= STREAK);
    dispose(source);
    fill_pattern(one.sender.buffer, SLOT, 2);
    expect_end(&one, IBV_WC_LOC_PROT_ERR);
    check_pattern(one.receiver.buffer, SLOT, 1);
    expect_short_cut_was_open();
}

static void error_state_ends_the_writes(void)
{
    write_a_streak();
    move_qp(one.receiver.qp, IBV_QPS_ERR);
    /* Only the flush of a receive says that a peer has left. */
    post_slot(&one, 0);
    expect_completion(one.receiver.cq, IBV_WC_WR_FLUSH_ERR);
    memset(one.receiver.buffer, 0, SLOT);
    expect_end(&one, IBV_WC_RETRY_EXC_ERR);
    check_zeros(one.receiver.buffer, SLOT);
}

static void destroying_the_target_ends_the_writes(void)
{
    write_a_streak();
    dispose(one.receiver.qp);
    memset(one.receiver.buffer, 0, SLOT);
    expect_end(&one, IBV_WC_RETRY_EXC_ERR);
    check_zeros(one.receiver.buffer, SLOT);
}

static void deregistering_places_the_messages_that_came(void)
{
    struct ibv_wc wc;

    start_stream(IBV_WR_SEND, ENDLESS);
    receive_a_streak();
    wait_until(vb_load_relaxed(&one.succeeded) > one.received);
    dispose(one.receiver.mr);

    uint8_t *buffer = one.receiver.buffer;
    uint8_t snapshot[RECEIVES * SLOT];
    uint32_t limit = one.received + RECEIVES;
    struct ibv_sge stale = {(uintptr_t)buffer, SLOT, one.receiver.card.rkey};

    memcpy(snapshot, buffer, sizeof(snapshot));
    memset(buffer, 0, sizeof(snapshot));
    one.receiver.buffer = snapshot;
    check_equal(try_post_receive(&one.receiver, &stale, 1), 0);
    while ((wc = next_completion(one.receiver.cq)).status == IBV_WC_SUCCESS)
        check_message(&one, wc);
    check_equal(wc.status, IBV_WC_LOC_PROT_ERR);
    expect_end(&one, IBV_WC_REM_OP_ERR);
    check(one.received <= limit);
    check_equal(one.received, one.succeeded);
    check_zeros(buffer, sizeof(snapshot));
}

static void error_state_completes_each_receive_once(void)
{
    start_stream(IBV_WR_SEND, ENDLESS);
    receive_a_streak();
    move_qp(one.receiver.qp, IBV_QPS_ERR);
    for (uint64_t id = one.received + 1; id <= one.receiver.last_id; id++) {
        struct ibv_wc wc = next_completion(one.receiver.cq);

        check_equal(wc.wr_id, id);
        if (wc.status != IBV_WC_WR_FLUSH_ERR)
            check_message(&one, wc);
    }
    expect_end(&one, IBV_WC_RETRY_EXC_ERR);
    check_equal(one.received, one.succeeded);
    expect_no_completion(one.receiver.cq);
}

/* With at most one receive posted, no later message can make up for a lost event. */
static void sleep_for_each_message(uint32_t count)
{
    for (uint32_t i = 0; i < RECEIVES; i++)
        check_message(&one, next_completion(one.receiver.cq));
    for (uint32_t i = 0; i < count; i++) {
        check_equal(ibv_req_notify_cq(one.receiver.cq, 0), 0);
        check(!is_lane_leased());
        post_slot(&one, one.received);
        expect_cq_event(&one.receiver);
        check_message(&one, next_completion(one.receiver.cq));
    }
    for (uint32_t i = 0; i < RECEIVES; i++)
        post_slot(&one, one.received + i);
}

static void arming_wakes_a_receiver_that_was_polling(void)
{
    struct ibv_wc wc;

    start_stream(IBV_WR_SEND, ENDLESS);
    for (int round = 0; round < 2; round++) {
        receive_a_streak();
        sleep_for_each_message(20);

        /* And in full flow. Whatever comes after the last empty poll must make an event. */
        receive_a_streak();
        check_equal(ibv_req_notify_cq(one.receiver.cq, 0), 0);
        for (uint32_t i = 0; i < 2 * RECEIVES && ibv_poll_cq(one.receiver.cq, 1, &wc) == 1; i++)
            take_message(&one, wc);
        expect_cq_event(&one.receiver);
    }
    move_qp(one.sender.qp, IBV_QPS_ERR);
    expect_end(&one, IBV_WC_WR_FLUSH_ERR);
}

static void more_lanes_than_are_hot_keep_their_order(void)
{
    static struct stream streams[VB_HOT_LANES + 2];
    const uint32_t each = 1500;

    for (size_t i = 0; i < COUNT_OF(streams); i++)
        open_stream(&streams[i], IBV_WR_SEND, each, i ? &streams[0] : NULL);
    for (size_t i = 0; i < COUNT_OF(streams); i++)
        streams[i].thread = start_thread(send_until_failure, &streams[i]);
    for (size_t left = each * COUNT_OF(streams); left; left--) {
        struct ibv_wc wc = next_completion(streams[0].receiver.cq);
        size_t i = 0;

        while (streams[i].receiver.qp->qp_num != wc.qp_num)
            check(++i < COUNT_OF(streams));
        take_message(&streams[i], wc);
    }
    for (size_t i = 0; i < COUNT_OF(streams); i++)
        expect_end(&streams[i], IBV_WC_SUCCESS);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(deregistering_the_target_ends_the_writes, routes),
        CASE_FOR_EACH(deregistering_the_source_ends_the_writes, routes),
        CASE_FOR_EACH(error_state_ends_the_writes, routes),
        CASE_FOR_EACH(destroying_the_target_ends_the_writes, routes),
        CASE_FOR_EACH(deregistering_places_the_messages_that_came, routes),
        CASE_FOR_EACH(error_state_completes_each_receive_once, routes),
        CASE_FOR_EACH(arming_wakes_a_receiver_that_was_polling, routes),
        CASE_FOR_EACH(more_lanes_than_are_hot_keep_their_order, routes),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
