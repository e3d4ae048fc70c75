/* SRD delivers each request once, in any order, whatever the checker and the faults do. */
#include <endian.h>

#include "faults/fixture.h"
#include "fixture.h"

#define COUNT 60
#define LENGTH 1000

/* Posts COUNT messages, each with its number, and says how many completed before an earlier one. */
static unsigned send_numbered(void)
{
    bool has_completed[COUNT] = {0};
    unsigned early = 0;

    for (uint32_t i = 0; i < COUNT; i++) {
        fill_pattern(initiator->buffer + i * LENGTH, LENGTH, i);
        prepare(initiator, IBV_WR_SEND_WITH_IMM, LENGTH)->wr_id = i;
        initiator->sges[0] = sge_at(initiator, i * LENGTH, LENGTH);
        initiator->wr.imm_data = htobe32(i);
        post_srd(initiator);
    }
    for (uint32_t i = 0; i < COUNT; i++) {
        uint64_t number = expect_completion(initiator->cq, IBV_WC_SUCCESS).wr_id;

        check(number < COUNT && !has_completed[number]);
        has_completed[number] = true;
        early += number > i;
    }
    return early;
}

/* The same for their arrival. */
static unsigned receive_numbered(void)
{
    bool has_arrived[COUNT] = {0};
    unsigned early = 0;

    for (uint32_t i = 0; i < COUNT; i++) {
        uint32_t number = be32toh(expect_completion(target->cq, IBV_WC_SUCCESS).imm_data);

        check(number < COUNT && !has_arrived[number]);
        check_pattern(target->buffer + i * LENGTH, LENGTH, number);
        has_arrived[number] = true;
        early += number > i;
    }
    expect_no_completion(target->cq);
    return early;
}

static const struct weather {
    const char *name;
    const char *skipped_rules; /* NULL without the checker */
    const char *fault;
    bool reorders;
} weathers[] = {
    {"calm"},
    {"checked", "leftover", NULL, true},
    {"checked without srd-order", "leftover,srd-order"},
    {"every third delayed", NULL, "srd:every=3:delay=20ms", true},
    {"every seventh dropped", NULL, "srd:every=7:drop"},
};

static void each_message_arrives_once(void)
{
    const struct weather *row = case_row();

    if (row->skipped_rules) {
        setenv("VERBATIM_CHECK", "1", 1);
        setenv("VERBATIM_SKIP_RULES", row->skipped_rules, 1);
    }
    open_srd_pair(0);
    on (target) {
        for (size_t i = 0; i <= COUNT; i++)
            post_receive(target, i * LENGTH, LENGTH);
    }
    on (initiator) {
        struct verbatim_fault *fault = row->fault ? add_fault("%s", row->fault) : NULL;

        check_equal(send_numbered() > 0, row->reorders);
        check(!fault || verbatim_fault_fired(fault) > 0);
    }
    on (target)
        check_equal(receive_numbered() > 0, row->reorders);
    check_equal(count_explanations("check:"), 0);
}

static void a_destination_that_is_not_ready_holds_up_no_other(void)
{
    open_srd_pair(0);
    on (initiator) {
        struct end other = srd_end();

        start_srd(initiator, IBV_WR_SEND, 8);
        expect_id(initiator->cq, IBV_WC_SUCCESS, start_srd(initiator, IBV_WR_RDMA_WRITE, 8));
        open_srd(&other, 0);
        aim_at(initiator, &other.card);
        /* More than the queue holds, so the one that waits keeps only its own slot. */
        for (int i = 0; i < 200; i++) {
            post_receive(&other, 0, 8);
            expect_id(initiator->cq, IBV_WC_SUCCESS, start_srd(initiator, IBV_WR_SEND, 8));
            expect_completion(other.cq, IBV_WC_SUCCESS);
        }
    }
    on (target) {
        post_receive(target, 0, 8);
        expect_completion(target->cq, IBV_WC_SUCCESS);
    }
    on (initiator)
        expect_id(initiator->cq, IBV_WC_SUCCESS, 1);
}

static void inline_data_follows_a_request_that_is_overtaken(void)
{
    initiator->init.cap.max_inline_data = 32;
    open_srd_pair(0);
    on (initiator) {
        fill_pattern(initiator->buffer, 32, 1);
        prepare(initiator, IBV_WR_SEND, 32)->send_flags |= IBV_SEND_INLINE;
        post_srd(initiator);
        fill_pattern(initiator->buffer, 32, 2);
        for (int i = 0; i < 100; i++)
            perform_srd(initiator, IBV_WR_RDMA_WRITE, 8, IBV_WC_SUCCESS);
    }
    on (target) {
        post_receive(target, 100, 32);
        expect_completion(target->cq, IBV_WC_SUCCESS);
        check_pattern(target->buffer + 100, 32, 1);
    }
}

static void an_injected_failure_leaves_the_others_alone(void)
{
    open_srd_pair(0);
    on (initiator) {
        unsigned failed = 0;

        add_fault("srd:nth=3:REM_ACCESS_ERR");
        for (int i = 0; i < 6; i++)
            start_srd(initiator, IBV_WR_RDMA_WRITE, 8);
        for (int i = 0; i < 6; i++)
            failed += next_completion(initiator->cq).status != IBV_WC_SUCCESS;
        check_equal(failed, 1);
        check_equal(qp_state(initiator->qp), IBV_QPS_RTS);
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(each_message_arrives_once, weathers),
        CASE(a_destination_that_is_not_ready_holds_up_no_other),
        CASE(inline_data_follows_a_request_that_is_overtaken),
        CASE(an_injected_failure_leaves_the_others_alone),
    };

    return run_efa_cases(argc, argv, cases, COUNT_OF(cases));
}
