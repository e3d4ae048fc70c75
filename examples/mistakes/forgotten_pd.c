/* Allocates a protection domain that it never frees. */
#include "../loopback.h"

int main(void)
{
    struct loopback loop = {0};

    loopback_open(&loop);
    must(ibv_alloc_pd(loop.context));
    loopback_close(&loop);
    return 0;
}
