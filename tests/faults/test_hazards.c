/* What --check brings out that only some adapters, or only some runs, would show. */
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/select.h>
#include <unistd.h>

#include "support/support.h"

#define expect_reports(count, ...) check_equal(count_explanations("check:", __VA_ARGS__), count)
#define expect_no_report() check_equal(count_explanations("check:"), 0)

/* Longer than the checker takes to have its first look at a sleeper. */
#define NAP_MS 150
#define RNR_82_MS 26

static void skip_rules(const char *rules)
{
    check_equal(setenv("VERBATIM_SKIP_RULES", rules, true), 0);
}

static void check_is_garbage(const struct ibv_wc *wc, enum ibv_wc_opcode truth)
{
    check(wc->opcode > UINT8_MAX && (wc->opcode & IBV_WC_RECV) != (truth & IBV_WC_RECV));
    check(wc->byte_len && wc->imm_data && wc->src_qp && wc->wc_flags);
    check(wc->slid && wc->sl && wc->dlid_path_bits);
}

static void a_failed_completion_has_garbage_where_it_is_undefined(void)
{
    connect_ends(initiator, target);

    uint64_t id = post_receive(initiator, 0, 8);

    prepare(initiator, IBV_WR_RDMA_READ, 8)->wr.rdma.rkey++;

    struct ibv_wc read = complete(initiator, IBV_WC_REM_ACCESS_ERR);
    struct ibv_wc flushed = expect_completion(initiator->cq, IBV_WC_WR_FLUSH_ERR);

    check_is_garbage(&read, IBV_WC_RDMA_READ);
    check_is_garbage(&flushed, IBV_WC_RECV);
    check(flushed.wr_id == id && flushed.qp_num == initiator->qp->qp_num && flushed.pkey_index);
}

static void an_extended_cq_has_the_garbage_too(void)
{
    target->context = open_device();

    struct ibv_cq_ex *cq = ibv_create_cq_ex(
        target->context, &(struct ibv_cq_init_attr_ex){256, .wc_flags = IBV_WC_STANDARD_FLAGS});

    target->cq = keep_cq(ibv_cq_ex_to_cq(cq));
    connect_ends(initiator, target);

    uint64_t ids[] = {post_receive(target, 0, 8), post_receive(target, 8, 8)};

    move_qp(target->qp, IBV_QPS_ERR);
    wait_until(ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0}) == 0);
    for (size_t i = 0; i < COUNT_OF(ids); i++) {
        check_equal(i ? ibv_next_poll(cq) : 0, 0);
        check(cq->wr_id == ids[i] && cq->status == IBV_WC_WR_FLUSH_ERR);
        check_equal(ibv_wc_read_qp_num(cq), target->qp->qp_num);
        check_is_garbage(&(struct ibv_wc){.opcode = ibv_wc_read_opcode(cq),
                                          .byte_len = ibv_wc_read_byte_len(cq),
                                          .imm_data = ibv_wc_read_imm_data(cq),
                                          .src_qp = ibv_wc_read_src_qp(cq),
                                          .wc_flags = ibv_wc_read_wc_flags(cq),
                                          .slid = (uint16_t)ibv_wc_read_slid(cq),
                                          .sl = ibv_wc_read_sl(cq),
                                          .dlid_path_bits = ibv_wc_read_dlid_path_bits(cq)},
                         IBV_WC_RECV);
    }
    ibv_end_poll(cq);
}

static const struct patience {
    const char *name;
    uint8_t rnr_retry;
} patiences[] = {{"for ever", 7}, {"twice", 2}};

static void a_late_receive_costs_the_whole_rnr_timer(void)
{
    initiator->attr.rnr_retry = ((const struct patience *)case_row())->rnr_retry;
    target->attr.min_rnr_timer = RNR_82_MS;
    connect_ends(initiator, target);
    perform(initiator, IBV_WR_RDMA_WRITE, 8);

    uint64_t start = now_ms();

    post_send(initiator, IBV_WR_SEND, 8);
    expect_no_completion(initiator->cq);
    expect_no_completion(initiator->cq);
    post_receive(target, 0, 8);
    expect_completion(initiator->cq, IBV_WC_SUCCESS);
    check(now_ms() - start >= 81);
}

