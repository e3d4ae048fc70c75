/* Posts a receive 20 ms late, with the min_rnr_timer that the connection manager leaves: 0. */
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "../loopback.h"

static long milliseconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

int main(void)
{
    struct loopback loop = {0};
    struct ibv_qp_attr longest = {.min_rnr_timer = 0};

    loopback_open(&loop);
    must(ibv_modify_qp(loop.far.qp, &longest, IBV_QP_MIN_RNR_TIMER) == 0);

    long start = milliseconds();

    must(post_request(&loop, request_for(&loop, IBV_WR_SEND, 8)) == 0);
    for (int i = 0; i < 20; i++) {
        must(ibv_poll_cq(loop.near.cq, 1, &(struct ibv_wc){0}) == 0);
        usleep(1000);
    }
    must(post_receive(&loop.far, 1, 0, 8) == 0);
    must(await_completion(&loop.near) == IBV_WC_SUCCESS);

    long taken = milliseconds() - start;

    if (taken > 650)
        printf("the send took %ld ms\n", taken);
    loopback_close(&loop);
    return taken > 650;
}
