/* Sends to a queue pair that has been reset: transport retries exceeded. */
#include "../loopback.h"

int main(void)
{
    struct loopback loop = {0};

    loopback_open(&loop);
    must(ibv_modify_qp(loop.far.qp, &(struct ibv_qp_attr){IBV_QPS_RESET}, IBV_QP_STATE) == 0);
    must(post_request(&loop, request_for(&loop, IBV_WR_RDMA_WRITE, 8)) == 0);
    must(await_completion(&loop.near) == IBV_WC_RETRY_EXC_ERR);
    loopback_close(&loop);
    return 0;
}
