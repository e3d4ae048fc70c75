/* Gives its buffer back to the system before the completion. */
#include <sys/mman.h>

#include "../loopback.h"

int main(void)
{
    struct loopback loop = {0};

    loopback_open(&loop);
    must(post_request(&loop, request_for(&loop, IBV_WR_RDMA_WRITE, 64)) == 0);
    must(munmap(loop.near.buffer, BUFFER_SIZE) == 0);
    loop.near.buffer = NULL;
    await_completion(&loop.near);
    loopback_close(&loop);
    return 0;
}
