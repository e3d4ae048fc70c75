/* Polls, arms and sleeps, without the second poll that finds what came in between. */
#include <poll.h>

#include "../loopback.h"

int main(void)
{
    struct loopback loop = {0};
    bool was_woken = true;
    struct ibv_wc wc;
    struct ibv_cq *cq;
    void *context;

    loopback_open(&loop);
    for (int round = 0; round < 100 && was_woken; round++) {
        must(post_request(&loop, request_for(&loop, IBV_WR_RDMA_WRITE, 8)) == 0);
        while (ibv_poll_cq(loop.near.cq, 1, &wc) == 0) {
            must(ibv_req_notify_cq(loop.near.cq, 0) == 0);
            was_woken = poll(&(struct pollfd){loop.channel->fd, POLLIN}, 1, 500) == 1;
            if (was_woken && ibv_get_cq_event(loop.channel, &cq, &context) == 0)
                ibv_ack_cq_events(cq, 1);
        }
    }
    loopback_close(&loop);
    return 0;
}
