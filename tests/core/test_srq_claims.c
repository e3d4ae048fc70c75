/* Senders that take an SRQ's receives themselves, and those that stop half-way. */
#include <errno.h>
#include <stdlib.h>

#include "link/progress.h"
#include "qp/qp.h"
#include "support/support.h"
#include "wire/direct/srq.h"

#define DEPTH 8
#define ROOM 8192
#define LAPS 5

static struct connection {
    struct end sender;
    struct end receiver;
} one, other;

static struct ibv_srq *srq;

static void open_connections(enum ibv_qp_type type)
{
    struct ibv_srq_init_attr attr = {.attr = {DEPTH, 2}};

    setenv("VERBATIM_ROUTE", "auto", 1);
    one.sender = one.receiver = other.sender = default_end();
    one.receiver.cq_size = 1000;
    one.receiver.size = (size_t)2 * DEPTH * ROOM;
    end_open_device(&one.receiver);
    srq = keep_srq(ibv_create_srq(one.receiver.pd, &attr));
    other.receiver = end_beside(&one.receiver);
    for (struct connection *each = &one; each; each = each == &one ? &other : NULL) {
        each->sender.init.qp_type = each->receiver.init.qp_type = type;
        each->receiver.init.srq = srq;
        connect_ends(&each->sender, &each->receiver);
    }
}

/* Whichever queue pair a message comes to, its bytes go to the buffer of `one`. */
static uint64_t post_at(size_t place)
{
    return post_receive(&one.receiver, place * ROOM, ROOM);
}

static uint32_t routes_of(const struct connection *connection)
{
    return vb_qp_of(connection->sender.qp)->qpc.stats->routes;
}

static struct ibv_wc expect_message(const struct connection *connection, uint64_t id,
                                    uint32_t length)
{
    struct ibv_wc wc = expect_completion(one.receiver.cq, IBV_WC_SUCCESS);

    check_equal(wc.wr_id, id);
    check_equal(wc.qp_num, connection->receiver.qp->qp_num);
    check_equal(wc.byte_len, length);
    return wc;
}

static void exchange(struct connection *connection)
{
    uint64_t id = post_at(0);

    perform(&connection->sender, IBV_WR_SEND, 8);
    expect_message(connection, id, 8);
}

static const struct message {
    const char *name;
    enum ibv_qp_type type;
    enum ibv_wr_opcode opcode;
    uint32_t length;
} messages[] = {
    {"an empty SEND", IBV_QPT_RC, IBV_WR_SEND, 0},
    {"a SEND in its entry", IBV_QPT_RC, IBV_WR_SEND, VB_LANE_PAYLOAD},
    {"a SEND just beyond that", IBV_QPT_RC, IBV_WR_SEND, VB_LANE_PAYLOAD + 1},
    {"a long SEND", IBV_QPT_RC, IBV_WR_SEND, ROOM},
    {"a SEND with an immediate", IBV_QPT_RC, IBV_WR_SEND_WITH_IMM, 5},
    {"a WRITE with an immediate", IBV_QPT_RC, IBV_WR_RDMA_WRITE_WITH_IMM, 2 * ROOM},
    {"a UC SEND", IBV_QPT_UC, IBV_WR_SEND, 8},
};

static void messages_go_direct_lap_after_lap(void)
{
    const struct message *message = case_row();

    open_connections(message->type);
    /* UC learns from its first frame that its peer is in step. */
    exchange(&one);
    exchange(&other);
    vb_qp_of(one.sender.qp)->qpc.stats->routes = vb_qp_of(other.sender.qp)->qpc.stats->routes = 0;
    for (unsigned i = 0; i < LAPS * 2 * DEPTH; i++) {
        struct connection *connection = i % 3 ? &one : &other;
        bool is_write = message->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
        uint64_t id = post_at(i % DEPTH);

        fill_pattern(connection->sender.buffer, message->length, i);
        perform(&connection->sender, message->opcode, message->length);
        check_equal(expect_message(connection, id, message->length).wc_flags,
                    message->opcode == IBV_WR_SEND ? 0 : IBV_WC_WITH_IMM);
        check_pattern(is_write ? connection->receiver.buffer
                               : one.receiver.buffer + (size_t)i % DEPTH * ROOM,
                      message->length, i);
    }
    check_equal((routes_of(&one) | routes_of(&other)) & VB_USED_MESSAGE, 0);
}

