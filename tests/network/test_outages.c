/* Partitions, and peers that are killed, exit or stop. */
#include <unistd.h>

#include "cm/fixture.h"
#include "network/fixture.h"

#define ABOUT_67_MS 14
#define STOPPED_BYSTANDERS 3

static void connect_with_budget(uint8_t timeout, uint8_t retry_count)
{
    heal();
    initiator->attr.timeout = timeout;
    initiator->attr.retry_cnt = retry_count;
    connect_pair();
    check_transfer(IBV_WR_RDMA_WRITE, 8);
}

/* How soon after the budget it comes depends on the machine's load, so that is not checked. */
static void expect_retries_exceeded(struct end *end, uint64_t since_ms)
{
    expect_completion(end->cq, IBV_WC_RETRY_EXC_ERR);
    check(now_ms() - since_ms >= budget_ms(end) * 9 / 10);
    check_equal(qp_state(end->qp), IBV_QPS_ERR);
}

static void partition_within_the_budget_loses_nothing(void)
{
    connect_with_budget(19, 7);
    on (initiator) {
        partition();
        for (uint64_t i = 0; i < 10; i++) {
            prepare(initiator, IBV_WR_ATOMIC_FETCH_AND_ADD, 8)->wr.atomic.compare_add = 1;
            initiator->sges[0].addr += 8 * i;
            post(initiator);
        }
        sleep_ms(700);
        expect_no_completion(initiator->cq);
        heal();
        for (uint64_t i = 0; i < 10; i++) {
            expect_completion(initiator->cq, IBV_WC_SUCCESS);
            check_equal(((uint64_t *)initiator->buffer)[i], i);
        }
    }
    on (target)
        check_equal(*(uint64_t *)target->buffer, 10);
    expect_silence();
}

static void partition_past_the_budget_exceeds_the_retries(void)
{
    connect_with_budget(ABOUT_67_MS + 1, 5);
    on (initiator) {
        partition();

        uint64_t start = now_ms();

        post_send(initiator, IBV_WR_RDMA_WRITE, 8);
        post_send(initiator, IBV_WR_RDMA_WRITE, 8);
        expect_retries_exceeded(initiator, start);
        expect_completion(initiator->cq, IBV_WC_WR_FLUSH_ERR);
        expect_explanation("retries exceeded", "10.77.0.2", "has not answered|out of reach");
        heal();
    }
    reconnect_pair();
    on (initiator)
        perform(initiator, IBV_WR_RDMA_READ, 8);
}

/* TCP has nothing left to send again, so only asking shows that the host has gone. */
static void partition_after_the_request_has_arrived_is_noticed(void)
{
    connect_with_budget(ABOUT_67_MS, 3);
    on (initiator) {
        stop_child(target_process());
        post_send(initiator, IBV_WR_RDMA_READ, 8);
        sleep_ms(2 * budget_ms(initiator));
        expect_no_completion(initiator->cq);
        partition();
        expect_completion(initiator->cq, IBV_WC_RETRY_EXC_ERR);
        heal();
        resume_child(target_process());
    }
}

static void each_qp_has_a_budget_of_its_own(void)
{
    struct end hasty = default_end();
    struct peer peer;
    bool is_target = fork_peer(&peer);

    if (!is_target)
        heal();
    hasty.attr.timeout = ABOUT_67_MS;
    hasty.attr.retry_cnt = 1;
    end_connect(&hasty, peer);

    struct end patient = end_beside(&hasty);
    struct end idle = end_beside(&hasty);

    patient.cq = NULL;
    patient.attr.timeout = 20;
    idle.attr = hasty.attr;
    end_connect(&patient, peer);
    end_connect(&idle, peer);
    if (!is_target) {
        perform(&hasty, IBV_WR_RDMA_WRITE, 8);
        partition();
        post_send(&patient, IBV_WR_RDMA_WRITE, 8);
        post_send(&hasty, IBV_WR_RDMA_WRITE, 8);
        expect_completion(hasty.cq, IBV_WC_RETRY_EXC_ERR);
        heal();
        expect_completion(patient.cq, IBV_WC_SUCCESS);
        perform(&idle, IBV_WR_RDMA_WRITE, 8);
    }
    meet(peer);
}

