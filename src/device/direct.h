/*
 * The mapped and copy routes: the posting thread does the work of both adapters.
 *
 * It only ever succeeds. Whatever is out of the ordinary, from a missing receive to a bad key, is
 * left untouched for the message route, so that failures are judged in one place.
 */
#pragma once

#include "device/path.h"
#include "device/requester.h"

/* Maps the peer's queues, if it has offered a session that fits. */
bool vb_direct_open(struct vb_qp *qp);

bool vb_direct_write(struct vb_qp *qp, const struct ibv_send_wr *wr, uint32_t length);
bool vb_direct_send(struct vb_qp *qp, const struct ibv_send_wr *wr, uint32_t length);
bool vb_direct_other(struct vb_qp *qp, const struct ibv_send_wr *wr, uint32_t length);

/* Returns whether the request has been executed. No earlier one is unfinished. Holds the lock. */
VB_INLINE bool vb_direct_execute(struct vb_qp *qp, const struct ibv_send_wr *wr, uint32_t length)
{
    const struct vb_direct *direct = &qp->requester.direct;

    if (vb_unlikely(!direct->session ||
                    vb_load_relaxed(&direct->record->session) != direct->session) &&
        (!qp->requester.may_go_direct || !vb_direct_open(qp)))
        return false;
    if (wr->opcode == IBV_WR_RDMA_WRITE)
        return vb_direct_write(qp, wr, length);
    if (wr->opcode == IBV_WR_SEND)
        return vb_direct_send(qp, wr, length);
    return vb_direct_other(qp, wr, length);
}
