/* Sorts a flushed completion by its opcode, which only a successful one has. */
#include <stdio.h>

#include "../loopback.h"

int main(void)
{
    struct loopback loop = {0};
    struct ibv_qp_attr error = {.qp_state = IBV_QPS_ERR};
    struct ibv_wc wc;

    loopback_open(&loop);
    must(post_receive(&loop.far, 1, 0, 64) == 0);
    must(ibv_modify_qp(loop.far.qp, &error, IBV_QP_STATE) == 0);
    while (ibv_poll_cq(loop.far.cq, 1, &wc) == 0)
        ;
    if (wc.opcode != IBV_WC_RECV)
        printf("unknown opcode %#x\n", wc.opcode);
    loopback_close(&loop);
    return wc.opcode != IBV_WC_RECV;
}
