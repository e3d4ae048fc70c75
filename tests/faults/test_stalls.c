/* A request that waits on a stopped peer says so, with no option. */
#include <unistd.h>

#include "support/support.h"

#define expect_stall(...) expect_explanation("has waited for a second", "stopped", __VA_ARGS__)

static void it_is_said_once_after_a_second(void)
{
    uint64_t id = 0;

    connect_pair();
    on (initiator) {
        perform(initiator, IBV_WR_RDMA_WRITE, 8);
        stop_child(target_process());

        uint64_t start = now_ms();

        /* It finds no receive, and so needs the peer on every route. */
        id = post_send(initiator, IBV_WR_SEND, 8);

        /* Later requests must not put it off. */
        for (int i = 0; i < 50 && !count_explanations(""); i++) {
            usleep(100000);
            post_send(initiator, IBV_WR_RDMA_WRITE, 8);
        }
        check_equal(count_explanations(""), 1);
        check(now_ms() - start >= 1000);
        expect_stall("SEND", decimal(id), hex(initiator->qp->qp_num),
                     is_between_hosts() ? "may be stopped" : "is stopped");
        post_send(initiator, IBV_WR_RDMA_WRITE, 8);
        usleep(300000);
        check_equal(count_explanations(""), 1);
        resume_child(target_process());
    }
    on (target)
        post_receive(target, 0, 8);
    on (initiator) {
        for (uint64_t next = id; next <= initiator->last_id; next++)
            expect_id(initiator->cq, IBV_WC_SUCCESS, next);
    }
}

static void a_peer_that_was_stopped_before_the_connection_is_named_too(void)
{
    open_pair();
    on (target)
        end_raise(target, IBV_QPS_RTS);
    on (initiator) {
        stop_child(target_process());
        end_raise(initiator, IBV_QPS_RTS);
        expect_stall(decimal(post_send(initiator, IBV_WR_SEND, 8)));
        resume_child(target_process());
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(it_is_said_once_after_a_second),
        CASE(a_peer_that_was_stopped_before_the_connection_is_named_too),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