static void rnr_retries_still_run_out(void)
{
    initiator->attr.rnr_retry = 3;
    target->attr.min_rnr_timer = 20; /* 10.24 ms */
    connect_ends(initiator, target);

    uint64_t start = now_ms();

    prepare(initiator, IBV_WR_SEND, 8);
    complete(initiator, IBV_WC_RNR_RETRY_EXC_ERR);
    check(now_ms() - start >= 30);
}

#define DATA_SIZE 256
#define FLAG_AT KIB

static const struct signal {
    const char *name;
    enum ibv_wr_opcode opcode;
    bool data_is_relaxed;
    bool flag_is_relaxed;
    bool may_overtake;
} signals[] = {
    {"a relaxed WRITE", IBV_WR_RDMA_WRITE, true, true, true},
    {"a WRITE with no region relaxed", IBV_WR_RDMA_WRITE, false, false},
    {"a WRITE to an ordinary region", IBV_WR_RDMA_WRITE, true, false},
    {"an atomic", IBV_WR_ATOMIC_FETCH_AND_ADD, true, true},
    {"a WRITE with immediate", IBV_WR_RDMA_WRITE_WITH_IMM, true, true},
};

static uint32_t relaxed_key(void)
{
    return register_memory(target->pd, target->buffer, target->size,
                           FULL_ACCESS | IBV_ACCESS_RELAXED_ORDERING)
        ->rkey;
}

static void post_data(uint8_t round, uint32_t rkey, unsigned flags)
{
    memset(initiator->buffer, round, DATA_SIZE);
    prepare(initiator, IBV_WR_RDMA_WRITE, DATA_SIZE)->send_flags = flags;
    redirect(initiator, (uintptr_t)target->buffer, rkey);
    post(initiator);
}

/* It polls, so that frames flow even when the service thread gets no core. */
static bool target_has(size_t offset, uint8_t value)
{
    check(ibv_poll_cq(target->cq, 0, NULL) == 0);
    return __atomic_load_n(&target->buffer[offset], __ATOMIC_ACQUIRE) == value;
}

static void only_a_relaxed_write_overtakes_another(void)
{
    const struct signal *row = case_row();
    bool has_overtaken = false;

    connect_ends(initiator, target);

    const uint32_t keys[] = {target->mr->rkey, relaxed_key()};

    for (uint8_t round = 1; round <= (row->may_overtake ? 250 : 30) && !has_overtaken; round++) {
        if (consumes_receive(row->opcode))
            post_receive(target, 2 * KIB, 8);
        post_data(round, keys[row->data_is_relaxed], 0);
        prepare(initiator, row->opcode, 8);
        redirect(initiator, (uintptr_t)target->buffer + FLAG_AT, keys[row->flag_is_relaxed]);
        if (is_atomic(row->opcode)) {
            initiator->wr.wr.atomic.compare_add = 1;
            initiator->sges[0].addr += FLAG_AT;
        }
        post(initiator);
        wait_until(target_has(FLAG_AT, round));
        has_overtaken = __atomic_load_n(target->buffer, __ATOMIC_ACQUIRE) != round;
        expect_completion(initiator->cq, IBV_WC_SUCCESS);
        if (consumes_receive(row->opcode))
            expect_completion(target->cq, IBV_WC_SUCCESS);
    }
    check_equal(has_overtaken, row->may_overtake);
    expect_no_report();
}

static void the_end_of_a_relaxed_write_may_land_first_but_not_its_completion(void)
{
    bool was_torn = false;

    connect_ends(initiator, target);

    uint32_t key = relaxed_key();

    for (uint8_t round = 1; round < UINT8_MAX && (round < 30 || !was_torn); round++) {
        post_data(round, key, IBV_SEND_SIGNALED);
        if (round % 2) {
            wait_until(target_has(DATA_SIZE - 1, round));
            was_torn |= __atomic_load_n(target->buffer, __ATOMIC_ACQUIRE) != round;
        }
        expect_completion(initiator->cq, IBV_WC_SUCCESS);
        check(memcmp(target->buffer, initiator->buffer, DATA_SIZE) == 0);
    }
    check(was_torn);
    expect_silence();
}

