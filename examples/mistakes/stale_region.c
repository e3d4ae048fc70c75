/* Keeps a region for memory that has been given back and mapped again, as a naive cache does. */
#include <string.h>
#include <sys/mman.h>

#include "../loopback.h"

int main(void)
{
    struct loopback loop = {0};

    loopback_open(&loop);
    memcpy(loop.near.buffer, "old", 4);
    must(mmap(loop.near.buffer, BUFFER_SIZE, PROT_READ | PROT_WRITE,
              MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == loop.near.buffer);
    memcpy(loop.near.buffer, "new", 4);
    must(post_request(&loop, request_for(&loop, IBV_WR_RDMA_WRITE, 4)) == 0);
    must(await_completion(&loop.near) == IBV_WC_SUCCESS);
    loopback_close(&loop);
    return 0;
}
