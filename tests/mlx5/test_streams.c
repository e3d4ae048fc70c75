/* A DCI's streams: how they overlap, keep their order, fail and are reset. */
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fixture.h"

static struct end dci;
static struct end dcts[2];
static struct dc_address to[2];

static void open_all(uint8_t log_streams, uint8_t log_failures)
{
    dci = default_end();
    open_dci(&dci, dci_attr(log_streams, log_failures));
    for (size_t i = 0; i < COUNT_OF(dcts); i++) {
        dcts[i] = default_end();
        open_dct(&dcts[i]);
        to[i] = aim_at(&dci, &dcts[i].card);
    }
}

static uint64_t post_on(uint16_t stream, size_t dct)
{
    to[dct].stream = stream;
    return post_to(&dci, to[dct]);
}

static uint64_t send_on(uint16_t stream, size_t dct)
{
    prepare(&dci, IBV_WR_SEND, 8);
    return post_on(stream, dct);
}

/* Adds 1 to a word of the target's, which then tells how often that was done. */
static uint64_t add_on(uint16_t stream, size_t dct, size_t word, bool is_mistaken)
{
    prepare(&dci, IBV_WR_ATOMIC_FETCH_AND_ADD, 8)->wr.atomic.compare_add = 1;
    redirect(&dci, dcts[dct].card.address + word * 8, dcts[dct].card.rkey ^ is_mistaken);
    return post_on(stream, dct);
}

static uint64_t word_of(size_t dct, size_t word)
{
    return __atomic_load_n((uint64_t *)dcts[dct].buffer + word, __ATOMIC_RELAXED);
}

static const struct overlap {
    const char *name;
    uint8_t log_streams;
    uint16_t second_stream;
    bool overlaps;
} overlaps[] = {
    {"two streams", 1, 1, true},
    {"one stream", 1, 0, false},
    {"streams that share a channel", 1, 2, false},
    {"a DCI without streams", 0, 1, false},
};

static void a_stream_passes_one_that_waits_but_completes_in_its_turn(void)
{
    const struct overlap *row = case_row();

    open_all(row->log_streams, 0);
    post_receive(&dcts[1], 0, 8);

    uint64_t first = send_on(0, 0);
    uint64_t second = send_on(row->second_stream, 1);

    if (row->overlaps)
        expect_completion(dcts[1].cq, IBV_WC_SUCCESS);
    else
        expect_no_completion(dcts[1].cq);
    expect_no_completion(dci.cq);
    post_receive(&dcts[0], 0, 8);
    expect_id(dci.cq, IBV_WC_SUCCESS, first);
    expect_id(dci.cq, IBV_WC_SUCCESS, second);
    if (!row->overlaps)
        check_equal(hw_counter("dci_stream_overlaps"), 0);
}

static void overlaps_are_counted(void)
{
    open_dc_pair(dci_attr(2, 0));
    on (target) {
        for (size_t i = 0; i < 4; i++)
            post_receive(target, 0, 8);
    }
    on (initiator) {
        struct dc_address address = aim_at(initiator, &initiator->remote);

        /* Frames wait for a link to another host to be made. */
        perform_at(initiator, address, IBV_WR_RDMA_WRITE, 8, IBV_WC_SUCCESS);
        stop_child(target_process());
        for (; address.stream < 4; address.stream++) {
            prepare(initiator, IBV_WR_SEND, 8);
            post_to(initiator, address);
        }
        check_equal(hw_counter("dci_stream_overlaps"), 3);
        resume_child(target_process());
        for (uint64_t id = 2; id <= 5; id++)
            expect_id(initiator->cq, IBV_WC_SUCCESS, id);
    }
    on (target)
        check_equal(hw_counter("rx_dct_connect"), 4);
}

static void a_failed_stream_is_flushed_until_it_is_reset(void)
{
    open_all(1, 2);

    uint64_t failed = add_on(1, 0, 0, true);

    add_on(1, 0, 0, false);
    add_on(3, 0, 1, false); /* in the same channel */
    add_on(0, 0, 2, false);
    expect_id(dci.cq, IBV_WC_REM_ACCESS_ERR, failed);
    expect_id(dci.cq, IBV_WC_WR_FLUSH_ERR, failed + 1);
    expect_id(dci.cq, IBV_WC_SUCCESS, failed + 2);
    expect_id(dci.cq, IBV_WC_SUCCESS, failed + 3);
    add_on(1, 1, 0, false);
    expect_completion(dci.cq, IBV_WC_WR_FLUSH_ERR);
    expect_explanation("stream, 1,", "mlx5dv_dci_stream_id_reset");
    check_equal(qp_state(dci.qp), IBV_QPS_RTS);
    check_equal(word_of(0, 0) + word_of(1, 0), 0);
    check_equal(word_of(0, 1), 1);
    check_equal(word_of(0, 2), 1);

    check_equal(mlx5dv_dci_stream_id_reset(dci.qp, 3), EINVAL);
    expect_explanation("stream 3 has not failed");
    check_equal(mlx5dv_dci_stream_id_reset(dcts[0].qp, 1), EINVAL);
    check_equal(mlx5dv_dci_stream_id_reset(dci.qp, 1), 0);
    check_equal(mlx5dv_dci_stream_id_reset(dci.qp, 1), EINVAL);
    add_on(1, 0, 0, false);
    expect_completion(dci.cq, IBV_WC_SUCCESS);
    check_equal(word_of(0, 0), 1);
    check_equal(hw_counter("dci_stream_errors"), 1);
    check_equal(hw_counter("dci_stream_resets"), 1);
}