/* By then the attempts to connect have become rare. */
static void request_after_a_long_partition_has_its_whole_budget(void)
{
    struct end first = default_end();
    struct end later = default_end();
    struct peer peer;
    bool is_target = fork_peer(&peer);

    if (!is_target)
        heal();
    first.attr.timeout = later.attr.timeout = ABOUT_67_MS;
    end_connect(&first, peer);
    end_connect(&later, peer);
    if (!is_target) {
        perform(&first, IBV_WR_RDMA_WRITE, 8);
        perform(&later, IBV_WR_RDMA_WRITE, 8);
        partition();
        post_send(&first, IBV_WR_RDMA_WRITE, 8);
        expect_completion(first.cq, IBV_WC_RETRY_EXC_ERR);
        sleep_ms(4600);
        heal();
        perform(&later, IBV_WR_RDMA_WRITE, 8);
    }
    meet(peer);
}

static void path_that_drops_long_packets_exceeds_the_retries(void)
{
    connect_with_budget(ABOUT_67_MS + 1, 7);
    on (initiator) {
        uint64_t start = now_ms();

        limit_packets(true);
        post_send(initiator, IBV_WR_RDMA_WRITE, 1350);
        expect_retries_exceeded(initiator, start);
        expect_explanation("retries exceeded", "10.77.0.2", "MTU");
        limit_packets(false);
    }
}

static void hang_up_on_everyone(struct peer parent)
{
    meet(parent);

    int listener = listen_beside_the_device();

    meet(parent);
    while (!has_spoken(parent)) {
        if (is_readable(listener, 10))
            close(accept(listener, NULL, NULL));
    }
}

/* As Docker's does for a container that has gone. */
static void proxy_that_hangs_up_exceeds_the_retries(void)
{
    struct peer proxy = spawn(hang_up_on_everyone);

    connect_with_budget(ABOUT_67_MS, 7);
    on (initiator) {
        meet(proxy);
        meet(proxy);

        uint64_t start = now_ms();

        kill_target();
        post_send(initiator, IBV_WR_RDMA_WRITE, 8);
        expect_retries_exceeded(initiator, start);
        expect_explanation("retries exceeded", "on 10.77.0.2", "has exited");
        tell_number(proxy, 0);
        join_child(proxy);
    }
}

static void host_that_never_answers_exceeds_the_retries(void)
{
    partition();
    initiator->attr.timeout = ABOUT_67_MS;
    connect_pair();
    on (initiator) {
        uint64_t start = now_ms();

        post_send(initiator, IBV_WR_SEND, 8);
        expect_completion(initiator->cq, IBV_WC_RETRY_EXC_ERR);
        check(now_ms() - start >= budget_ms(initiator) / 2);
        expect_explanation("retries exceeded", "10.77.0.2");
        heal();
    }
}

static void stay_until_told(struct peer parent)
{
    struct end end = default_end();

    end_open(&end);
    meet(parent);
    meet(parent);
}

static struct peer spawn_bystander(void)
{
    struct peer bystander = spawn(stay_until_told);

    meet(bystander);
    return bystander;
}

static const struct company {
    const char *name;
    bool has_bystander;
} companies[] = {{"the last on its host", false}, {"among others", true}};

static void killed_peer_exceeds_the_retries(void)
{
    struct peer bystander = {0};

    if (((const struct company *)case_row())->has_bystander)
        bystander = spawn_bystander();
    connect_with_budget(ABOUT_67_MS, 7);
    on (initiator) {
        uint64_t start = now_ms();

        kill_target();
        post_send(initiator, IBV_WR_RDMA_WRITE, 8);
        expect_retries_exceeded(initiator, start);
        expect_explanation("retries exceeded", "on 10.77.0.2", "has exited");
    }
    if (bystander.pid)
        meet(bystander);
}

