/* Many threads posting, polling and registering at once. */
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "support/support.h"

#define THREADS 4
#define EACH 1000
#define TOTAL (THREADS * EACH)

static atomic_uint threads_started;
static atomic_uint sends_completed;
static atomic_uint messages_received;
static atomic_bool seen[TOTAL];

static void run_threads(void *(*function)(void *argument), void *argument)
{
    pthread_t threads[THREADS];

    threads_started = 0;
    for (size_t i = 0; i < THREADS; i++)
        threads[i] = start_thread(function, argument);
    for (size_t i = 0; i < THREADS; i++)
        join_thread(threads[i]);
}

static void take_send_completions(void)
{
    struct ibv_wc wcs[4];
    int count = ibv_poll_cq(initiator->cq, COUNT_OF(wcs), wcs);

    check(count >= 0);
    for (int i = 0; i < count; i++) {
        check_equal(wcs[i].status, IBV_WC_SUCCESS);
        check(wcs[i].wr_id < TOTAL && !atomic_exchange(&seen[wcs[i].wr_id], true));
        sends_completed++;
    }
}

static void *send_numbers(void *unused)
{
    struct end end = *initiator;
    uint64_t first = (uint64_t)threads_started++ * EACH;
    int error;

    for (uint64_t number = first; number < first + EACH; number++) {
        ((uint64_t *)end.buffer)[number] = number;
        prepare(&end, IBV_WR_SEND, 8)->wr_id = number;
        end.sges[0].addr += number * 8;
        wait_until((take_send_completions(), error = try_post(&end)) != ENOMEM);
        check_equal(error, 0);
    }
    wait_until((take_send_completions(), sends_completed == TOTAL));
    return NULL;
}

static void take_message(void)
{
    struct ibv_wc wc;

    if (ibv_poll_cq(target->cq, 1, &wc) == 0)
        return;
    check_equal(wc.status, IBV_WC_SUCCESS);

    uint64_t number = ((uint64_t *)target->buffer)[wc.wr_id];

    check(number < TOTAL && !atomic_exchange(&seen[number], true));
    messages_received++;
}

static void *receive_numbers(void *unused)
{
    struct end end = *target;
    uint64_t first = (uint64_t)threads_started++ * EACH;

    for (uint64_t slot = first; slot < first + EACH; slot++) {
        end.last_id = slot - 1;
        post_receive(&end, slot * 8, 8);
        take_message();
    }
    wait_until((take_message(), messages_received == TOTAL));
    return NULL;
}

static void threads_share_a_qp_and_a_cq(void)
{
    target->init.cap.max_recv_wr = target->cq_size = TOTAL;
    connect_pair();
    run_threads(is_here(initiator) ? send_numbers : receive_numbers, NULL);
}

static atomic_uint flows_finished;

/* Keeps answering until every flow has had enough. */
static void *run_flow(void *flows)
{
    struct traffic *flow = (struct traffic *)flows + threads_started++;

    traffic_start(flow);
    traffic_advance(&flow, 1, 300);
    for (flows_finished++; flows_finished < THREADS;)
        traffic_poll(&flow, 1);
    return NULL;
}

static void threads_have_qps_of_their_own(void)
{
    struct traffic flows[THREADS];
    struct ibv_pd *pd = create_pd(open_device());

    for (size_t i = 0; i < THREADS; i++) {
        flows[i] = new_traffic(default_end());
        flows[i].end.context = pd->context;
        flows[i].end.pd = pd;
        if (i % 2)
            connect_ends(&flows[i - 1].end, &flows[i].end);
    }
    run_threads(run_flow, flows);
}

/* The regions share pages with each other, and with whatever else is on the heap. */
static void *register_and_use(void *ends)
{
    size_t index = threads_started++;
    struct end *end = (struct end *)ends + index;
    uint64_t random = index;

    for (uint64_t round = 0; round < 100; round++) {
        size_t length = 1 + random_below(&random, 40000);
        uint8_t *bytes = malloc(length);
        struct ibv_mr *mr = ibv_reg_mr(end->pd, bytes, length, FULL_ACCESS);

        check(bytes && mr);
        fill_pattern(end->buffer, length, round);
        prepare(end, IBV_WR_RDMA_WRITE, length);
        redirect(end, (uintptr_t)bytes, mr->rkey);
        complete(end, IBV_WC_SUCCESS);
        check_equal(ibv_dereg_mr(mr), 0);
        check_pattern(bytes, length, round);
        free(bytes);
    }
    return NULL;
}

