/* A fault closes the direct routes only for what it concerns, and only while it lasts. */
#include "faults/fixture.h"
#include "qp/qp.h"
#include "support/support.h"

static struct end sender;
static struct end receiver;

static void open_ends(void)
{
    setenv("VERBATIM_ROUTE", "auto", 1);
    sender = receiver = default_end();
    connect_ends(&sender, &receiver);
}

/* Returns whether the request succeeded on a direct route. */
static bool goes_direct(enum ibv_wr_opcode opcode)
{
    const struct vb_stats *stats = vb_qp_of(sender.qp)->qpc.stats;
    uint64_t framed = stats->framed.packets;

    if (opcode == IBV_WR_SEND)
        post_receive(&receiver, 0, 8);
    perform(&sender, opcode, 8);
    if (opcode == IBV_WR_SEND)
        expect_completion(receiver.cq, IBV_WC_SUCCESS);
    return stats->framed.packets == framed;
}

static const struct harmless {
    const char *name;
} harmless[] = {
    {"write:always:delay=1ms"}, {"read:always:REM_ACCESS_ERR"}, {"ibv_poll_cq:nth=4000000000:EIO"},
    {"qp:nth=1000:fatal"},      {"port:after=1000s:down"},      {"recv:after=1000s:LOC_LEN_ERR"},
};

static void fault_on_something_else_closes_nothing(void)
{
    open_ends();
    add_fault("%s", ((const struct harmless *)case_row())->name);
    check(goes_direct(IBV_WR_RDMA_WRITE));
    check(goes_direct(IBV_WR_SEND));
}

static void request_that_has_been_repeated_is_still_struck(void)
{
    open_ends();
    for (int i = 0; i < 3; i++)
        check(goes_direct(IBV_WR_RDMA_WRITE));
    add_fault("write:nth=2:REM_ACCESS_ERR");
    check(goes_direct(IBV_WR_RDMA_WRITE));
    prepare(&sender, IBV_WR_RDMA_WRITE, 8);
    complete(&sender, IBV_WC_REM_ACCESS_ERR);
    expect_state(receiver.qp, IBV_QPS_ERR);
}

static void fault_on_receives_closes_only_those_until_it_is_removed(void)
{
    struct verbatim_fault *fault;

    open_ends();
    check(goes_direct(IBV_WR_SEND));
    check_equal(verbatim_fault_add("recv:nth=1000:LOC_LEN_ERR", &fault), 0);
    check(!goes_direct(IBV_WR_SEND));
    check(goes_direct(IBV_WR_RDMA_WRITE));
    verbatim_fault_remove(fault);
    check(goes_direct(IBV_WR_SEND));
}

static void fault_on_receives_follows_its_clock(void)
{
    open_ends();
    add_fault("recv:nth=4000000000,after=50ms,for=1s:LOC_LEN_ERR");
    wait_until(!goes_direct(IBV_WR_SEND));
    wait_until(goes_direct(IBV_WR_SEND));
}

static void spent_fault_on_receives_closes_nothing(void)
{
    struct end first = default_end();
    struct end second = default_end();

    open_ends();
    connect_ends(&first, &second);
    add_fault("recv:nth=1:LOC_LEN_ERR");
    post_receive(&second, 0, 8);
    post_send(&first, IBV_WR_SEND, 8);
    expect_completion(second.cq, IBV_WC_LOC_LEN_ERR);
    wait_until(goes_direct(IBV_WR_SEND));
}

static void routes_open_again_with_their_port(void)
{
    struct verbatim_fault *fault;

    open_ends();
    check(goes_direct(IBV_WR_RDMA_WRITE));
    check_equal(verbatim_fault_add("port:now:down", &fault), 0);
    post_send(&sender, IBV_WR_RDMA_WRITE, 8);
    expect_no_completion(sender.cq);
    verbatim_fault_remove(fault);
    expect_completion(sender.cq, IBV_WC_SUCCESS);
    check(goes_direct(IBV_WR_RDMA_WRITE));
    check(goes_direct(IBV_WR_SEND));
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(fault_on_something_else_closes_nothing, harmless),
        CASE(request_that_has_been_repeated_is_still_struck),
        CASE(fault_on_receives_closes_only_those_until_it_is_removed),
        CASE(fault_on_receives_follows_its_clock),
        CASE(spent_fault_on_receives_closes_nothing),
        CASE(routes_open_again_with_their_port),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
