/* Waits for a message on a queue pair that the peer's mistake has broken: flushed. */
#include "../loopback.h"

int main(void)
{
    struct loopback loop = {0};

    loopback_open(&loop);
    must(post_receive(&loop.far, 1, 0, 8) == 0);

    struct request write = request_for(&loop, IBV_WR_RDMA_WRITE, 8);

    write.wr.wr.rdma.remote_addr = 0;
    must(post_request(&loop, write) == 0);
    must(await_completion(&loop.far) == IBV_WC_WR_FLUSH_ERR);
    loopback_close(&loop);
    return 0;
}
