/* Unreliable connections (UC). */
#include "qp/types/types.h"

#define AT_INIT (VB_QP_PLACE | IBV_QP_ACCESS_FLAGS)

const struct vb_qp_type vb_uc = {
    .transport =
        {
            .qpc = {vb_qp_raise_event, vb_qp_enter_error},
            .transport = VB_UC,
            .partner = VB_UC,
            .opcodes = VB_UNRELIABLE_OPCODES,
            .served_opcodes = VB_UNRELIABLE_OPCODES,
            .has_one_peer = true,
            .advance = vb_sender_advance,
            .complete = vb_sender_complete,
            .fail_requester = vb_sender_fail_queue,
            .reroute = vb_sender_reroute,
        },
    .verbs_type = IBV_QPT_UC,
    .has_send_queue = true,
    .has_receives = true,
    .goes_direct = true,
    .goes_by_roce = true,
    .shares_receives = true,
    .rules.masks =
        {
            [VB_RESET_TO_INIT] = {AT_INIT},
            [VB_INIT_TO_INIT] = {0, AT_INIT},
            [VB_INIT_TO_RTR] = {VB_QP_PATH, VB_QP_READYING},
            [VB_RTR_TO_RTS] = {IBV_QP_SQ_PSN, VB_QP_RUNNING},
            [VB_RTS_TO_RTS] = {0, VB_QP_RUNNING},
            [VB_RTS_TO_SQD] = {0, IBV_QP_EN_SQD_ASYNC_NOTIFY},
            [VB_SQD_TO_RTS] = {0, VB_QP_RUNNING},
            [VB_SQD_TO_SQD] = {0, VB_QP_DRAINED},
            [VB_SQE_TO_RTS] = {0, IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS},
        },
    .offer = vb_qp_offer_queues,
};
