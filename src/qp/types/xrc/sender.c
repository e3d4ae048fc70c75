/* XRC send queue pairs, which go to the process of whichever SRQ a request names. */
#include "qp/types/xrc/internal.h"

static void read_request(struct vb_wqe *wqe, const struct ibv_send_wr *wr)
{
    wqe->srq = wr->qp_type.xrc.remote_srqn & VB_QPN_MASK;
}

/* If no process has the SRQ, the request goes to the target, which says so. */
static enum vb_step aim(struct vb_sender *sender, const struct vb_wqe *wqe, bool has_progress_lock)
{
    struct vb_requester *requester = &sender->requester;
    struct vb_remote_host *host = requester->peer.route.host;

    if (!host || vb_requester_will_lose_try(requester))
        return VB_GO_ON;

    struct vb_path *path = vb_path_to_srq(host, wqe->srq);

    if (!path && !has_progress_lock)
        return VB_NEED_PROGRESS_LOCK;
    if (!path)
        path = vb_path_dial_srq(host, wqe->srq, requester->peer.qp_number);
    if (path && path == requester->path)
        return VB_GO_ON;
    if (vb_sq_has_in_flight(&requester->sq))
        return VB_WAIT;
    vb_requester_set_path(requester, path);
    if (requester->sequence != VB_AT_START)
        requester->sequence = VB_TO_ANNOUNCE;
    return VB_GO_ON;
}

const struct vb_qp_type vb_xrc_sender = {
    .transport =
        {
            .qpc = {vb_qp_raise_event, vb_qp_enter_error},
            .transport = VB_XRC_SEND,
            .partner = VB_XRC_RECV,
            .opcodes = VB_RELIABLE_OPCODES,
            .is_reliable = true,
            .has_one_peer = true,
            .roams = true,
            .announces_psns = true,
            .advance = vb_sender_advance,
            .complete = vb_sender_complete,
            .fail_requester = vb_sender_fail_qp,
            .reroute = vb_sender_reroute,
        },
    .verbs_type = IBV_QPT_XRC_SEND,
    .has_send_queue = true,
    .rules =
        {
            .masks =
                {
                    [VB_RESET_TO_INIT] = {VB_XRC_AT_INIT},
                    [VB_INIT_TO_INIT] = {0, VB_XRC_AT_INIT},
                    [VB_INIT_TO_RTR] = {VB_QP_PATH, VB_QP_READYING},
                    [VB_RTR_TO_RTS] = {IBV_QP_SQ_PSN | VB_QP_REQUESTING, VB_QP_RUNNING},
                    [VB_RTS_TO_RTS] = {0, VB_QP_RUNNING},
                    [VB_RTS_TO_SQD] = {0, IBV_QP_EN_SQD_ASYNC_NOTIFY},
                    [VB_SQD_TO_RTS] = {0, VB_QP_RUNNING},
                    [VB_SQD_TO_SQD] = {0, VB_QP_DRAINED | IBV_QP_PORT | VB_QP_REQUESTING},
                },
            .ignored = VB_QP_RESPONDING,
        },
    .read_request = read_request,
    .aim = aim,
};