static void nothing_lands_after_a_deregistration(void)
{
    connect_ends(initiator, target);
    for (uint8_t round = 1; round < 30; round++) {
        struct ibv_mr *mr = register_memory(target->pd, target->buffer, target->size,
                                            FULL_ACCESS | IBV_ACCESS_RELAXED_ORDERING);

        post_data(round, mr->rkey, IBV_SEND_SIGNALED);
        wait_until(target_has(DATA_SIZE - 1, round));
        dispose(mr);
        check_equal(target->buffer[0], round);
        expect_completion(initiator->cq, IBV_WC_SUCCESS);
    }
}

static const struct depth {
    const char *name;
    enum ibv_wr_opcode opcode;
    uint8_t allowed;
    uint8_t resources;
    unsigned count;
    unsigned flags;
    bool is_too_deep;
} depths[] = {
    {"three READs for two resources", IBV_WR_RDMA_READ, 4, 2, 3, 0, true},
    {"two atomics for one", IBV_WR_ATOMIC_FETCH_AND_ADD, 2, 1, 2, 0, true},
    {"as many as there are resources", IBV_WR_RDMA_READ, 4, 2, 2},
    {"more than max_rd_atomic lets out", IBV_WR_RDMA_READ, 2, 2, 8},
    {"each behind a fence", IBV_WR_RDMA_READ, 4, 1, 4, IBV_SEND_FENCE},
    {"WRITEs", IBV_WR_RDMA_WRITE, 4, 1, 4},
};

static void fetches_in_flight_count_against_the_responders_resources(void)
{
    const struct depth *row = case_row();
    struct ibv_send_wr list[8];
    struct ibv_send_wr *bad;

    initiator->attr.max_rd_atomic = row->allowed;
    target->attr.max_dest_rd_atomic = row->resources;
    connect_pair();
    on (initiator) {
        prepare(initiator, row->opcode, 8)->send_flags |= row->flags;
        for (unsigned i = 0; i < row->count; i++) {
            list[i] = initiator->wr;
            list[i].next = i + 1 < row->count ? &list[i + 1] : NULL;
        }
        for (int round = 0; round < 3; round++) {
            check_equal(ibv_post_send(initiator->qp, list, &bad), 0);
            for (unsigned i = 0; i < row->count; i++)
                expect_completion(initiator->cq, IBV_WC_SUCCESS);
        }
        expect_reports(row->is_too_deep, "");
        expect_reports(row->is_too_deep, "max_dest_rd_atomic", decimal(row->resources),
                       decimal(row->count), hex(initiator->remote.qp_num), "test_hazards.c");
    }
}

static void map_anew(uint8_t *page)
{
    check(mmap(page, page_size(), PROT_READ | PROT_WRITE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS,
               -1, 0) == page);
}

static void purge(uint8_t *page)
{
    check_equal(madvise(page, page_size(), MADV_DONTNEED), 0);
}

static const struct loss {
    const char *name;
    void (*lose)(uint8_t *page);
    enum ibv_wr_opcode opcode;
    bool is_remote;
    const char *user;
} losses[] = {
    {"a source that is mapped anew", map_anew, IBV_WR_RDMA_WRITE, false, "RDMA WRITE (wr_id"},
    {"a source that is purged", purge, IBV_WR_SEND, false, "SEND (wr_id"},
    {"a READ's buffer", purge, IBV_WR_RDMA_READ, false, "RDMA READ (wr_id"},
    {"a receive's buffer", map_anew, IBV_WR_SEND, true, "a receive"},
    {"a WRITE's target", purge, IBV_WR_RDMA_WRITE, true, "a peer's RDMA WRITE"},
    {"an atomic's target", map_anew, IBV_WR_ATOMIC_FETCH_AND_ADD, true, "a peer's"},
};