/* Leaves the sender of `one` as it would be if it had stopped just after its claim. */
static uint64_t claim_and_stop(void)
{
    struct vb_direct *direct = &vb_qp_of(one.sender.qp)->sender.direct;
    uint64_t position;

    exchange(&one);

    uint64_t id = post_at(DEPTH);

    check(vb_direct_find_shared(direct, direct->cursor->taken, &position));
    check(vb_direct_claim(direct, direct->cursor->taken, position));
    return id;
}

static void keep_the_srq_full_through_the_other(void)
{
    uint64_t next = post_at(0);

    for (unsigned i = 1; i < DEPTH; i++)
        post_at(0);
    for (unsigned i = 0; i < LAPS * 2 * DEPTH; i++) {
        perform(&other.sender, IBV_WR_SEND, 8);
        expect_message(&other, next++, 8);
        post_at(0);
    }
    for (unsigned i = 0; i < DEPTH; i++) {
        perform(&other.sender, IBV_WR_SEND, 8);
        expect_message(&other, next++, 8);
    }
    check_equal(routes_of(&other) & VB_USED_MESSAGE, 0);
}

static void claim_holds_up_nobody_and_serves_its_own_next_message(void)
{
    open_connections(IBV_QPT_RC);

    uint64_t id = claim_and_stop();

    keep_the_srq_full_through_the_other();
    post_at(0);
    fill_pattern(one.sender.buffer, 100, 1);
    perform(&one.sender, IBV_WR_SEND, 100);
    expect_message(&one, id, 100);
    check_pattern(one.receiver.buffer + (size_t)DEPTH * ROOM, 100, 1);
    perform(&one.sender, IBV_WR_SEND, 8);
    expect_message(&one, one.receiver.last_id, 8);
    keep_the_srq_full_through_the_other();
}

static void claim_is_flushed_with_its_queue_pair(void)
{
    open_connections(IBV_QPT_RC);

    uint64_t id = claim_and_stop();

    keep_the_srq_full_through_the_other();
    move_qp(one.receiver.qp, IBV_QPS_ERR);
    expect_async_event(one.receiver.context, IBV_EVENT_QP_LAST_WQE_REACHED);
    expect_id(one.receiver.cq, IBV_WC_WR_FLUSH_ERR, id);
    expect_no_completion(one.receiver.cq);
    keep_the_srq_full_through_the_other();
}

static void claim_is_flushed_after_a_message_that_was_broken_off(void)
{
    open_connections(IBV_QPT_RC);

    uint64_t claimed = claim_and_stop();
    uint64_t begun = post_at(0);
    struct vb_executor *executor = &vb_qp_of(one.receiver.qp)->receiver.responder.executor;

    /* As the first frame of a long message leaves it, had that come before the claim. */
    vb_progress_lock();
    executor->receive = (struct vb_claimed_receive){.srq = executor->srq, .cq = executor->cq};
    check(vb_srq_peek(executor->srq, &executor->receive.wqe));
    vb_executor_take_receive(executor);
    vb_progress_unlock();
    move_qp(one.receiver.qp, IBV_QPS_ERR);
    expect_async_event(one.receiver.context, IBV_EVENT_QP_LAST_WQE_REACHED);
    expect_id(one.receiver.cq, IBV_WC_WR_FLUSH_ERR, begun);
    expect_id(one.receiver.cq, IBV_WC_WR_FLUSH_ERR, claimed);
}

static void claims_do_not_outlast_a_reset(void)
{
    open_connections(IBV_QPT_RC);
    for (unsigned i = 0; i < LAPS * DEPTH; i++) {
        claim_and_stop();
        move_qp(one.receiver.qp, IBV_QPS_RESET);
        move_qp(one.sender.qp, IBV_QPS_RESET);
        end_raise(&one.receiver, IBV_QPS_RTS);
        end_raise(&one.sender, IBV_QPS_RTS);
    }
    keep_the_srq_full_through_the_other();
}

