/* The queue pair state machine: which transitions there are, and which attributes each takes. */
#pragma once

#include "execute/qpc.h"

struct vb_qp_type;

/* Any state may also go to RESET, and any but RESET to ERR, with no attributes. */
enum vb_transition {
    VB_RESET_TO_INIT,
    VB_INIT_TO_INIT,
    VB_INIT_TO_RTR,
    VB_RTR_TO_RTS,
    VB_RTS_TO_RTS,
    VB_RTS_TO_SQD,
    VB_SQD_TO_RTS,
    VB_SQD_TO_SQD,
    VB_SQE_TO_RTS,
    VB_TRANSITION_COUNT,
};

/* A type's part of the state machine. Its masks are those of ibv_modify_qp. */
struct vb_rules {
    struct {
        int required;
        int optional;
    } masks[VB_TRANSITION_COUNT];
    int ignored; /* the kernel drops these, so that programs can use RC's masks */
    /* NULL if it has every transition. */
    bool (*allows)(enum ibv_qp_state from, enum ibv_qp_state to);
};

/* Groups of attributes that types share. */
#define VB_QP_PLACE (IBV_QP_PKEY_INDEX | IBV_QP_PORT)
#define VB_QP_PATH (IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN)
#define VB_QP_RESPONDING (IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)
#define VB_QP_REQUESTING                                                                           \
    (IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC)
#define VB_QP_READYING (IBV_QP_ACCESS_FLAGS | IBV_QP_ALT_PATH | IBV_QP_PKEY_INDEX)
#define VB_QP_RUNNING                                                                              \
    (IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE)
#define VB_QP_DRAINED (VB_QP_READYING | IBV_QP_AV | IBV_QP_PATH_MIG_STATE)

/* Returns 0, or EINVAL or EOPNOTSUPP having explained what is wrong with a call of ibv_modify_qp.
 */
int vb_transition_check(const struct vb_qp_type *type, const struct vb_qpc *qpc,
                        const struct ibv_qp_attr *attr, int mask);

/* Copies the attributes that `mask` names, other than the state. */
void vb_attributes_apply(struct ibv_qp_attr *to, const struct ibv_qp_attr *from, int mask);