static void a_region_whose_pages_the_program_has_lost_is_stale(void)
{
    const struct loss *row = case_row();
    struct end *loser = row->is_remote ? target : initiator;

    loser->size = 2 * page_size();
    loser->buffer = map_pages(loser->size, PROT_READ | PROT_WRITE);
    connect_ends(initiator, target);
    /* The page that is not used goes first. */
    for (size_t lost = 0; lost < 2; lost++) {
        row->lose(loser->buffer + (1 - lost) * page_size());
        if (consumes_receive(row->opcode))
            post_receive(target, 0, 8);
        perform(initiator, row->opcode, 8);
        expect_reports(lost, "");
    }
    expect_reports(1, "purged", row->user, hex((uintptr_t)loser->buffer), hex(loser->mr->lkey));
}

static void a_region_that_is_registered_again_is_not_stale(void)
{
    initiator->buffer = map_pages(initiator->size, PROT_READ | PROT_WRITE);
    connect_ends(initiator, target);
    purge(initiator->buffer);
    initiator->mr = register_memory(initiator->pd, initiator->buffer, initiator->size, FULL_ACCESS);
    perform(initiator, IBV_WR_RDMA_WRITE, 8);
    expect_no_report();
}

static void unmapped_memory_serves_on_when_its_rule_is_off(void)
{
    skip_rules("memory-unmapped");
    target->buffer = map_pages(target->size, PROT_READ | PROT_WRITE);
    connect_ends(initiator, target);
    target->buffer[0] = 42;
    check(mmap(target->buffer, target->size, PROT_NONE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1,
               0) == target->buffer);
    perform(initiator, IBV_WR_RDMA_READ, 8);
    check_equal(initiator->buffer[0], 42);
    expect_silence();
}

static const struct news {
    const char *name;
    enum ibv_wr_opcode opcode;
    bool is_on_the_connection;
    bool is_direct;
} news[] = {
    {"a message on another connection", IBV_WR_SEND},
    {"a WRITE on another connection", IBV_WR_RDMA_WRITE},
    {"an answer", IBV_WR_SEND, true},
    {"a WRITE in answer", IBV_WR_RDMA_WRITE, true},
    {"a direct WRITE on another connection", IBV_WR_RDMA_WRITE, false, true},
    {"a direct WRITE in answer", IBV_WR_RDMA_WRITE, true, true},
};

static void only_its_own_connection_proves_that_a_request_has_gone(void)
{
    const struct news *row = case_row();
    struct end near = default_end();
    struct end far = default_end();
    struct end *hearer = row->is_on_the_connection ? initiator : &near;
    struct end *speaker = row->is_on_the_connection ? target : &far;

    if (row->is_direct)
        skip_rules("delays");
    initiator->context = open_device();
    initiator->init.send_cq = create_cq(initiator->context, 256, NULL);
    connect_ends(initiator, target);
    connect_ends(&near, &far);
    post_receive(hearer, KIB, 8);
    initiator->buffer[0] = 1;
    post_send(initiator, IBV_WR_RDMA_WRITE, 8);
    wait_until(target_has(0, 1));
    prepare(speaker, row->opcode, 8);
    redirect(speaker, (uintptr_t)hearer->buffer + KIB, hearer->mr->rkey);
    complete(speaker, IBV_WC_SUCCESS);
    if (consumes_receive(row->opcode))
        expect_completion(hearer->cq, IBV_WC_SUCCESS);
    initiator->buffer[0]++;
    expect_completion(initiator->init.send_cq, IBV_WC_SUCCESS);
    expect_reports(!row->is_on_the_connection, "changed before");
}

