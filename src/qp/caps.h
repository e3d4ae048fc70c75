/* The sizes that a new queue pair is granted, from those that the program asked for. */
#pragma once

#include "qp/type.h"

/* Returns 0, or EINVAL having explained which size is too large. */
int vb_caps_grant(const struct vb_qp_type *type, const struct ibv_qp_init_attr_ex *attr,
                  struct ibv_qp_cap *granted);

/* The blocks of 64 bytes that a ConnectX's send queue has, if it was granted that. */
uint32_t vb_caps_count_blocks(const struct vb_qp_type *type, const struct ibv_qp_init_attr_ex *attr,
                              const struct ibv_qp_cap *granted);
