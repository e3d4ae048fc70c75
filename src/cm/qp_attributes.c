/* The attributes that take an id's queue pair from state to state. */
#include <errno.h>

#include "cm/id.h"

#define CALL "rdma_init_qp_attr"

#define TO_INIT (IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT)
#define TO_RTR (IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN)
#define TO_RTS (IBV_QP_STATE | IBV_QP_SQ_PSN)
#define RESPONDER (IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)
#define REQUESTER (IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC)

/* For INIT, RTR and RTS. */
static const int masks[][3] = {
    [IBV_QPT_RC] = {TO_INIT | IBV_QP_ACCESS_FLAGS, TO_RTR | RESPONDER, TO_RTS | REQUESTER},
    [IBV_QPT_UC] = {TO_INIT | IBV_QP_ACCESS_FLAGS, TO_RTR, TO_RTS},
    [IBV_QPT_UD] = {TO_INIT | IBV_QP_QKEY, IBV_QP_STATE, TO_RTS},
    [IBV_QPT_XRC_SEND] = {TO_INIT | IBV_QP_ACCESS_FLAGS, TO_RTR, TO_RTS | REQUESTER},
    [IBV_QPT_XRC_RECV] = {TO_INIT | IBV_QP_ACCESS_FLAGS, TO_RTR | RESPONDER,
                          TO_RTS | IBV_QP_TIMEOUT},
};

static unsigned access_flags(const struct vb_cm_id *id)
{
    if (id->state < VB_CM_REQUEST_SENT)
        return 0;
    if (!id->terms.serves_reads)
        return IBV_ACCESS_REMOTE_WRITE;
    return IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
}

static struct ibv_qp_attr datagram_attributes(const struct vb_cm_id *id, enum ibv_qp_state state)
{
    return (struct ibv_qp_attr){
        .qp_state = state,
        .qkey = RDMA_UDP_QKEY,
        .port_num = id->path.port->number,
    };
}

/* min_rnr_timer stays 0, which stands for 655 ms. */
static struct ibv_qp_attr connected_attributes(const struct vb_cm_id *id, enum ibv_qp_state state)
{
    const struct vb_cm_terms *terms = &id->terms;

    return (struct ibv_qp_attr){
        .qp_state = state,
        .path_mtu = id->path.mtu,
        .rq_psn = terms->receive_psn,
        .sq_psn = terms->send_psn,
        .dest_qp_num = terms->remote_qp_number,
        .qp_access_flags = access_flags(id),
        .ah_attr = vb_cm_address_vector(&id->path),
        .max_rd_atomic = terms->initiator_depth,
        .max_dest_rd_atomic = terms->responder_resources,
        .port_num = id->path.port->number,
        .timeout = terms->ack_timeout,
        .retry_cnt = terms->retry_count,
        .rnr_retry = terms->rnr_retry_count,
    };
}

static int fill(const struct vb_cm_id *id, enum ibv_qp_state state, struct ibv_qp_attr *attr,
                int *mask)
{
    if (state != IBV_QPS_INIT && state != IBV_QPS_RTR && state != IBV_QPS_RTS)
        return vb_refuse(EINVAL, CALL " was refused: qp_state is %d, and must be INIT, RTR or RTS",
                         state);
    if (!vb_cm_has_device(id))
        return vb_cm_refuse_state(id, CALL, "has a local address other than the wildcard");
    if (state != IBV_QPS_INIT && !vb_cm_is_datagram(id) && !id->terms.complete)
        return vb_cm_refuse_state(id, CALL " for RTR or RTS", "has heard from its peer");
    *attr =
        vb_cm_is_datagram(id) ? datagram_attributes(id, state) : connected_attributes(id, state);
    *mask = masks[id->qp_type][state - IBV_QPS_INIT];
    return 0;
}

int vb_cm_qp_attributes(struct vb_cm_id *id, enum ibv_qp_state state, struct ibv_qp_attr *attr,
                        int *mask)
{
    int error = vb_cm_enter(id, CALL, VB_CM_ANY_STATE, NULL);

    return error ? error : vb_cm_leave(fill(id, state, attr, mask));
}
