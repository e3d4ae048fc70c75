/* Shared receive queues, with senders in several processes. */
#include <endian.h>

#include "support/support.h"

#define DEPTH 8
#define SLOT (64 * KIB)
#define SENDERS 3
#define MESSAGES 500

static void give_srq(struct end *end)
{
    struct ibv_srq_init_attr init = {.srq_context = end, .attr = {.max_wr = DEPTH, .max_sge = 1}};

    end_open_device(end);
    end->init.srq = keep_srq(ibv_create_srq(end->pd, &init));
    check(init.attr.max_wr >= DEPTH && init.attr.max_sge >= 1);
    check(end->init.srq->srq_context == end && end->init.srq->pd == end->pd);
}

static void connect_with_srq(void)
{
    start_pair();
    on (target)
        give_srq(target);
    connect_pair();
}

static struct ibv_srq_attr query_srq(struct ibv_srq *srq)
{
    struct ibv_srq_attr attr;

    check_equal(ibv_query_srq(srq, &attr), 0);
    return attr;
}

static int try_limit(struct ibv_srq *srq, uint32_t limit)
{
    return ibv_modify_srq(srq, &(struct ibv_srq_attr){.srq_limit = limit}, IBV_SRQ_LIMIT);
}

static void messages_take_shared_receives(void)
{
    connect_with_srq();
    /* Several times round the queue. */
    for (size_t length = 0; length < 60000; length = length * 3 / 2 + 1) {
        check_transfer(IBV_WR_SEND, length);
        check_transfer(IBV_WR_RDMA_WRITE_WITH_IMM, length);
    }
}

static void datagrams_take_shared_receives(void)
{
    initiator->init.qp_type = target->init.qp_type = IBV_QPT_UD;
    connect_with_srq();
    on (target)
        post_receive(target, 0, KIB);
    on (initiator) {
        fill_pattern(initiator->buffer, 100, 1);
        perform(initiator, IBV_WR_SEND, 100);
    }
    on (target) {
        check_equal(expect_completion(target->cq, IBV_WC_SUCCESS).byte_len, GRH_SIZE + 100);
        check_pattern(target->buffer + GRH_SIZE, 100, 1);
    }
}

static void limits_hold(void)
{
    connect_with_srq();
    on (target) {
        struct ibv_device_attr device = query_device(target->context);
        struct ibv_srq_init_attr deep = {.attr = {(uint32_t)device.max_srq_wr + 1, 1}};
        struct ibv_srq_init_attr wide = {.attr = {1, (uint32_t)device.max_srq_sge + 1}};
        struct ibv_srq_attr attr = query_srq(target->init.srq);
        struct ibv_recv_wr *bad;

        check_refused(ibv_create_srq(target->pd, &deep), EINVAL);
        check_refused(ibv_create_srq(target->pd, &wide), EINVAL);
        check_equal(try_limit(target->init.srq, attr.max_wr + 1), EINVAL);
        check_equal(try_post_receive(target, target->sges, (int)attr.max_sge + 1), EINVAL);
        check(ibv_post_recv(target->qp, &(struct ibv_recv_wr){0}, &bad) > 0);
        for (uint32_t i = 0; i < attr.max_wr; i++)
            post_receive(target, 0, 8);
        check_equal(try_post_receive(target, NULL, 0), ENOMEM);
    }
}

static void srq_in_use_is_busy_and_still_works(void)
{
    connect_with_srq();
    on (target) {
        check_equal(ibv_destroy_srq(target->init.srq), EBUSY);
        expect_explanation("SRQ|shared receive queue", hex(target->qp->qp_num));
    }
    check_transfer(IBV_WR_SEND, 100);
    on (target) {
        dispose(target->qp);
        dispose(target->mr);
        check_equal(ibv_dealloc_pd(target->pd), EBUSY);
    }
}

static void send_some(int count)
{
    on (initiator) {
        for (int i = 0; i < count; i++)
            perform(initiator, IBV_WR_SEND, 8);
    }
}

