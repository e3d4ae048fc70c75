/* Never acknowledges an event, and exits without destroying the CQ, which would hang. */
#include "../loopback.h"

int main(void)
{
    struct loopback loop = {0};
    struct ibv_cq *cq;
    void *context;

    loopback_open(&loop);
    must(ibv_req_notify_cq(loop.near.cq, 0) == 0);
    must(post_request(&loop, request_for(&loop, IBV_WR_RDMA_WRITE, 8)) == 0);
    must(ibv_get_cq_event(loop.channel, &cq, &context) == 0);
    must(await_completion(&loop.near) == IBV_WC_SUCCESS);
    return 0;
}
