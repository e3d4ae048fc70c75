/* Has a CQ that is smaller than its receive queue. Light traffic hides that. */
#include "../loopback.h"

int main(void)
{
    struct loopback loop = {.cq_size = 7};

    loopback_open(&loop);
    loopback_close(&loop);
    return 0;
}
