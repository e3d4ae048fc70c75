/* Fills its buffer again before the completion. A fast device has read it by then. */
#include <string.h>

#include "../loopback.h"

int main(void)
{
    struct loopback loop = {0};

    loopback_open(&loop);
    must(post_request(&loop, request_for(&loop, IBV_WR_RDMA_WRITE, 64)) == 0);
    memset(loop.near.buffer, 'x', 64);
    must(await_completion(&loop.near) == IBV_WC_SUCCESS);
    loopback_close(&loop);
    return 0;
}