static void limit_event_comes_once_when_fewer_remain(void)
{
    connect_with_srq();
    on (target) {
        for (int i = 0; i < 6; i++)
            post_receive(target, 0, 8);
        check_equal(try_limit(target->init.srq, 4), 0);
        check_equal(query_srq(target->init.srq).srq_limit, 4);
    }
    send_some(2);
    on (target)
        expect_no_async_event(target->context);
    send_some(1);
    on (target) {
        check(expect_async_event(target->context, IBV_EVENT_SRQ_LIMIT_REACHED).element.srq ==
              target->init.srq);
        check_equal(query_srq(target->init.srq).srq_limit, 0);
    }
    send_some(1);
    on (target) {
        expect_no_async_event(target->context);
        check_equal(try_limit(target->init.srq, 2), 0);
    }
    send_some(1);
    on (target)
        expect_async_event(target->context, IBV_EVENT_SRQ_LIMIT_REACHED);
}

static void send_waits_for_a_shared_receive(void)
{
    connect_with_srq();
    on (initiator) {
        post_send(initiator, IBV_WR_SEND, 8);
        expect_no_completion(initiator->cq);
    }
    on (target)
        post_receive(target, 0, 8);
    on (initiator)
        expect_completion(initiator->cq, IBV_WC_SUCCESS);
}

static void failed_qp_leaves_the_receives_to_others(void)
{
    connect_with_srq();
    on (target) {
        post_receive(target, 0, 8);
        move_qp(target->qp, IBV_QPS_ERR);
        check(expect_async_event(target->context, IBV_EVENT_QP_LAST_WQE_REACHED).element.qp ==
              target->qp);
        expect_no_completion(target->cq);
        expect_no_async_event(target->context);
    }
    reconnect_pair();
    send_some(1);
    on (target)
        expect_id(target->cq, IBV_WC_SUCCESS, target->last_id);
}

static void receive_too_small_costs_one_receive(void)
{
    connect_with_srq();
    on (target) {
        post_receive(target, 0, 4);
        post_receive(target, 0, 8);
    }
    on (initiator) {
        prepare(initiator, IBV_WR_SEND, 8);
        complete(initiator, IBV_WC_REM_INV_REQ_ERR);
    }
    on (target) {
        expect_id(target->cq, IBV_WC_LOC_LEN_ERR, target->last_id - 1);
        expect_async_event(target->context, IBV_EVENT_QP_LAST_WQE_REACHED);
        expect_no_completion(target->cq);
    }
}

/* Receives are checked against the SRQ's domain, and remote access against the QP's. */
static void srq_may_be_in_another_pd(void)
{
    start_pair();
    on (target) {
        give_srq(target);
        target->buffer = allocate_pages(target->size);
        target->mr = register_memory(target->pd, target->buffer, target->size, FULL_ACCESS);
        target->pd = create_pd(target->context);
    }
    connect_pair();
    check_transfer(IBV_WR_SEND, 8);
    check_transfer(IBV_WR_SEND, 5000);
}

static size_t length_of(uint64_t number)
{
    return number % 2 ? 24 : SLOT - number % 1000;
}

static void send_numbered(struct end *end, uint32_t number)
{
    fill_pattern(end->buffer, length_of(number), number);
    prepare(end, IBV_WR_SEND_WITH_IMM, length_of(number))->imm_data = htobe32(number);
    complete(end, IBV_WC_SUCCESS);
}

/* Sends as many messages as it is told to. */
static void be_sender(struct peer receiver)
{
    struct end end = default_end();

    end_connect(&end, receiver);
    for (uint64_t count = hear_number(receiver), number = 0; number < count; number++)
        send_numbered(&end, (uint32_t)number);
}

/* A receive's id is the number of its slot. */
static void post_slot(struct end *hub, uint64_t slot)
{
    hub->last_id = slot - 1;
    post_receive(hub, slot * SLOT, SLOT);
}

