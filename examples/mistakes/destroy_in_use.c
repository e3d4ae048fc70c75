/* Destroys a CQ before its queue pair: EBUSY. */
#include <errno.h>

#include "../loopback.h"

int main(void)
{
    struct loopback loop = {0};

    loopback_open(&loop);
    must(ibv_destroy_cq(loop.near.cq) == EBUSY);
    loopback_close(&loop);
    return 0;
}
