/* Never asks for a completion, so no slot comes free: ibv_post_send is refused. */
#include <errno.h>

#include "../loopback.h"

int main(void)
{
    struct loopback loop = {0};
    int error;

    loopback_open(&loop);

    struct request write = request_for(&loop, IBV_WR_RDMA_WRITE, 8);

    write.wr.send_flags = 0;
    while ((error = post_request(&loop, write)) == 0)
        ;
    must(error == ENOMEM);
    loopback_close(&loop);
    return 0;
}