static void open_hub(struct end *hub)
{
    *hub = default_end();
    hub->size = DEPTH * SLOT;
    give_srq(hub);
    end_open(hub);
    for (uint64_t slot = 0; slot < DEPTH; slot++)
        post_slot(hub, slot);
}

static struct ibv_qp *admit(const struct end *hub, struct peer sender, uint64_t count)
{
    struct end end = *hub;

    end.qp = NULL;
    end_connect(&end, sender);
    tell_number(sender, count);
    return end.qp;
}

static uint32_t check_numbered(const struct end *hub, const struct ibv_wc *wc)
{
    uint32_t number = be32toh(wc->imm_data);

    check_equal(wc->status, IBV_WC_SUCCESS);
    check(wc->wr_id < DEPTH);
    check_equal(wc->byte_len, length_of(number));
    check_pattern(hub->buffer + wc->wr_id * SLOT, wc->byte_len, number);
    return number;
}

static void processes_compete_for_receives(void)
{
    struct peer senders[SENDERS];
    uint32_t qp_nums[SENDERS];
    uint32_t next[SENDERS] = {0};
    struct end hub;

    for (size_t i = 0; i < SENDERS; i++)
        senders[i] = spawn(be_sender);
    open_hub(&hub);
    for (size_t i = 0; i < SENDERS; i++)
        qp_nums[i] = admit(&hub, senders[i], MESSAGES)->qp_num;
    for (int count = 0; count < SENDERS * MESSAGES; count++) {
        struct ibv_wc wc = next_completion(hub.cq);
        size_t i = 0;

        while (qp_nums[i] != wc.qp_num)
            check(++i < SENDERS);
        check_equal(check_numbered(&hub, &wc), next[i]++);
        post_slot(&hub, wc.wr_id);
    }
}

/* Returns whether there was a completion. A receive that was cut off comes back flushed. */
static bool recycle(struct end *hub)
{
    struct ibv_wc wc;

    if (ibv_poll_cq(hub->cq, 1, &wc) == 0)
        return false;
    if (wc.status != IBV_WC_WR_FLUSH_ERR)
        check_numbered(hub, &wc);
    post_slot(hub, wc.wr_id);
    return true;
}

static void outlive_sender(struct end *hub, uint64_t *random)
{
    struct peer victim = spawn(be_sender);
    struct ibv_qp *qp = admit(hub, victim, UINT32_MAX);

    for (uint64_t left = 1 + random_below(random, 20); left > 0; left--)
        wait_until(recycle(hub));
    pause_at_random(random, 100);
    kill_child(victim);
    move_qp(qp, IBV_QPS_ERR);
    expect_async_event(hub->context, IBV_EVENT_QP_LAST_WQE_REACHED);
    while (recycle(hub))
        continue;
    dispose(qp);
}

static void killed_senders_take_no_receive_with_them(void)
{
    uint64_t random = number_from_environment("TEST_SEED", 1);
    uint64_t rounds = number_from_environment("TEST_ROUNDS", is_sanitized() ? 20 : 150);
    bool used[DEPTH] = {false};
    struct end hub;

    open_hub(&hub);
    for (uint64_t round = 0; round < rounds; round++) {
        case_set_deadline(60);
        outlive_sender(&hub, &random);
    }
    admit(&hub, spawn(be_sender), DEPTH);
    for (uint32_t number = 0; number < DEPTH; number++) {
        struct ibv_wc wc = next_completion(hub.cq);

        check_equal(check_numbered(&hub, &wc), number);
        check(!used[wc.wr_id]);
        used[wc.wr_id] = true;
    }
}

static int try_resize(struct ibv_srq *srq, uint32_t depth)
{
    struct ibv_srq_attr attr = {.max_wr = depth};
    int error = ibv_modify_srq(srq, &attr, IBV_SRQ_MAX_WR);

    check(error || (attr.max_wr >= depth && query_srq(srq).max_wr == attr.max_wr));
    return error;
}

static void require_resizing(void)
{
    require_feature(query_device(open_device()).device_cap_flags & IBV_DEVICE_SRQ_RESIZE,
                    "resizing SRQs");
}

