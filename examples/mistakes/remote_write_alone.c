/* Lets peers write, and not itself: ibv_reg_mr is refused. */
#include "../loopback.h"

int main(void)
{
    struct loopback loop = {0};

    loopback_open(&loop);
    must(!ibv_reg_mr(loop.pd, loop.near.buffer, BUFFER_SIZE, IBV_ACCESS_REMOTE_WRITE));
    loopback_close(&loop);
    return 0;
}
