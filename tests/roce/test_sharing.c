/* The processes of one host share UDP port 4791. Here they are the children, on the other host. */
#include <stdlib.h>
#include <unistd.h>

#include "cm/fixture.h"
#include "roce/mock.h"

#define MEMBERS 4
#define MOST_PROCESSES 127

struct member {
    struct peer process;
    struct traffic flow;
};

static void admit(struct member *member)
{
    member->process = spawn(traffic_partner);
    member->flow = new_traffic(default_end());
    end_connect(&member->flow.end, member->process);
    traffic_start(&member->flow);
}

static void check_traffic(struct member *member)
{
    struct traffic *flow = &member->flow;

    traffic_advance(&flow, 1, 10);
}

static void members_come_and_go_in_any_order(void)
{
    uint64_t random = number_from_environment("TEST_SEED", 1);
    struct member members[MEMBERS];

    for (size_t i = 0; i < MEMBERS; i++)
        admit(&members[i]);
    for (uint64_t round = 0; round < number_from_environment("TEST_ROUNDS", 8); round++) {
        /* The first to go is the one that opened the port. */
        struct member *victim = &members[round ? random_below(&random, MEMBERS) : 0];

        kill_child(victim->process);
        move_qp(victim->flow.end.qp, IBV_QPS_ERR);
        for (struct member *other = members; other < members + MEMBERS; other++) {
            if (other != victim)
                check_traffic(other);
        }
        admit(victim);
        check_traffic(victim);
    }
    for (size_t i = 0; i < MEMBERS; i++)
        kill_child(members[i].process);
}

static void stopped_member_holds_up_no_other(void)
{
    struct member first;
    struct member second;

    admit(&first);
    admit(&second);
    stop_child(first.process);
    check_traffic(&second);
    resume_child(first.process);
    check_traffic(&first);
    kill_child(first.process);
    kill_child(second.process);
}

static void newcomer_gets_in_while_all_members_are_stopped(void)
{
    struct member first;
    struct member second;

    admit(&first);
    stop_child(first.process);
    admit(&second);
    check_traffic(&second);
    kill_child(first.process);
    kill_child(second.process);
}

static void accept_all(struct peer parent)
{
    struct rdma_event_channel *channel = create_event_channel();

    tell_number(parent, port_of(listen_on(channel, RDMA_PS_TCP, server_ip(LOOPBACK))));
    for (;;) {
        struct rdma_cm_event *event;
        pid_t pid = getpid();
        struct rdma_conn_param *terms = bare_terms();

        terms->private_data = &pid;
        terms->private_data_len = sizeof(pid);
        check_ok(rdma_get_cm_event(channel, &event));
        if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST)
            check_ok(rdma_accept(event->id, terms));
        check_ok(rdma_ack_cm_event(event));
    }
}

/* Any of them may be the first to read a request. */
static void each_listener_gets_its_own_requests(void)
{
    struct peer servers[MEMBERS];
    unsigned ports[MEMBERS];

    for (size_t i = 0; i < MEMBERS; i++) {
        servers[i] = spawn(accept_all);
        ports[i] = (unsigned)hear_number(servers[i]);
    }
    stop_child(servers[0]);

    struct rdma_event_channel *channel = create_event_channel();

    for (size_t turn = 0; turn < 30; turn++) {
        size_t chosen = 1 + turn % (MEMBERS - 1);

        request_from(channel, server_ip(LOOPBACK), ports[chosen]);

        struct event answer = expect_event(channel, CONNECT_RESPONSE);

        check(memcmp(answer.data, &servers[chosen].pid, sizeof(pid_t)) == 0);
    }
    for (size_t i = 0; i < MEMBERS; i++)
        kill_child(servers[i]);
}

/* Tells the parent 0, or why it could make no queue pair. */
static void try_to_join(struct peer parent)
{
    struct end end = default_end();

    end_open_device(&end);

    struct ibv_qp *qp = ibv_create_qp(end.pd, &end.init);

    tell_number(parent, qp ? 0 : (uint64_t)errno);
    if (qp)
        keep_qp(qp);
    meet(parent);
}

static void expect_refusal(void)
{
    struct peer latecomer = spawn(try_to_join);

    check_equal(hear_number(latecomer), EADDRINUSE);
    meet(latecomer);
    join_child(latecomer);
}

static void port_that_another_program_has_is_named(void)
{
    open_mock(AF_INET);
    expect_refusal();
    expect_explanation("UDP port 4791", "another program");
}

static void try_as_another_user(struct peer parent)
{
    become_user(65532);
    try_to_join(parent);
}

static void another_user_gets_no_share(void)
{
    struct peer first = spawn(try_to_join);

    check_equal(hear_number(first), 0);

    struct peer second = spawn(try_as_another_user);

    check_equal(hear_number(second), EADDRINUSE);
    expect_explanation("UDP port 4791", decimal((uint64_t)first.pid), "user 0");
    meet(first);
    meet(second);
}

static void processes_beyond_the_limit_are_refused(void)
{
    struct peer members[MOST_PROCESSES];

    if (is_sanitized())
        skip_case("so many sanitized processes take too much memory");
    for (size_t i = 0; i < MOST_PROCESSES; i++)
        members[i] = spawn(try_to_join);
    for (size_t i = 0; i < MOST_PROCESSES; i++)
        check_equal(hear_number(members[i]), 0);
    expect_refusal();
    expect_explanation("UDP port 4791", decimal(MOST_PROCESSES));
    for (size_t i = 0; i < MOST_PROCESSES; i++)
        meet(members[i]);
}

static void port_is_free_without_the_option(void)
{
    setenv("VERBATIM_WIRE", "auto", true);

    struct peer member = spawn(try_to_join);

    check_equal(hear_number(member), 0);
    open_mock(AF_INET);
    meet(member);
}

static void port_is_free_once_the_last_member_has_gone(void)
{
    struct peer member = spawn(try_to_join);

    check_equal(hear_number(member), 0);
    meet(member);
    join_child(member);
    open_mock(AF_INET);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(members_come_and_go_in_any_order),
        CASE(stopped_member_holds_up_no_other),
        CASE(newcomer_gets_in_while_all_members_are_stopped),
        CASE(each_listener_gets_its_own_requests),
        CASE(port_that_another_program_has_is_named),
        CASE(another_user_gets_no_share),
        CASE(processes_beyond_the_limit_are_refused),
        CASE(port_is_free_without_the_option),
        CASE(port_is_free_once_the_last_member_has_gone),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