static void a_receive_that_has_not_been_polled_is_no_answer(void)
{
    initiator->context = open_device();
    initiator->init.send_cq = create_cq(initiator->context, 256, NULL);
    connect_ends(initiator, target);
    post_receive(initiator, KIB, 8);
    initiator->buffer[0] = 1;
    post_send(initiator, IBV_WR_RDMA_WRITE, 8);
    wait_until(target_has(0, 1));
    perform(target, IBV_WR_SEND, 8);
    initiator->buffer[0]++;
    expect_completion(initiator->init.send_cq, IBV_WC_SUCCESS);
    expect_reports(1, "changed before");
}

static void a_program_with_both_ends_learns_from_the_receive(void)
{
    connect_ends(initiator, target);
    post_receive(target, 0, 8);
    post_send(initiator, IBV_WR_SEND, 8);
    expect_completion(target->cq, IBV_WC_SUCCESS);
    initiator->buffer[0]++;
    expect_completion(initiator->cq, IBV_WC_SUCCESS);
    expect_no_report();
}

static void sleep_in_poll(int fd, int milliseconds)
{
    poll((struct pollfd[]){{-1, POLLIN}, {fd, POLLIN}}, 2, milliseconds);
}

static void sleep_in_select(int fd, int milliseconds)
{
    fd_set set;

    FD_ZERO(&set);
    FD_SET(fd, &set);
    select(fd + 1, &set, NULL, NULL, &(struct timeval){0, 1000L * milliseconds});
}

static void sleep_in_nested_epoll(int fd, int milliseconds)
{
    struct epoll_event event = {EPOLLIN};
    int inner = epoll_create1(EPOLL_CLOEXEC);
    int outer = epoll_create1(EPOLL_CLOEXEC);

    check_equal(epoll_ctl(inner, EPOLL_CTL_ADD, fd, &event), 0);
    check_equal(epoll_ctl(outer, EPOLL_CTL_ADD, inner, &event), 0);
    epoll_wait(outer, &event, 1, milliseconds);
    close(outer);
    close(inner);
}

static const struct sleep {
    const char *name;
    void (*sleep)(int fd, int milliseconds);
} sleeps[] = {
    {"poll", sleep_in_poll},
    {"select", sleep_in_select},
    {"one epoll within another", sleep_in_nested_epoll},
};

/* Gives the id of the receive whose completion the target's CQ held when it was armed. */
static uint64_t arm_over_a_completion(bool solicited_only)
{
    if (access("/proc/self/syscall", R_OK) != 0)
        skip_case("this kernel does not show what a thread waits for");
    target->with_channel = true;
    connect_ends(initiator, target);

    uint64_t id = post_receive(target, 0, 8);

    perform(initiator, IBV_WR_SEND, 8);
    check_equal(ibv_req_notify_cq(target->cq, solicited_only), 0);
    return id;
}

static void a_sleeper_beside_a_completion_is_reported(void)
{
    const struct sleep *row = case_row();
    uint64_t id = arm_over_a_completion(false);

    wait_until((row->sleep(target->channel->fd, NAP_MS), count_explanations("check:")));
    expect_reports(1, "asleep", decimal(id), hex(target->qp->qp_num), "arm_over_a_completion");
}

static void *block_for_event(void *unused)
{
    struct ibv_cq *cq;
    void *context;

    check_equal(ibv_get_cq_event(target->channel, &cq, &context), 0);
    ibv_ack_cq_events(cq, 1);
    return NULL;
}

static void one_thread_may_arm_and_another_sleep(void)
{
    arm_over_a_completion(false);

    pthread_t sleeper = start_thread(block_for_event, NULL);

    usleep(2 * NAP_MS * 1000);
    expect_no_report();
    wait_until((usleep(NAP_MS * 1000), count_explanations("check:", "asleep")));
    post_receive(target, 0, 8);
    perform(initiator, IBV_WR_SEND, 8);
    join_thread(sleeper);
}

static void polling_after_the_arming_is_right_however_late(void)
{
    arm_over_a_completion(false);
    usleep(NAP_MS * 1000);
    expect_completion(target->cq, IBV_WC_SUCCESS);
    sleep_in_poll(target->channel->fd, NAP_MS);
    expect_no_report();
}

