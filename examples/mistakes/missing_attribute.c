/* Leaves a bit out of the mask: ibv_modify_qp gives EINVAL. */
#include <errno.h>

#include "../loopback.h"

int main(void)
{
    struct loopback loop = {0};
    struct ibv_qp_attr attr = {IBV_QPS_RESET, .port_num = 1};

    loopback_open(&loop);
    must(ibv_modify_qp(loop.near.qp, &attr, IBV_QP_STATE) == 0);
    attr.qp_state = IBV_QPS_INIT;
    must(ibv_modify_qp(loop.near.qp, &attr, IBV_QP_STATE | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS) ==
         EINVAL);
    loopback_close(&loop);
    return 0;
}