static void capacity_is_exact(void)
{
    open_connections(IBV_QPT_RC);
    for (unsigned i = 0; i < DEPTH; i++)
        post_at(0);
    for (unsigned i = 0; i < DEPTH; i++) {
        check_equal(try_post_receive(&one.receiver, NULL, 0), ENOMEM);
        perform(&one.sender, IBV_WR_SEND, 8);
        post_at(0);
    }
}

static void receives_can_be_posted_again_before_their_completions_are_polled(void)
{
    open_connections(IBV_QPT_RC);

    uint64_t first = one.receiver.last_id + 1;

    for (unsigned i = 0; i < LAPS * 2 * DEPTH; i++) {
        post_at(0);
        perform(&one.sender, IBV_WR_SEND, i);
    }
    for (unsigned i = 0; i < LAPS * 2 * DEPTH; i++)
        expect_message(&one, first + i, i);
}

static void limit_is_reported_to_a_program_that_does_not_poll(void)
{
    open_connections(IBV_QPT_RC);
    for (unsigned i = 0; i < DEPTH; i++)
        post_at(0);
    check_equal(ibv_modify_srq(srq, &(struct ibv_srq_attr){.srq_limit = 3}, IBV_SRQ_LIMIT), 0);
    for (unsigned i = 0; i < DEPTH - 3; i++)
        perform(&one.sender, IBV_WR_SEND, 8);
    expect_no_async_event(one.receiver.context);
    check_equal(routes_of(&one) & VB_USED_MESSAGE, 0);
    perform(&one.sender, IBV_WR_SEND, 8);
    expect_async_event(one.receiver.context, IBV_EVENT_SRQ_LIMIT_REACHED);
}

static void resizing_keeps_what_is_claimed_and_what_is_posted(void)
{
    open_connections(IBV_QPT_RC);

    uint64_t claimed = claim_and_stop();
    uint64_t first = post_at(0);

    for (unsigned i = 1; i < 4; i++)
        post_at(i);
    fill_pattern(other.sender.buffer, 8, 1);
    perform(&other.sender, IBV_WR_SEND, 8);
    check_equal(ibv_modify_srq(srq, &(struct ibv_srq_attr){2}, IBV_SRQ_MAX_WR), EINVAL);
    check_equal(ibv_modify_srq(srq, &(struct ibv_srq_attr){3}, IBV_SRQ_MAX_WR), 0);
    check_equal(ibv_modify_srq(srq, &(struct ibv_srq_attr){100}, IBV_SRQ_MAX_WR), 0);
    expect_message(&other, first, 8);
    check_pattern(one.receiver.buffer, 8, 1);
    perform(&one.sender, IBV_WR_SEND, 1);
    expect_message(&one, claimed, 1);
    for (unsigned i = 1; i < 4; i++) {
        perform(&other.sender, IBV_WR_SEND, 8);
        expect_message(&other, first + i, 8);
    }
}

static void deregistering_places_the_messages_that_came(void)
{
    open_connections(IBV_QPT_RC);

    uint64_t id = post_at(0);

    fill_pattern(one.sender.buffer, 8, 1);
    perform(&one.sender, IBV_WR_SEND, 8);
    dispose(one.receiver.mr);
    check_pattern(one.receiver.buffer, 8, 1);
    expect_message(&one, id, 8);
}

static void entry_that_names_a_free_slot_is_rejected(void)
{
    open_connections(IBV_QPT_RC);
    post_at(0);
    perform(&one.sender, IBV_WR_SEND, 8);
    vb_qp_of(one.receiver.qp)->lane.entries[0].slot = UINT32_MAX;
    expect_completion(one.receiver.cq, IBV_WC_GENERAL_ERR);
    expect_explanation("malformed completion");
    check_zeros(one.receiver.buffer, ROOM);
}