static void threads_register_while_others_write(void)
{
    struct end ends[THREADS];
    struct ibv_pd *pd = create_pd(open_device());

    for (size_t i = 0; i < THREADS; i++) {
        ends[i] = default_end();
        ends[i].context = pd->context;
        ends[i].pd = pd;
        if (i % 2)
            connect_ends(&ends[i - 1], &ends[i]);
    }
    run_threads(register_and_use, ends);
}

static void *create_and_destroy(void *shared)
{
    for (int round = 0; round < 200; round++) {
        struct end end = *(const struct end *)shared;

        end.init.send_cq = ibv_create_cq(end.context, 4, NULL, NULL, 0);
        check(end.init.send_cq);
        end.qp = ibv_create_qp(end.pd, &end.init);
        check(end.qp);
        end_open(&end);
        end_aim(&end, &end.card);
        end_raise(&end, IBV_QPS_RTS);
        perform(&end, IBV_WR_RDMA_WRITE, 0);
        check_equal(ibv_destroy_qp(end.qp), 0);
        check_equal(ibv_destroy_cq(end.init.send_cq), 0);
    }
    return NULL;
}

static void threads_create_and_destroy_qps(void)
{
    struct end end = default_end();

    end_open(&end);
    run_threads(create_and_destroy, &end);
}

/* Each request must end in exactly one completion, whichever side of the change it falls on. */
static void *post_ten_writes(void *unused)
{
    struct end end = *initiator;

    threads_started++;
    for (int i = 0; i < 10; i++)
        post_send(&end, IBV_WR_RDMA_WRITE, 4 * KIB);
    return NULL;
}

static void error_state_races_with_posting(void)
{
    for (int round = 0; round < 30; round++) {
        connect_pair();
        on (initiator) {
            pthread_t threads[THREADS];
            bool flushing = false;

            threads_started = 0;
            for (size_t i = 0; i < THREADS; i++)
                threads[i] = start_thread(post_ten_writes, NULL);
            wait_until(threads_started > 0);
            move_qp(initiator->qp, IBV_QPS_ERR);
            for (size_t i = 0; i < THREADS; i++)
                join_thread(threads[i]);
            for (int i = 0; i < 10 * THREADS; i++) {
                enum ibv_wc_status status = next_completion(initiator->cq).status;

                flushing |= status != IBV_WC_SUCCESS;
                check_equal(status, flushing ? IBV_WC_WR_FLUSH_ERR : IBV_WC_SUCCESS);
            }
            check_equal(ibv_poll_cq(initiator->cq, 1, &(struct ibv_wc){0}), 0);
        }
        reconnect_pair();
    }
}

static void *sleep_on_channel(void *channel)
{
    struct ibv_cq *cq;
    void *cq_context;

    ibv_get_cq_event(channel, &cq, &cq_context);
    fail_case("ibv_get_cq_event returned with no event");
}

/* This is how rping and many others stop their event thread. */
static void thread_can_be_cancelled_while_waiting(void)
{
    initiator->with_channel = true;
    connect_pair();
    on (initiator) {
        pthread_t sleeper = start_thread(sleep_on_channel, initiator->channel);

        expect_no_completion(initiator->cq);
        check_equal(pthread_cancel(sleeper), 0);
        join_thread(sleeper);
        check_equal(ibv_req_notify_cq(initiator->cq, 0), 0);
        perform(initiator, IBV_WR_RDMA_WRITE, 8);
        expect_cq_event(initiator);
    }
}

static void signals_are_left_to_the_program(void)
{
    sigset_t signals;

    connect_pair();
    check_transfer(IBV_WR_SEND, 8);
    /* Any thread of the device's that took it would end the process. */
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR1);
    check_equal(pthread_sigmask(SIG_BLOCK, &signals, NULL), 0);
    check_equal(kill(getpid(), SIGUSR1), 0);
    check_transfer(IBV_WR_SEND, 8);
    check_equal(sigwaitinfo(&signals, NULL), SIGUSR1);
}

static void *write_once(void *unused)
{
    perform(initiator, IBV_WR_RDMA_WRITE, 8);
    return NULL;
}

static void threads_come_and_go(void)
{
    connect_pair();
    on (initiator) {
        for (int i = 0; i < (is_sanitized() ? 200 : 5000); i++)
            join_thread(start_thread(write_once, NULL));
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(threads_share_a_qp_and_a_cq),         CASE(threads_have_qps_of_their_own),
        CASE(threads_register_while_others_write), CASE(threads_create_and_destroy_qps),
        CASE(error_state_races_with_posting),      CASE(thread_can_be_cancelled_while_waiting),
        CASE(signals_are_left_to_the_program),     CASE(threads_come_and_go),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
