/* What --check does to order, and the edges of its rules. examples/mistakes has the rest. */
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/support.h"

#define ROUNDS 300

#define expect_reports(count, ...) check_equal(count_explanations("check:", __VA_ARGS__), count)
#define expect_no_report() check_equal(count_explanations("check:"), 0)

/* The two then share a process, and a CQ. */
static void connect_beside(void)
{
    end_open_device(initiator);
    *target = end_beside(initiator);
    connect_ends(initiator, target);
}

static void queues_keep_their_own_order_and_no_other(void)
{
    uint64_t last_ids[2][2] = {0};
    unsigned orders = 0;

    connect_beside();
    for (int round = 0; round < ROUNDS; round++) {
        struct end *const ends[] = {initiator, target};

        for (int i = 0; i < 4; i++) {
            post_receive(ends[i % 2], KIB + 8 * (size_t)i, 8);
            post_send(ends[!(i % 2)], IBV_WR_SEND, 8);
        }
        for (int i = 0; i < 8; i++) {
            struct ibv_wc wc = expect_completion(initiator->cq, IBV_WC_SUCCESS);
            int end = wc.qp_num == target->qp->qp_num;
            int is_receive = wc.opcode == IBV_WC_RECV;

            check(wc.wr_id > last_ids[end][is_receive]);
            last_ids[end][is_receive] = wc.wr_id;
            orders |= i == 0 ? 1U << (2 * end + is_receive) : 0;
        }
    }
    /* Each of the four queues has come first. */
    check_equal(orders, 0xf);
    expect_no_report();
}

static void an_answer_can_come_before_its_question_completes(void)
{
    unsigned overtaken = 0;

    connect_ends(initiator, target);
    for (int round = 0; round < ROUNDS && !overtaken; round++) {
        post_receive(target, KIB, 8);
        post_receive(initiator, KIB, 8);
        post_send(initiator, IBV_WR_SEND, 8);
        expect_completion(target->cq, IBV_WC_SUCCESS);
        post_send(target, IBV_WR_SEND, 8);
        overtaken += expect_completion(initiator->cq, IBV_WC_SUCCESS).opcode == IBV_WC_RECV;
        /* Either shows that the message has gone. */
        initiator->buffer[0]++;
        expect_completion(initiator->cq, IBV_WC_SUCCESS);
        expect_completion(target->cq, IBV_WC_SUCCESS);
    }
    check(overtaken);
    expect_no_report();
}

static const struct fence {
    const char *name;
    unsigned flags;
} fences[] = {{"unfenced", 0}, {"fenced", IBV_SEND_FENCE}};

static void a_write_does_not_wait_for_a_read_without_a_fence(void)
{
    const struct fence *row = case_row();
    struct ibv_send_wr *bad;

    connect_ends(initiator, target);
    fill_pattern(target->buffer, 8, 1);

    struct ibv_send_wr write = *prepare(initiator, IBV_WR_RDMA_WRITE, 8);

    write.wr.rdma.remote_addr += 8;
    write.send_flags |= row->flags;
    prepare(initiator, IBV_WR_RDMA_READ, 8)->next = &write;
    check_equal(ibv_post_send(initiator->qp, &initiator->wr, &bad), 0);
    expect_completion(initiator->cq, IBV_WC_SUCCESS);
    expect_completion(initiator->cq, IBV_WC_SUCCESS);
    if (row->flags) {
        check_pattern(target->buffer + 8, 8, 1);
        expect_no_report();
    } else {
        check_zeros(target->buffer + 8, 8);
    }
}

static void a_change_is_found_however_late_and_reported_once(void)
{
    connect_ends(initiator, target);
    for (int i = 0; i < 3; i++) {
        initiator->buffer[0] = 1;
        target->buffer[0] = 0;
        post_send(initiator, IBV_WR_RDMA_WRITE, 8);
        wait_until(*(volatile uint8_t *)target->buffer);
        initiator->buffer[7]++;
        expect_completion(initiator->cq, IBV_WC_SUCCESS);
    }
    expect_reports(1, "changed before", hex((uintptr_t)initiator->buffer),
                   "called from post_send (work.c");
}

#define CHANGER(name)                                                                              \
    __attribute__((noinline)) static void name(void)                                               \
    {                                                                                              \
        post_send(initiator, IBV_WR_RDMA_WRITE, 8);                                                \
        initiator->buffer[__LINE__ % 8]++;                                                         \
        expect_completion(initiator->cq, IBV_WC_SUCCESS);                                          \
    }

CHANGER(change_here)
CHANGER(change_there)

/* Their stacks differ in one return address, and in nothing else. */
static void places_that_look_alike_are_told_apart(void)
{
    void (*const volatile changers[])(void) = {change_here, change_there};

    connect_ends(initiator, target);
    for (volatile int i = 0; i < 6; i++)
        changers[i % 2]();
    expect_reports(2, "changed before");
}

