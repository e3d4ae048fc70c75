/* UC and UD messages that find no receive while their program has completions to poll. */
#include <stdlib.h>

#include "link/progress.h"
#include "qp/qp.h"
#include "support/support.h"

#define MESSAGES 40
#define ROOM 128

static const struct kind {
    const char *name;
    enum ibv_qp_type type;
    bool has_srq;
} kinds[] = {
    {"UD", IBV_QPT_UD},
    {"UC", IBV_QPT_UC},
    {"UD with an SRQ", IBV_QPT_UD, true},
    {"UC with an SRQ", IBV_QPT_UC, true},
};

struct connection {
    struct end sender;
    struct end receiver;
};

static void open_connection(struct connection *both, const struct kind *kind)
{
    struct ibv_srq_init_attr srq = {.attr = {MESSAGES, 1}};

    setenv("VERBATIM_ROUTE", "message", 1);
    both->sender = both->receiver = default_end();
    both->sender.init.qp_type = both->receiver.init.qp_type = kind->type;
    end_open_device(&both->receiver);
    if (kind->has_srq)
        both->receiver.init.srq = keep_srq(ibv_create_srq(both->receiver.pd, &srq));
    connect_ends(&both->sender, &both->receiver);
}

static bool has_backlog(const struct end *end)
{
    vb_progress_lock();

    bool has_one = vb_qp_of(end->qp)->receiver.frames.backlog;

    vb_progress_unlock();
    return has_one;
}

/* The first gets a receive, whose completion stays in the CQ. Message n has n bytes. */
static void send_ahead(struct connection *both)
{
    post_receive(&both->receiver, 0, ROOM);
    for (size_t length = 1; length <= MESSAGES; length++)
        perform(&both->sender, IBV_WR_SEND, length);
}

static uint32_t next_length(const struct end *end)
{
    return expect_completion(end->cq, IBV_WC_SUCCESS).byte_len -
           (end->init.qp_type == IBV_QPT_UD ? GRH_SIZE : 0);
}

/* Returns false if this thread was kept from the core for as long as a message waits. */
static bool waiting_messages_arrive(const struct kind *kind)
{
    static const struct kind reliable = {"RC", IBV_QPT_RC, true};
    struct connection behind;
    struct connection other;

    open_connection(&behind, kind);
    open_connection(&other, &reliable);
    post_receive(&other.receiver, 0, ROOM);

    uint64_t start = now_ms();

    send_ahead(&behind);
    /* It follows them on the same link. */
    perform(&other.sender, IBV_WR_SEND, 8);
    for (int i = 1; i < MESSAGES; i++)
        post_receive(&behind.receiver, 0, ROOM);
    if (now_ms() - start >= 200)
        return false;
    for (uint32_t length = 1; length <= MESSAGES; length++)
        check_equal(next_length(&behind.receiver), length);
    return true;
}

static void they_wait_in_order_and_hold_up_no_other_queue_pair(void)
{
    wait_until(waiting_messages_arrive(case_row()));
}

static void they_are_lost_if_no_receive_comes(void)
{
    struct connection both;

    open_connection(&both, case_row());
    send_ahead(&both);
    expect_explanation("dropped", "no receive");
    wait_until(!has_backlog(&both.receiver));
    post_receive(&both.receiver, 0, ROOM);
    check_equal(next_length(&both.receiver), 1);
    expect_no_completion(both.receiver.cq);
    perform(&both.sender, IBV_WR_SEND, MESSAGES + 1);
    check_equal(next_length(&both.receiver), MESSAGES + 1);
}

static void they_do_not_outlast_a_reset(void)
{
    struct connection both;

    open_connection(&both, case_row());
    send_ahead(&both);
    wait_until(vb_cq_of(both.receiver.cq)->count);
    for (int i = 0; i < MESSAGES; i++)
        vb_progress_catch_up();
    check_equal(ibv_modify_qp(both.receiver.qp, &(struct ibv_qp_attr){IBV_QPS_RESET}, IBV_QP_STATE),
                0);
    check(!has_backlog(&both.receiver));
    end_raise(&both.receiver, IBV_QPS_RTS);
    post_receive(&both.receiver, 0, ROOM);
    expect_no_completion(both.receiver.cq);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(they_wait_in_order_and_hold_up_no_other_queue_pair, kinds),
        CASE_FOR_EACH(they_are_lost_if_no_receive_comes, kinds),
        CASE_FOR_EACH(they_do_not_outlast_a_reset, kinds),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
