/* For test_inspecting.py: leaves completions in CQs, prints the numbers of its QPs, and waits. */
#include <stdio.h>
#include <unistd.h>

#include "support/support.h"

static void reconnect(struct end *end)
{
    move_qp(end->qp, IBV_QPS_RESET);
    end_raise(end, IBV_QPS_RTS);
}

int main(void)
{
    struct end sender = default_end();
    struct end receiver = default_end();

    sender.cq_size = receiver.cq_size = 63;
    receiver.with_channel = true;
    connect_ends(&sender, &receiver);

    /* Receives that a reset drops must not be counted. */
    post_receive(&receiver, 0, 8);
    reconnect(&receiver);
    for (size_t i = 0; i < 8; i++)
        post_receive(&receiver, 8 * i, 8);
    check_equal(ibv_req_notify_cq(receiver.cq, true), 0);
    perform(&sender, IBV_WR_SEND, 8);
    expect_completion(receiver.cq, IBV_WC_SUCCESS);
    for (int i = 0; i < 3; i++)
        perform(&sender, IBV_WR_SEND, 8);
    post_send(&sender, IBV_WR_RDMA_WRITE, 8);
    post_send(&sender, IBV_WR_RDMA_WRITE, 8);
    check_equal(ibv_req_notify_cq(create_cq(receiver.context, 1, receiver.channel), false), 0);
    printf("[%u, %u]\n", sender.qp->qp_num, receiver.qp->qp_num);
    fflush(stdout);
    pause();
    return 0;
}
