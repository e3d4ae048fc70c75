/* A process that forks while it has connections and registered memory. */
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/support.h"

static void child_gets_a_snapshot_and_the_parent_keeps_the_region(void)
{
    const size_t size = target->size;
    struct peer child = {0};

    connect_pair();
    on (target) {
        fill_pattern(target->buffer, size, 1);
        if (fork_peer(&child)) {
            meet(child);
            check_pattern(target->buffer, size, 1);
            fill_pattern(target->buffer, size, 3);
            finish_process();
        }
    }
    on (initiator) {
        fill_pattern(initiator->buffer, size, 2);
        perform(initiator, IBV_WR_RDMA_WRITE, size);
    }
    on (target) {
        meet(child);
        join_child(child);
        check_pattern(target->buffer, size, 2);
        fill_pattern(target->buffer, size, 4);
    }
    on (initiator) {
        perform(initiator, IBV_WR_RDMA_READ, size);
        check_pattern(initiator->buffer, size, 4);
    }
}

static void greet_parent(struct peer parent)
{
    struct end end = default_end();

    end_connect(&end, parent);
    fill_pattern(end.buffer, end.size, 1);
    perform(&end, IBV_WR_SEND, end.size);
}

static void child_opens_the_device_afresh(void)
{
    connect_pair();
    check_transfer(IBV_WR_SEND, 8);
    on (target) {
        struct peer child = spawn(greet_parent);
        struct end end = end_beside(target);

        end_connect(&end, child);
        post_receive(&end, 0, end.size);
        expect_completion(end.cq, IBV_WC_SUCCESS);
        check_pattern(end.buffer, end.size, 1);
        join_child(child);
    }
    check_transfer(IBV_WR_SEND, 8);
}

static void fork_and_exit(void)
{
    pid_t pid = fork_dependent();
    int status;

    if (pid == 0)
        _exit(EXIT_SUCCESS);
    check_equal(waitpid(pid, &status, 0), pid);
    check_equal(status, 0);
}

static const struct preparation {
    const char *name;
    bool fork_init;
} preparations[] = {{"plain", false}, {"after ibv_fork_init", true}};

static void traffic_goes_on_across_forks(void)
{
    struct traffic flow = new_traffic(default_end());
    struct traffic *flows[] = {&flow};
    struct peer peer = spawn(traffic_partner);

    if (((const struct preparation *)case_row())->fork_init)
        check_equal(ibv_fork_init(), 0);
    end_connect(&flow.end, peer);
    traffic_start(&flow);
    for (int i = 0; i < 20; i++) {
        fork_and_exit();
        traffic_advance(flows, 1, 10);
    }
    meet(peer);
}

static void child_does_not_keep_a_dead_parent_reachable(void)
{
    int lifeline[2];

    require_verbatim("a kernel device lives on in inherited descriptors");
    check_equal(pipe(lifeline), 0);
    initiator->attr.timeout = 8;
    connect_pair();
    check_transfer(IBV_WR_SEND, 8);
    on (target) {
        char byte;

        close(lifeline[1]);
        /* It outlives the target, and ends with the initiator. */
        if (fork() == 0)
            _exit(read(lifeline[0], &byte, 1) != 0);
    }
    on (initiator) {
        kill_target();
        prepare(initiator, IBV_WR_SEND, 8);
        complete(initiator, IBV_WC_RETRY_EXC_ERR);
    }
}

static void exec_ends_the_connections(void)
{
    struct end end = default_end();
    struct peer peer;
    bool in_child = fork_peer(&peer);

    end.attr.timeout = 8;
    end_connect(&end, peer);
    if (in_child) {
        execlp("sleep", "sleep", "60", NULL);
        fail_case("cannot run sleep");
    }
    prepare(&end, IBV_WR_SEND, 8);
    complete(&end, IBV_WC_RETRY_EXC_ERR);
    kill_child(peer);
}

/* As exit handlers and destructors do in a child. */
static void child_cannot_disturb_inherited_objects(void)
{
    struct peer child;

    require_verbatim("on a kernel device, the child would destroy them for both");
    connect_pair();
    on (target) {
        if (fork_peer(&child)) {
            prepare(target, IBV_WR_RDMA_WRITE, 8);
            check(try_post(target) > 0);
            expect_explanation("fork");
            check(ibv_poll_cq(target->cq, 1, &(struct ibv_wc){0}) < 0);
            ibv_destroy_qp(target->qp);
            ibv_dereg_mr(target->mr);
            ibv_destroy_cq(target->cq);
            ibv_dealloc_pd(target->pd);
            ibv_close_device(target->context);
            finish_process();
        }
        join_child(child);
    }
    for (size_t i = 0; i < COUNT_OF(rc_operations); i++)
        check_transfer(rc_operations[i].opcode, 8);
}

static void unpolled_message_survives_a_fork(void)
{
    struct peer child;

    connect_pair();
    on (target)
        post_receive(target, 0, 8);
    on (initiator) {
        fill_pattern(initiator->buffer, 8, 1);
        perform(initiator, IBV_WR_SEND, 8);
    }
    on (target) {
        if (fork_peer(&child))
            finish_process();
        expect_completion(target->cq, IBV_WC_SUCCESS);
        check_pattern(target->buffer, 8, 1);
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(child_gets_a_snapshot_and_the_parent_keeps_the_region),
        CASE(child_opens_the_device_afresh),
        CASE_FOR_EACH(traffic_goes_on_across_forks, preparations),
        CASE(child_does_not_keep_a_dead_parent_reachable),
        CASE(exec_ends_the_connections),
        CASE(child_cannot_disturb_inherited_objects),
        CASE(unpolled_message_survives_a_fork),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
