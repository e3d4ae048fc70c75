/* Allows itself four READs in flight, where its peer has resources for one. */
#include "../loopback.h"

int main(void)
{
    struct loopback loop = {.max_rd_atomic = 4};
    struct request reads[2];
    struct ibv_send_wr *bad;

    loopback_open(&loop);
    for (int i = 0; i < 2; i++) {
        reads[i] = request_for(&loop, IBV_WR_RDMA_READ, 64);
        reads[i].wr.sg_list = &reads[i].sge;
    }
    reads[0].wr.next = &reads[1].wr;
    must(ibv_post_send(loop.near.qp, &reads[0].wr, &bad) == 0);
    must(await_completion(&loop.near) == IBV_WC_SUCCESS);
    must(await_completion(&loop.near) == IBV_WC_SUCCESS);
    loopback_close(&loop);
    return 0;
}
