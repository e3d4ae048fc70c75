/* Has a CQ that is smaller than its receive queue. Light traffic hides that. */
#include "../loopback.h"

int main(void)
{
    struct loopback loop = {.cq_size = 7};

    loopback_open(&loop);
    must(post_receive(&loop.far, 0, 0, 64) == 0);
    must(post_request(&loop, request_for(&loop, IBV_WR_SEND, 64)) == 0);
    must(await_completion(&loop.far) == IBV_WC_SUCCESS);
    must(await_completion(&loop.near) == IBV_WC_SUCCESS);
    loopback_close(&loop);
    return 0;
}
