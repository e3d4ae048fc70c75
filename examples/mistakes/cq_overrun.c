/* Asks for more completions than the CQ holds, and polls none: it is overrun. */
#include "../loopback.h"

int main(void)
{
    struct loopback loop = {.cq_size = 3};
    struct ibv_async_event event;

    loopback_open(&loop);
    for (int i = 0; i < 8; i++)
        must(post_request(&loop, request_for(&loop, IBV_WR_RDMA_WRITE, 8)) == 0);
    must(ibv_get_async_event(loop.context, &event) == 0 && event.event_type == IBV_EVENT_CQ_ERR);
    ibv_ack_async_event(&event);
    loopback_close(&loop);
    return 0;
}