static void inline_and_polled_buffers_are_the_programs(void)
{
    initiator->init.cap.max_inline_data = 8;
    connect_ends(initiator, target);
    for (int i = 0; i < 200; i++) {
        prepare(initiator, IBV_WR_RDMA_WRITE, 8)->send_flags = IBV_SEND_INLINE;
        post(initiator);
        initiator->buffer[0]++;
        prepare(initiator, IBV_WR_RDMA_WRITE, 8)->send_flags = 0;
        post(initiator);
        perform(initiator, IBV_WR_RDMA_WRITE, 8);
        initiator->buffer[0]++;
    }
    dispose(initiator->mr);
    expect_no_report();
}

static void an_answer_may_land_where_its_question_was(void)
{
    connect_ends(initiator, target);
    target->buffer[0] = UINT8_MAX;
    for (int round = 0; round < 20; round++) {
        post_receive(initiator, 0, 8);
        post_send(initiator, IBV_WR_RDMA_WRITE, 8);
        wait_until(*(volatile uint8_t *)target->buffer == round);
        target->buffer[0]++;
        perform(target, IBV_WR_SEND, 8);
        target->buffer[0] = UINT8_MAX;
        expect_completion(initiator->cq, IBV_WC_SUCCESS);
        expect_completion(initiator->cq, IBV_WC_SUCCESS);
    }
    expect_no_report();
}

/* The usual way to drain a queue pair. */
static void a_flush_overtakes_nothing(void)
{
    for (int round = 0; round < 20; round++) {
        struct end ends[2] = {default_end(), default_end()};

        connect_ends(&ends[0], &ends[1]);
        post_receive(&ends[1], 0, 8);
        perform(&ends[0], IBV_WR_SEND, 8);
        move_qp(ends[1].qp, IBV_QPS_ERR);
        post_send(&ends[1], IBV_WR_SEND, 8);
        expect_completion(ends[1].cq, IBV_WC_SUCCESS);
    }
}

static void fail_on_signal(int number)
{
    _exit(EXIT_FAILURE);
}

static void a_report_leaves_the_program_no_child(void)
{
    signal(SIGCHLD, fail_on_signal);
    connect_ends(initiator, target);
    post_receive(target, 0, 8);
    post_receive(target, 0, 8);
    expect_reports(1, "overlaps", "test_checker.c");
    check(waitpid(-1, NULL, WNOHANG | __WALL) == -1 && errno == ECHILD);
}

static void a_region_may_go_once_its_requests_are_flushed(void)
{
    connect_ends(initiator, target);
    post_receive(initiator, 0, 8);
    post_send(initiator, IBV_WR_SEND, 8);
    post_receive(target, 0, 8);
    post_receive(target, 8, 8);
    post_receive(target, 16, 8);
    move_qp(initiator->qp, IBV_QPS_ERR);
    dispose(initiator->mr);
    expect_no_report();
    dispose(target->mr);
    expect_reports(1, "deregistered", "a receive", hex(target->card.qp_num), "other");
}

static const struct victim {
    const char *name;
    enum ibv_wr_opcode opcode;
    bool is_remote;
    enum ibv_wc_status status;
} victims[] = {
    {"RDMA READ (wr_id", IBV_WR_RDMA_READ, false, IBV_WC_LOC_PROT_ERR},
    {"a receive", IBV_WR_SEND, true, IBV_WC_REM_OP_ERR},
    {"a peer's RDMA WRITE", IBV_WR_RDMA_WRITE, true, IBV_WC_REM_ACCESS_ERR},
};

static void unmapped_memory_fails_its_request(void)
{
    const struct victim *row = case_row();
    struct end *loser = row->is_remote ? target : initiator;

    loser->buffer = map_pages(loser->size, PROT_READ | PROT_WRITE);
    connect_ends(initiator, target);
    post_receive(target, 0, 8);
    /* Its addresses stay taken, or the next mapping would get them. */
    check(mmap(loser->buffer, loser->size, PROT_NONE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1,
               0) == loser->buffer);
    prepare(initiator, row->opcode, 8);
    complete(initiator, row->status);
    expect_reports(1, "unmapped", row->name, hex((uintptr_t)loser->buffer));
}