static void partition_past_the_budget_disconnects(void)
{
    heal();

    struct side side = start_sides(RDMA_PS_TCP, LOOPBACK);

    connect_sides(&side);
    exchange_messages(&side);
    if (!side.is_server) {
        partition();
        post_send(&side.end, IBV_WR_RDMA_WRITE, 8);
        expect_completion(side.end.cq, IBV_WC_RETRY_EXC_ERR);
        expect_event(side.channel, DISCONNECTED);
        heal();
    }
    meet(side.peer);
    if (side.is_server)
        expect_event(side.channel, DISCONNECTED);
    meet(side.peer);
}

static void host_without_a_process_rejects(void)
{
    struct rdma_event_channel *channel = create_event_channel();

    heal();
    request_from(channel, server_ip(LOOPBACK), 7471);
    expect_failure(channel, REJECTED, REJECT_NO_SERVICE);
    expect_explanation("10.77.0.2", decimal(DEFAULT_PORT), "--key");
}

/* Each takes its share of the connections to the port, and never reads them. */
static void stopped_bystanders_do_not_prevent_connecting(void)
{
    struct peer bystanders[STOPPED_BYSTANDERS];

    for (size_t i = 0; i < COUNT_OF(bystanders); i++) {
        bystanders[i] = spawn_bystander();
        stop_child(bystanders[i]);
    }
    connect_with_budget(ABOUT_67_MS, 1);
    for (int round = 0; round < 8; round++) {
        on (initiator)
            wait_until(reset_connection());
        check_transfer(IBV_WR_SEND, 100);
    }
    on (initiator) {
        for (size_t i = 0; i < COUNT_OF(bystanders); i++)
            kill_child(bystanders[i]);
    }
}

static void send_datagrams_and_exit(struct peer parent)
{
    struct end end = default_end();

    end.init.qp_type = IBV_QPT_UD;
    end_connect(&end, parent);
    meet(parent);
    for (int i = 0; i < 50; i++)
        perform(&end, IBV_WR_SEND, KIB);
}

static void what_was_sent_before_an_exit_arrives(void)
{
    struct peer sender = spawn(send_datagrams_and_exit);
    struct end end = default_end();

    heal();
    end.init.qp_type = IBV_QPT_UD;
    end_connect(&end, sender);
    for (int i = 0; i < 50; i++)
        post_receive(&end, 0, 2 * KIB);
    meet(sender);
    join_child(sender);
    for (int i = 0; i < 50; i++)
        expect_completion(end.cq, IBV_WC_SUCCESS);
}

static void time_spent_partitioned_is_not_held_against_the_port(void)
{
    connect_with_budget(21, 7);
    on (initiator) {
        partition();
        post_send(initiator, IBV_WR_RDMA_WRITE, 8);
        sleep_ms(4500);
        stop_child(target_process());
        heal();
        sleep_ms(1200);
        resume_child(target_process());
        expect_completion(initiator->cq, IBV_WC_SUCCESS);
    }
    /* The peer was stopped for just over a second, which may be said. */
    check_equal(count_explanations(""), count_explanations("has waited for a second"));
}

static void port_that_stays_mute_is_explained(void)
{
    initiator->attr.timeout = 0;
    heal();
    open_pair();
    on (initiator) {
        stop_child(target_process());
        end_raise(initiator, IBV_QPS_RTS);
        expect_explanation("takes connections and does not answer");
        resume_child(target_process());
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(partition_within_the_budget_loses_nothing),
        CASE(partition_past_the_budget_exceeds_the_retries),
        CASE(partition_after_the_request_has_arrived_is_noticed),
        CASE(each_qp_has_a_budget_of_its_own),
        CASE_FOR_EACH(killed_peer_exceeds_the_retries, companies),
        CASE(request_after_a_long_partition_has_its_whole_budget),
        CASE(proxy_that_hangs_up_exceeds_the_retries),
        CASE(partition_past_the_budget_disconnects),
        CASE(host_without_a_process_rejects),
        CASE(stopped_bystanders_do_not_prevent_connecting),
        CASE(what_was_sent_before_an_exit_arrives),
        CASE(time_spent_partitioned_is_not_held_against_the_port),
        CASE(port_that_stays_mute_is_explained),
        CASE(host_that_never_answers_exceeds_the_retries),
        CASE(path_that_drops_long_packets_exceeds_the_retries),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
