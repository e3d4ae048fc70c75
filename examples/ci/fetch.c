/* The code under test in docs/ci.md. It knows nothing of Verbatim. */
#include "fetch.h"

#include <errno.h>

static int await_read(struct ibv_cq *cq)
{
    struct ibv_wc wc;
    int count;

    while ((count = ibv_poll_cq(cq, 1, &wc)) == 0)
        ;
    if (count < 0)
        return EIO;
    if (wc.status == IBV_WC_SUCCESS)
        return 0;
    return wc.status == IBV_WC_REM_ACCESS_ERR ? EACCES : ECONNRESET;
}

int fetch(struct ibv_qp *qp, void *buffer, uint32_t length, uint64_t address, uint32_t rkey)
{
    struct ibv_mr *mr = ibv_reg_mr(qp->pd, buffer, length, IBV_ACCESS_LOCAL_WRITE);

    if (!mr)
        return errno;

    struct ibv_sge sge = {(uintptr_t)buffer, length, mr->lkey};
    struct ibv_send_wr wr = {
        .sg_list = &sge,
        .num_sge = 1,
        .opcode = IBV_WR_RDMA_READ,
        .send_flags = IBV_SEND_SIGNALED,
        .wr.rdma = {address, rkey},
    };
    struct ibv_send_wr *bad;
    int error = ibv_post_send(qp, &wr, &bad);

    if (!error)
        error = await_read(qp->send_cq);
    ibv_dereg_mr(mr);
    return error;
}
