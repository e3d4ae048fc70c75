/*
 * A sender that is stopped or killed at any instruction holds up no other sender to the same SRQ,
 * and costs it no receive.
 */
#include <string.h>

#include "support/support.h"

#define DEPTH 16
#define ROOM (16 * 1024)

static struct end base;

static size_t length_of(uint64_t number)
{
    return number % 2 ? sizeof(number) : ROOM;
}

/* It numbers its messages, at both of their ends. */
static void send_until_told(struct peer parent)
{
    struct end end = default_end();

    end_connect(&end, parent);
    for (uint64_t number = 0; number % DEPTH || !has_spoken(parent); number++) {
        memcpy(end.buffer, &number, sizeof(number));
        memcpy(end.buffer + length_of(number) - sizeof(number), &number, sizeof(number));
        perform(&end, IBV_WR_SEND, length_of(number));
    }
    hear_number(parent);
    tell_number(parent, 0);
}

static void post_place(uint64_t place)
{
    base.last_id = place - 1;
    check_equal(post_receive(&base, place * ROOM, ROOM), place);
}

struct connection {
    struct peer peer;
    struct end end;
    uint64_t received;
};

static void accept_sender(struct connection *connection)
{
    *connection = (struct connection){spawn(send_until_told), end_beside(&base)};
    connection->end.init.srq = base.init.srq;
    connection->end.size = page_size();
    end_connect(&connection->end, connection->peer);
}

static void check_message(struct connection *from, const struct ibv_wc *wc)
{
    const uint8_t *bytes = base.buffer + wc->wr_id * ROOM;

    check_equal(wc->status, IBV_WC_SUCCESS);
    check_equal(wc->byte_len, length_of(from->received));
    check_equal(memcmp(bytes, &from->received, sizeof(uint64_t)), 0);
    check_equal(memcmp(bytes + wc->byte_len - sizeof(uint64_t), &from->received, sizeof(uint64_t)),
                0);
    from->received++;
}

static struct connection steady;
static struct connection doomed;
static uint32_t seen; /* a bit for each place that has been completed */

/* Returns false if there was no completion. */
static bool take_completion(void)
{
    struct ibv_wc wc;

    if (ibv_poll_cq(base.cq, 1, &wc) == 0)
        return false;
    seen |= 1U << wc.wr_id;
    if (wc.qp_num == steady.end.qp->qp_num)
        check_message(&steady, &wc);
    else if (wc.status != IBV_WC_WR_FLUSH_ERR)
        check_message(&doomed, &wc);
    post_place(wc.wr_id);
    return true;
}

static void receive_from(const struct connection *connection, uint64_t count)
{
    uint64_t goal = connection->received + count;

    while (connection->received < goal)
        wait_until(take_completion());
}

static void outlive_a_sender(uint64_t *random)
{
    size_t mark = kept_so_far();

    accept_sender(&doomed);
    receive_from(&doomed, 1 + random_below(random, 3 * DEPTH));
    stop_child(doomed.peer);
    receive_from(&steady, 5 * DEPTH);
    kill_child(doomed.peer);
    move_qp(doomed.end.qp, IBV_QPS_ERR);
    expect_async_event(base.context, IBV_EVENT_QP_LAST_WQE_REACHED);
    /* Every receive comes round again, so none has been lost with the sender. */
    seen = 0;
    wait_until((take_completion(), seen == ((1U << DEPTH) - 1) << 1));
    dispose_since(mark);
}

static void senders_that_stop_and_die_cost_the_srq_nothing(void)
{
    uint64_t random = number_from_environment("TEST_SEED", 1);
    uint64_t rounds = number_from_environment("TEST_ROUNDS", is_between_hosts() ? 2 : 40);

    require_verbatim("an adapter may keep the receive of a message that was broken off");
    base = default_end();
    base.size = (size_t)(DEPTH + 1) * ROOM;
    end_open_device(&base);
    base.init.srq =
        keep_srq(ibv_create_srq(base.pd, &(struct ibv_srq_init_attr){.attr = {DEPTH, 1}}));
    end_open(&base);
    for (unsigned place = 1; place <= DEPTH; place++)
        post_place(place);
    accept_sender(&steady);
    for (uint64_t round = 0; round < rounds; round++) {
        case_set_deadline(60);
        note("round %ju", (uintmax_t)round);
        outlive_a_sender(&random);
    }
    tell_number(steady.peer, 0);
    wait_until((take_completion(), has_spoken(steady.peer)));
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(senders_that_stop_and_die_cost_the_srq_nothing),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