static void resizing_keeps_the_receives_in_order(void)
{
    static const uint32_t depths[] = {100, DEPTH, 6, 1000, 6};
    uint64_t ids[6 * COUNT_OF(depths)] = {0};
    uint64_t posted = 0;
    uint64_t taken = 0;

    require_resizing();
    connect_with_srq();
    for (size_t round = 0; round < COUNT_OF(depths); round++) {
        on (target) {
            for (; posted < taken + 6; posted++)
                ids[posted] = post_receive(target, posted * 8, 8);
            check_equal(try_resize(target->init.srq, depths[round]), 0);
        }
        on (initiator) {
            fill_pattern(initiator->buffer, 8, round);
            for (int i = 0; i < 5; i++)
                perform(initiator, IBV_WR_SEND, 8);
        }
        on (target) {
            for (int i = 0; i < 5; i++, taken++) {
                expect_id(target->cq, IBV_WC_SUCCESS, ids[taken]);
                check_pattern(target->buffer + taken * 8, 8, round);
            }
        }
    }
}

static void a_resized_srq_holds_its_new_depth(void)
{
    struct end end = default_end();

    require_resizing();
    give_srq(&end);
    end_open(&end);
    check_equal(try_resize(end.init.srq, 4 * DEPTH), 0);
    for (uint32_t left = query_srq(end.init.srq).max_wr; left; left--)
        post_receive(&end, 0, 8);
    check_equal(try_post_receive(&end, NULL, 0), ENOMEM);
}

static void a_bad_resizing_changes_nothing(void)
{
    struct end end = default_end();
    struct ibv_srq_attr both = {.max_wr = 4 * DEPTH, .srq_limit = 1000};

    require_resizing();
    give_srq(&end);
    end_open(&end);

    struct ibv_srq *srq = end.init.srq;
    uint32_t depth = query_srq(srq).max_wr;

    check_equal(try_resize(srq, 0), EINVAL);
    check_equal(try_resize(srq, (uint32_t)query_device(end.context).max_srq_wr + 1), EINVAL);
    check_equal(ibv_modify_srq(srq, &both, IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT), EINVAL);
    require_verbatim("others round the depth up before they compare it with what is posted");
    for (int i = 0; i < 5; i++)
        post_receive(&end, 0, 8);
    check_equal(try_resize(srq, 4), EINVAL);
    expect_explanation("holds", decimal(5), "max_wr");
    check_equal(query_srq(srq).max_wr, depth);
}

static void resizing_under_traffic_loses_no_receive(void)
{
    require_resizing();
    connect_with_srq();
    for (uint64_t i = 0; i < MESSAGES && is_here(initiator); i++)
        perform(initiator, IBV_WR_SEND, 8);
    for (uint64_t i = 0; i < MESSAGES && is_here(target); i++) {
        uint64_t id = post_receive(target, 0, 8);

        check_equal(try_resize(target->init.srq, 1U << i % 9), 0);
        expect_id(target->cq, IBV_WC_SUCCESS, id);
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        PAIR_CASE(messages_take_shared_receives),
        PAIR_CASE(datagrams_take_shared_receives),
        CASE(limits_hold),
        CASE(srq_in_use_is_busy_and_still_works),
        PAIR_CASE(limit_event_comes_once_when_fewer_remain),
        PAIR_CASE(send_waits_for_a_shared_receive),
        PAIR_CASE(failed_qp_leaves_the_receives_to_others),
        PAIR_CASE(receive_too_small_costs_one_receive),
        PAIR_CASE(srq_may_be_in_another_pd),
        CASE(processes_compete_for_receives),
        CASE(killed_senders_take_no_receive_with_them),
        PAIR_CASE(resizing_keeps_the_receives_in_order),
        CASE(a_resized_srq_holds_its_new_depth),
        CASE(a_bad_resizing_changes_nothing),
        CASE(resizing_under_traffic_loses_no_receive),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