static void unmapping_is_found_however_late(void)
{
    initiator->buffer = map_pages(initiator->size, PROT_READ | PROT_WRITE);
    connect_ends(initiator, target);
    initiator->buffer[0] = 1;
    post_send(initiator, IBV_WR_RDMA_WRITE, 8);
    wait_until(*(volatile uint8_t *)target->buffer);
    check(mmap(initiator->buffer, initiator->size, PROT_NONE,
               MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == initiator->buffer);
    expect_completion(initiator->cq, IBV_WC_SUCCESS);
    expect_reports(1, "unmapped", "RDMA WRITE", hex((uintptr_t)initiator->buffer));
}

static void receives_may_touch_follow_each_other_and_share_a_header(void)
{
    initiator->init.qp_type = target->init.qp_type = IBV_QPT_UD;
    target->init.cap.max_recv_sge = 2;
    connect_ends(initiator, target);
    for (int round = 0; round < 3; round++) {
        for (size_t i = 0; i < 4; i++) {
            struct ibv_sge sges[] = {sge_at(target, 0, GRH_SIZE), sge_at(target, KIB + 8 * i, 8)};

            check_equal(try_post_receive(target, sges, 2), 0);
        }
        for (int i = 0; i < 4; i++) {
            perform(initiator, IBV_WR_SEND, 8);
            expect_completion(target->cq, IBV_WC_SUCCESS);
        }
    }
    expect_no_report();
}

static void receives_overlap_across_queues_and_regions(void)
{
    struct ibv_recv_wr *bad;

    connect_ends(initiator, target);

    struct ibv_mr *twin = register_memory(initiator->pd, target->buffer, KIB, FULL_ACCESS);
    struct ibv_srq *srq =
        keep_srq(ibv_create_srq(initiator->pd, &(struct ibv_srq_init_attr){.attr = {4, 1}}));
    struct ibv_sge sge = {(uintptr_t)target->buffer + 63, 10, twin->lkey};

    post_receive(target, 0, 64);
    check_equal(ibv_post_srq_recv(srq, &(struct ibv_recv_wr){77, NULL, &sge, 1}, &bad), 0);
    expect_reports(1, "overlaps", "an SRQ", decimal(77), "in 1 byte", hex(sge.addr));
}

static void sends_count_against_a_cq_as_they_are_signalled(void)
{
    initiator->cq_size = 7;
    initiator->init.cap.max_recv_wr = 3;
    connect_ends(initiator, target);
    post_receive(initiator, 0, 8);
    for (int round = 0; round < 20; round++) {
        for (int i = 0; i < 32; i++) {
            prepare(initiator, IBV_WR_RDMA_WRITE, 8)->send_flags =
                i % 8 == 7 ? IBV_SEND_SIGNALED : 0;
            post(initiator);
        }
        for (int i = 0; i < 4; i++)
            expect_completion(initiator->cq, IBV_WC_SUCCESS);
    }
    expect_no_report();
    for (int i = 0; i < 6; i++)
        post_send(initiator, IBV_WR_RDMA_WRITE, 8);
    expect_reports(1, "can be overrun", decimal(7), decimal(8), "a signalled request");
}

static void a_receive_queue_counts_from_its_first_receive(void)
{
    initiator->cq_size = 1;
    initiator->init.cap.max_recv_wr = 5;
    connect_ends(initiator, target);
    perform(initiator, IBV_WR_RDMA_WRITE, 8);
    expect_no_report();
    post_receive(initiator, 0, 8);
    expect_reports(1, "holds 1 completion,", decimal(5), "max_recv_wr");
}

static void a_queue_pair_that_has_gone_makes_room(void)
{
    initiator->cq_size = 64;
    end_open_device(initiator);
    for (int i = 0; i < 4; i++) {
        struct end end = end_beside(initiator);

        end_open(&end);
        end_raise(&end, IBV_QPS_INIT);
        post_receive(&end, 0, 8);
        dispose(end.qp);
    }
    expect_no_report();
}

static void a_resized_srq_keeps_its_receives_in_view(void)
{
    struct ibv_srq_init_attr init = {.attr = {.max_wr = 2, .max_sge = 1}};

    end_open_device(target);
    target->init.srq = keep_srq(ibv_create_srq(target->pd, &init));
    connect_ends(initiator, target);
    post_receive(target, 0, 8);
    check_equal(ibv_modify_srq(target->init.srq, &(struct ibv_srq_attr){32}, IBV_SRQ_MAX_WR), 0);
    for (size_t i = 1; i < 20; i++)
        post_receive(target, 8 * i, 8);
    expect_no_report();
    post_receive(target, 4, 2);
    expect_reports(1, "overlaps", "an SRQ");
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(queues_keep_their_own_order_and_no_other),
        CASE(an_answer_can_come_before_its_question_completes),
        CASE_FOR_EACH(a_write_does_not_wait_for_a_read_without_a_fence, fences),
        CASE(a_change_is_found_however_late_and_reported_once),
        CASE(places_that_look_alike_are_told_apart),
        CASE(inline_and_polled_buffers_are_the_programs),
        CASE(an_answer_may_land_where_its_question_was),
        CASE(a_flush_overtakes_nothing),
        CASE(a_report_leaves_the_program_no_child),
        CASE(a_region_may_go_once_its_requests_are_flushed),
        CASE_FOR_EACH(unmapped_memory_fails_its_request, victims),
        CASE(unmapping_is_found_however_late),
        CASE(receives_may_touch_follow_each_other_and_share_a_header),
        CASE(receives_overlap_across_queues_and_regions),
        CASE(a_resized_srq_keeps_its_receives_in_view),
        CASE(sends_count_against_a_cq_as_they_are_signalled),
        CASE(a_receive_queue_counts_from_its_first_receive),
        CASE(a_queue_pair_that_has_gone_makes_room),
    };

    setenv("VERBATIM_CHECK", "1", true);
    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