static void two_srqs_overrun_a_cq_that_has_room_for_each(void)
{
    struct connection *both[] = {&one, &other};

    setenv("VERBATIM_ROUTE", "auto", 1);
    one.sender = one.receiver = other.sender = default_end();
    one.receiver.cq_size = 2 * DEPTH - 1;
    end_open_device(&one.receiver);
    other.receiver = end_beside(&one.receiver);
    for (size_t i = 0; i < COUNT_OF(both); i++) {
        struct end *receiver = &both[i]->receiver;

        receiver->init.srq =
            keep_srq(ibv_create_srq(receiver->pd, &(struct ibv_srq_init_attr){.attr = {DEPTH, 1}}));
        receiver->init.cap.max_send_wr = 1;
        connect_ends(&both[i]->sender, receiver);
        /* A lane that has been busy is read where it is, and not through the CQ's ring. */
        post_receive(receiver, 0, 8);
        perform(&both[i]->sender, IBV_WR_SEND, 8);
        expect_completion(receiver->cq, IBV_WC_SUCCESS);
    }
    for (unsigned i = 0; i < 2 * DEPTH; i++) {
        post_receive(&both[i % 2]->receiver, 0, 8);
        perform(&both[i % 2]->sender, IBV_WR_SEND, 8);
    }
    ibv_poll_cq(one.receiver.cq, 1, &(struct ibv_wc){0});
    expect_async_event(one.receiver.context, IBV_EVENT_CQ_ERR);
}

static void *open_end(void *end)
{
    end_open(end);
    return NULL;
}

static void *count_unready_lanes(void *count)
{
    vb_progress_lock();
    vb_list_each (node, &vb_srq_of(srq)->offer.lanes)
        *(unsigned *)count += !vb_container_of(node, struct vb_lane, in_srq)->marks;
    vb_progress_unlock();
    return NULL;
}

/* A post that finds the SRQ clogged reads every lane of the list, without the lock of its CQ. */
static void lane_is_listed_only_once_it_is_laid_out(void)
{
    open_connections(IBV_QPT_RC);

    struct end late = end_beside(&one.receiver);
    struct vb_lock *lock = &vb_cq_of(one.receiver.cq)->lock;
    unsigned unready = 0;

    late.init.srq = srq;
    vb_lock(lock);

    pthread_t thread = start_thread(open_end, &late);

    vb_sleep(50 * VB_MILLISECOND);
    join_thread(start_thread(count_unready_lanes, &unready));
    vb_unlock(lock);
    join_thread(thread);
    check_equal(unready, 0);
}

#define RACING_MESSAGES 3000

static void *send_numbers(void *connection)
{
    struct end *sender = &((struct connection *)connection)->sender;

    for (uint64_t number = 0; number < RACING_MESSAGES; number++) {
        memcpy(sender->buffer, &number, sizeof(number));
        perform(sender, IBV_WR_SEND, number % 2 ? sizeof(number) : 100);
    }
    return NULL;
}

static void post_own_id(uint64_t place)
{
    one.receiver.last_id = place - 1;
    check_equal(post_at(place), place);
}

static void racing_senders_never_share_a_receive(void)
{
    uint64_t expected[2] = {0};

    open_connections(IBV_QPT_RC);
    for (unsigned place = 1; place <= DEPTH; place++)
        post_own_id(place);

    pthread_t threads[] = {start_thread(send_numbers, &one), start_thread(send_numbers, &other)};

    for (unsigned i = 0; i < 2 * RACING_MESSAGES; i++) {
        struct ibv_wc wc = expect_completion(one.receiver.cq, IBV_WC_SUCCESS);
        uint64_t *number = (uint64_t *)(one.receiver.buffer + wc.wr_id * ROOM);

        check_equal(*number, expected[wc.qp_num == one.receiver.qp->qp_num]++);
        *number = UINT64_MAX;
        post_own_id(wc.wr_id);
    }
    join_thread(threads[0]);
    join_thread(threads[1]);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(messages_go_direct_lap_after_lap, messages),
        CASE(claim_holds_up_nobody_and_serves_its_own_next_message),
        CASE(claim_is_flushed_with_its_queue_pair),
        CASE(claim_is_flushed_after_a_message_that_was_broken_off),
        CASE(claims_do_not_outlast_a_reset),
        CASE(capacity_is_exact),
        CASE(receives_can_be_posted_again_before_their_completions_are_polled),
        CASE(limit_is_reported_to_a_program_that_does_not_poll),
        CASE(resizing_keeps_what_is_claimed_and_what_is_posted),
        CASE(deregistering_places_the_messages_that_came),
        CASE(entry_that_names_a_free_slot_is_rejected),
        CASE(two_srqs_overrun_a_cq_that_has_room_for_each),
        CASE(lane_is_listed_only_once_it_is_laid_out),
        CASE(racing_senders_never_share_a_receive),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
