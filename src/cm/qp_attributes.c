/* The attributes that take an id's queue pair from state to state. */
#include <errno.h>

#include "cm/id.h"

#define TO_INIT (IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT)
#define TO_RTR (IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN)
#define TO_RTS (IBV_QP_STATE | IBV_QP_SQ_PSN)
#define RESPONDER (IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)
#define REQUESTER (IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC)

/* Each of these fills in what its state needs, and gives the mask. */
typedef int filler(const struct vb_cm_id *id, struct ibv_qp_attr *attr);

static int fill_without_peer(const struct vb_cm_id *id, struct ibv_qp_attr *attr)
{
    attr->port_num = id->path.port->number;
    if (!vb_cm_is_datagram(id))
        return TO_INIT | IBV_QP_ACCESS_FLAGS;
    attr->qkey = RDMA_UDP_QKEY;
    return TO_INIT | IBV_QP_QKEY;
}

static int fill_for_init(const struct vb_cm_id *id, struct ibv_qp_attr *attr)
{
    attr->qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
    if (id->terms.serves_reads)
        attr->qp_access_flags |= IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
    return fill_without_peer(id, attr);
}

/* min_rnr_timer stays 0, which stands for 655 ms. */
static int fill_for_rtr(const struct vb_cm_id *id, struct ibv_qp_attr *attr)
{
    attr->ah_attr = vb_cm_address_vector(&id->path);
    attr->path_mtu = id->path.mtu;
    attr->dest_qp_num = id->terms.remote_qp_number;
    attr->rq_psn = id->terms.receive_psn;
    if (id->qp_type != IBV_QPT_RC && id->qp_type != IBV_QPT_XRC_RECV)
        return TO_RTR;
    attr->max_dest_rd_atomic = id->terms.responder_resources;
    return TO_RTR | RESPONDER;
}

static int fill_for_rts(const struct vb_cm_id *id, struct ibv_qp_attr *attr)
{
    attr->sq_psn = id->terms.send_psn;
    if (id->qp_type == IBV_QPT_UC)
        return TO_RTS;
    attr->timeout = id->options.has_ack_timeout ? id->options.ack_timeout : id->path.ack_timeout;
    if (id->qp_type == IBV_QPT_XRC_RECV)
        return TO_RTS | IBV_QP_TIMEOUT;
    attr->retry_cnt = id->terms.retry_count;
    attr->rnr_retry = id->terms.rnr_retry_count;
    attr->max_rd_atomic = id->terms.initiator_depth;
    return TO_RTS | IBV_QP_TIMEOUT | REQUESTER;
}

/* Linux gives such an id the attributes of INIT, whichever state is asked for. */
static bool is_without_peer(const struct vb_cm_id *id)
{
    return vb_cm_is_datagram(id) ||
           (id->state < VB_CM_REQUEST_SENT && id->state != VB_CM_LISTENING);
}

static int check(const struct vb_cm_id *id, const char *call, enum ibv_qp_state state)
{
    if (!vb_cm_has_device(id))
        return vb_cm_refuse_state(id, call, "has a local address other than the wildcard");
    if (is_without_peer(id) && (unsigned)state <= IBV_QPS_ERR)
        return 0;
    if (state != IBV_QPS_INIT && state != IBV_QPS_RTR && state != IBV_QPS_RTS)
        return vb_refuse(EINVAL, "%s was refused: qp_state is %d, and must be INIT, RTR or RTS",
                         call, state);
    if (id->state == VB_CM_LISTENING || id->state > VB_CM_ESTABLISHED)
        return vb_cm_refuse_state(id, call, "is connecting or connected");
    if (id->state == VB_CM_REQUEST_SENT && state != IBV_QPS_INIT)
        return vb_cm_refuse_state(id, call, "has heard from its peer, for RTR or RTS");
    return 0;
}

int vb_cm_qp_attributes(struct vb_cm_id *id, const char *call, enum ibv_qp_state state,
                        struct ibv_qp_attr *attr, int *mask)
{
    static filler *const fillers[] = {
        [IBV_QPS_INIT] = fill_for_init, [IBV_QPS_RTR] = fill_for_rtr, [IBV_QPS_RTS] = fill_for_rts};
    int error = vb_cm_enter(id, call, VB_CM_ANY_STATE, NULL);

    if (error)
        return error;
    error = check(id, call, state);
    if (!error) {
        vb_cm_path_find_gid(id);
        *attr = (struct ibv_qp_attr){.qp_state = state};
        *mask = (is_without_peer(id) ? fill_without_peer : fillers[state])(id, attr);
    }
    return vb_cm_leave(error);
}
