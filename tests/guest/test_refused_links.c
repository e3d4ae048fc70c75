/* A peer that cannot take a link fails the request within its budget, and nobody spins. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "cm/fixture.h"
#include "guest/fixture.h"

#define OTHER_USER 65534
/* With a retry_cnt of 7. */
#define TIMEOUT 14
#define BUDGET_MS 537
/* For a loaded machine. */
#define SLACK_MS 1500
/* A spin would use most of the budget. */
#define MOST_CPU_US 150000

static void leave_no_descriptor(void)
{
    leave_descriptors(0);
}

static void leave_one_descriptor(void)
{
    leave_descriptors(1);
}

static void leave_no_address_space(void)
{
    FILE *file = fopen("/proc/self/statm", "re");
    char line[128];
    struct rlimit limit;

    require_one_host("a link maps nothing");
    if (is_sanitized())
        skip_case("the sanitizer needs address space");
    check(file && fgets(line, sizeof(line), file));
    fclose(file);
    check_equal(getrlimit(RLIMIT_AS, &limit), 0);
    limit.rlim_cur = strtoul(line, NULL, 10) * page_size() + 256 * KIB;
    check_equal(setrlimit(RLIMIT_AS, &limit), 0);
}

static void give_up_root(void)
{
    require_one_host("the key admits every user");
    become_user(OTHER_USER);
}

static const struct obstacle {
    const char *name;
    void (*raise)(void);
    void (*clear)(void);
    const char *reason;
} obstacles[] = {
    {"no descriptor", leave_no_descriptor, restore_descriptors, "out of descriptors"},
    {"one descriptor", leave_one_descriptor, restore_descriptors, "descriptors|open files"},
    {"no address space", leave_no_address_space, NULL, "memory"},
    {"another user", give_up_root, NULL, "belongs to user"},
};

static void request_fails_within_its_budget(void)
{
    const struct obstacle *obstacle = case_row();
    uint64_t cpu = 0;

    initiator->attr.timeout = TIMEOUT;
    initiator->attr.retry_cnt = 7;
    open_pair();
    /* In INIT it dials nobody, so no link is made the other way. */
    on (target) {
        end_raise(target, IBV_QPS_INIT);
        obstacle->raise();
        cpu = cpu_us();
    }
    on (initiator) {
        end_raise(initiator, IBV_QPS_RTS);

        uint64_t start = now_ms();

        cpu = cpu_us();
        prepare(initiator, IBV_WR_RDMA_WRITE, 8);
        post(initiator);
        while (qp_state(initiator->qp) != IBV_QPS_ERR && now_ms() - start < BUDGET_MS + SLACK_MS)
            usleep(10000);
        check_equal(qp_state(initiator->qp), IBV_QPS_ERR);
        check(cpu_us() - cpu < MOST_CPU_US);
        expect_completion(initiator->cq, IBV_WC_RETRY_EXC_ERR);
        expect_explanation(obstacle->reason);
    }
    on (target) {
        check(cpu_us() - cpu < MOST_CPU_US);
        if (obstacle->clear)
            obstacle->clear();
    }
}

static void request_succeeds_if_the_obstacle_goes_in_time(void)
{
    initiator->attr.timeout = 16;
    open_pair();
    on (target)
        leave_descriptors(0);
    on (initiator) {
        end_raise(initiator, IBV_QPS_RTS);
        prepare(initiator, IBV_WR_ATOMIC_FETCH_AND_ADD, 8)->wr.atomic.compare_add = 1;
        post(initiator);
        usleep(100000);
    }
    on (target) {
        memset(target->buffer, 0, 8);
        restore_descriptors();
        end_raise(target, IBV_QPS_RTS);
    }
    on (initiator)
        expect_completion(initiator->cq, IBV_WC_SUCCESS);
    on (target)
        check_equal(*(uint64_t *)target->buffer, 1);
}

static void connection_request_ends_in_an_event(void)
{
    struct side side = start_sides(RDMA_PS_TCP, LOOPBACK);
    struct rdma_cm_event *event;

    if (side.is_server)
        leave_descriptors(0);
    meet(side.peer);
    if (!side.is_server) {
        check_ok(rdma_connect(side.id, bare_terms()));
        check(is_readable(side.channel->fd, PATIENCE_MS));
        check_ok(rdma_get_cm_event(side.channel, &event));
        check(event->event == RDMA_CM_EVENT_REJECTED || event->event == RDMA_CM_EVENT_UNREACHABLE);
        check_ok(rdma_ack_cm_event(event));
    }
    meet(side.peer);
    if (side.is_server)
        restore_descriptors();
}

static void peers_that_both_give_up_root_still_meet(void)
{
    open_pair();
    on (target)
        become_user(OTHER_USER);
    on (initiator)
        become_user(OTHER_USER);
    on (target)
        end_raise(target, IBV_QPS_RTS);
    on (initiator)
        end_raise(initiator, IBV_QPS_RTS);
    check_transfer(IBV_WR_SEND, KIB);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(request_fails_within_its_budget, obstacles),
        CASE(request_succeeds_if_the_obstacle_goes_in_time),
        CASE(connection_request_ends_in_an_event),
        CASE(peers_that_both_give_up_root_still_meet),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
