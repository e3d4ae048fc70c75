/* Sends before the peer has posted a receive: RNR retries exceeded. */
#include "../loopback.h"

int main(void)
{
    struct loopback loop = {0};

    loopback_open(&loop);
    must(post_request(&loop, request_for(&loop, IBV_WR_SEND, 8)) == 0);
    must(await_completion(&loop.near) == IBV_WC_RNR_RETRY_EXC_ERR);
    loopback_close(&loop);
    return 0;
}
