/* Writes 8 bytes past the end of the peer's region: a remote access error. */
#include "../loopback.h"

int main(void)
{
    struct loopback loop = {0};

    loopback_open(&loop);

    struct request write = request_for(&loop, IBV_WR_RDMA_WRITE, BUFFER_SIZE);

    write.wr.wr.rdma.remote_addr += 8;
    must(post_request(&loop, write) == 0);
    must(await_completion(&loop.near) == IBV_WC_REM_ACCESS_ERR);
    loopback_close(&loop);
    return 0;
}
