/* Spaces its receives more closely than they are long. Short messages hide that. */
#include "../loopback.h"

int main(void)
{
    struct loopback loop = {0};

    loopback_open(&loop);
    for (size_t i = 0; i < 4; i++)
        must(post_receive(&loop.far, i, 64 * i, 100) == 0);
    loopback_close(&loop);
    return 0;
}
