/* Deregisters its buffer before the completion. A fast device is done with it by then. */
#include "../loopback.h"

int main(void)
{
    struct loopback loop = {0};

    loopback_open(&loop);
    must(post_request(&loop, request_for(&loop, IBV_WR_RDMA_WRITE, 64)) == 0);
    must(ibv_dereg_mr(loop.near.mr) == 0);
    loop.near.mr = NULL;
    await_completion(&loop.near);
    loopback_close(&loop);
    return 0;
}
