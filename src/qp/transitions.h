/* The queue pair state machine: which transitions there are, and which attributes each takes. */
#pragma once

#include "queue/operations.h"

/*
 * Returns 0, or EINVAL or EOPNOTSUPP having explained what is wrong with a call of ibv_modify_qp.
 */
int vb_transition_check(enum vb_transport transport, uint32_t number, enum ibv_qp_state from,
                        const struct ibv_qp_attr *attr, int mask);

/* The bits that the kernel drops from a mask, so that programs can use RC's masks for XRC. */
int vb_attributes_ignored(enum vb_transport transport);

/* Copies the attributes that `mask` names, other than the state. */
void vb_attributes_apply(struct ibv_qp_attr *to, const struct ibv_qp_attr *from, int mask);
