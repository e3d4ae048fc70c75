/* Sends more than the receive has room for: an invalid request, and a local length error. */
#include "../loopback.h"

int main(void)
{
    struct loopback loop = {0};

    loopback_open(&loop);
    must(post_receive(&loop.far, 1, 0, 64) == 0);
    must(post_request(&loop, request_for(&loop, IBV_WR_SEND, 100)) == 0);
    must(await_completion(&loop.near) == IBV_WC_REM_INV_REQ_ERR);
    must(await_completion(&loop.far) == IBV_WC_LOC_LEN_ERR);
    loopback_close(&loop);
    return 0;
}
