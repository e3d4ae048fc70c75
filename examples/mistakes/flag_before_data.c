/* Takes a flag as proof that the data before it has landed, in a region with relaxed ordering. */
#include <stdio.h>

#include "../loopback.h"

#define FLAG 4096

int main(void)
{
    struct loopback loop = {.access = IBV_ACCESS_RELAXED_ORDERING};
    bool is_torn = false;

    loopback_open(&loop);

    volatile char *far = loop.far.buffer;
    struct request data = request_for(&loop, IBV_WR_RDMA_WRITE, 1);
    struct request flag = data;

    data.wr.send_flags = 0;
    flag.wr.wr.rdma.remote_addr += FLAG;
    for (char round = 1; round < 127 && !is_torn; round++) {
        loop.near.buffer[0] = round;
        must(post_request(&loop, data) == 0 && post_request(&loop, flag) == 0);
        while (far[FLAG] != round)
            ibv_poll_cq(loop.far.cq, 1, &(struct ibv_wc){0});
        is_torn = far[0] != round;
        must(await_completion(&loop.near) == IBV_WC_SUCCESS);
    }
    if (is_torn)
        puts("the flag is set, and the data is old");
    loopback_close(&loop);
    return is_torn;
}
