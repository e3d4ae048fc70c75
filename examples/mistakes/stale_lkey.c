/* Keeps a request past the deregistration of its region: a local protection error. */
#include "../loopback.h"

int main(void)
{
    struct loopback loop = {0};

    loopback_open(&loop);

    struct request write = request_for(&loop, IBV_WR_RDMA_WRITE, 8);

    must(ibv_dereg_mr(loop.near.mr) == 0);
    loop.near.mr = NULL;
    must(post_request(&loop, write) == 0);
    must(await_completion(&loop.near) == IBV_WC_LOC_PROT_ERR);
    loopback_close(&loop);
    return 0;
}