static void a_completion_that_would_raise_no_event_may_wait(void)
{
    arm_over_a_completion(true);
    sleep_in_poll(target->channel->fd, NAP_MS);
    expect_no_report();
}

static void with_the_rule_off_the_arming_raises_an_event(void)
{
    skip_rules("missed-wakeup");
    arm_over_a_completion(false);
    expect_cq_event(target);
}

static void a_completion_falls_between_a_poll_and_the_arming(void)
{
    bool has_fallen = false;
    struct ibv_wc wc;

    initiator->with_channel = true;
    connect_ends(initiator, target);
    for (int round = 0; round < 200 && !has_fallen; round++) {
        post_send(initiator, IBV_WR_RDMA_WRITE, 8);
        if (ibv_poll_cq(initiator->cq, 1, &wc) == 1)
            continue;
        check_equal(ibv_req_notify_cq(initiator->cq, false), 0);
        expect_completion(initiator->cq, IBV_WC_SUCCESS);
        has_fallen = !is_readable(initiator->channel->fd, 0);
        if (!has_fallen)
            expect_cq_event(initiator);
    }
    check(has_fallen);
}

static void a_busy_place_does_not_use_up_the_delays_of_another(void)
{
    connect_ends(initiator, target);
    for (int i = 0; i < 3000; i++)
        perform(initiator, IBV_WR_RDMA_WRITE, 8);
    for (int i = 0; i < 20; i++) {
        struct timespec times[2];

        clock_gettime(CLOCK_MONOTONIC, &times[0]);
        perform(initiator, IBV_WR_RDMA_WRITE, 8);
        clock_gettime(CLOCK_MONOTONIC, &times[1]);
        check(times[1].tv_sec > times[0].tv_sec || times[1].tv_nsec - times[0].tv_nsec >= 50000);
    }
}

static void writes_that_are_no_longer_delayed_are_still_checked(void)
{
    connect_pair();
    on (initiator) {
        for (int i = 0; i < 400 && !count_explanations("check:"); i++) {
            post_send(initiator, IBV_WR_RDMA_WRITE, 8);
            initiator->buffer[0] += i >= 300;
            expect_completion(initiator->cq, IBV_WC_SUCCESS);
            check_equal(count_explanations("check:", "changed before"), i >= 300);
        }
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(a_failed_completion_has_garbage_where_it_is_undefined),
        CASE(an_extended_cq_has_the_garbage_too),
        CASE_FOR_EACH(a_late_receive_costs_the_whole_rnr_timer, patiences),
        CASE(rnr_retries_still_run_out),
        CASE_FOR_EACH(only_a_relaxed_write_overtakes_another, signals),
        CASE(the_end_of_a_relaxed_write_may_land_first_but_not_its_completion),
        CASE(nothing_lands_after_a_deregistration),
        CASE_FOR_EACH(fetches_in_flight_count_against_the_responders_resources, depths),
        CASE_FOR_EACH(a_region_whose_pages_the_program_has_lost_is_stale, losses),
        CASE(a_region_that_is_registered_again_is_not_stale),
        CASE(unmapped_memory_serves_on_when_its_rule_is_off),
        CASE_FOR_EACH(only_its_own_connection_proves_that_a_request_has_gone, news),
        CASE(a_receive_that_has_not_been_polled_is_no_answer),
        CASE(a_program_with_both_ends_learns_from_the_receive),
        CASE_FOR_EACH(a_sleeper_beside_a_completion_is_reported, sleeps),
        CASE(one_thread_may_arm_and_another_sleep),
        CASE(polling_after_the_arming_is_right_however_late),
        CASE(a_completion_that_would_raise_no_event_may_wait),
        CASE(with_the_rule_off_the_arming_raises_an_event),
        CASE(a_completion_falls_between_a_poll_and_the_arming),
        CASE(a_busy_place_does_not_use_up_the_delays_of_another),
        CASE(writes_that_are_no_longer_delayed_are_still_checked),
    };

    setenv("VERBATIM_CHECK", "1", true);
    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