static void fail_on(uint16_t stream)
{
    add_on(stream, 0, 0, true);
    expect_completion(dci.cq, IBV_WC_REM_ACCESS_ERR);
}

static void the_limit_of_failed_streams_ends_the_initiator(void)
{
    open_all(2, 2);
    fail_on(7);
    check_equal(mlx5dv_dci_stream_id_reset(dci.qp, 7), 0);
    fail_on(0);
    fail_on(4);
    fail_on(UINT16_MAX);
    check_equal(qp_state(dci.qp), IBV_QPS_RTS);

    uint64_t failed = add_on(2, 0, 0, true);

    send_on(1, 1); /* which waits for a receive */
    expect_id(dci.cq, IBV_WC_REM_ACCESS_ERR, failed);
    expect_id(dci.cq, IBV_WC_WR_FLUSH_ERR, failed + 1);
    check_equal(qp_state(dci.qp), IBV_QPS_ERR);
    expect_explanation("4 of its streams", "log_num_errored");
    check_equal(mlx5dv_dci_stream_id_reset(dci.qp, 0), EINVAL);

    move_qp(dci.qp, IBV_QPS_RESET);
    raise_dci(&dci);
    add_on(4, 0, 0, false);
    expect_completion(dci.cq, IBV_WC_SUCCESS);
}

#define STREAMS 6
#define BATCH 60

/* Each addition is done exactly once if it succeeded, and never otherwise. */
static void random_traffic_agrees_with_a_model(void)
{
    uint64_t expected[2][STREAMS] = {0};
    uint64_t random = number_from_environment("TEST_SEED", 1);

    open_all(2, 3);
    for (unsigned round = 0; round < 20; round++) {
        enum ibv_wc_status statuses[BATCH];
        bool has_failed[STREAMS] = {0};

        for (size_t i = 0; i < BATCH; i++) {
            uint16_t stream = (uint16_t)random_below(&random, STREAMS);
            size_t dct = random_below(&random, 4) == 0;
            bool is_mistaken = random_below(&random, 25) == 0;

            statuses[i] = has_failed[stream] ? IBV_WC_WR_FLUSH_ERR
                          : is_mistaken      ? IBV_WC_REM_ACCESS_ERR
                                             : IBV_WC_SUCCESS;
            has_failed[stream] |= is_mistaken;
            expected[dct][stream] += statuses[i] == IBV_WC_SUCCESS;
            add_on(stream, dct, stream, is_mistaken);
        }
        for (size_t i = 0; i < BATCH; i++)
            expect_id(dci.cq, statuses[i], dci.last_id - BATCH + 1 + i);
        for (uint16_t stream = 0; stream < STREAMS; stream++) {
            check_equal(word_of(0, stream), expected[0][stream]);
            check_equal(word_of(1, stream), expected[1][stream]);
            if (has_failed[stream])
                check_equal(mlx5dv_dci_stream_id_reset(dci.qp, stream), 0);
        }
    }
}

static void plug_other_host(bool in)
{
    char net[64];
    char *command[] = {"nsenter",
                       net,
                       "ip",
                       "link",
                       "set",
                       "port2",
                       in ? "master" : "nomaster",
                       in ? "switch" : NULL,
                       NULL};
    pid_t child;
    int status;

    snprintf(net, sizeof(net), "--net=%s", getenv("TEST_SWITCH"));
    check_equal(posix_spawnp(&child, command[0], NULL, NULL, command, environ), 0);
    check(waitpid(child, &status, 0) == child && status == 0);
}

/* Between hosts the network is cut, and mended. On one host the target is killed. */
static void a_lost_target_fails_only_its_own_stream(void)
{
    initiator->attr.timeout = 14;
    initiator->attr.retry_cnt = 3;
    open_dc_pair(dci_attr(1, 1));
    on (initiator) {
        struct card far_card = initiator->remote;
        struct dc_address far = aim_at(initiator, &far_card);
        struct end beside = default_end();

        perform_at(initiator, far, IBV_WR_RDMA_WRITE, 8, IBV_WC_SUCCESS);
        if (is_between_hosts())
            plug_other_host(false);
        else
            kill_target();
        prepare(initiator, IBV_WR_RDMA_WRITE, 8);
        post_to(initiator, far);

        open_dct(&beside);
        post_receive(&beside, 0, 8);

        struct dc_address near = aim_at(initiator, &beside.card);

        near.stream = 1;
        prepare(initiator, IBV_WR_SEND, 8);
        post_to(initiator, near);
        expect_completion(beside.cq, IBV_WC_SUCCESS);
        expect_completion(initiator->cq, IBV_WC_RETRY_EXC_ERR);
        expect_completion(initiator->cq, IBV_WC_SUCCESS);
        check_equal(mlx5dv_dci_stream_id_reset(initiator->qp, 0), 0);
        near.stream = 0;
        perform_at(initiator, near, IBV_WR_RDMA_WRITE, 8, IBV_WC_SUCCESS);
        if (is_between_hosts())
            plug_other_host(true);
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(a_stream_passes_one_that_waits_but_completes_in_its_turn, overlaps),
        CASE(overlaps_are_counted),
        CASE(a_failed_stream_is_flushed_until_it_is_reset),
        CASE(the_limit_of_failed_streams_ends_the_initiator),
        CASE(random_traffic_agrees_with_a_model),
        CASE(a_lost_target_fails_only_its_own_stream),
    };

    return run_mlx5_cases(argc, argv, cases, COUNT_OF(cases));
}
