/* Forgets that a datagram comes after 40 bytes of header: it vanishes. */
#include "../loopback.h"

int main(void)
{
    struct loopback loop = {.type = IBV_QPT_UD};

    loopback_open(&loop);
    must(post_receive(&loop.far, 1, 0, 64) == 0);
    must(post_request(&loop, request_for(&loop, IBV_WR_SEND, 64)) == 0);
    /* A shorter one fits, which shows that the first is gone. */
    must(post_request(&loop, request_for(&loop, IBV_WR_SEND, 8)) == 0);
    must(await_completion(&loop.far) == IBV_WC_SUCCESS);
    loopback_close(&loop);
    return 0;
}
