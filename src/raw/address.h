/* Address vectors as a ConnectX's WQEs have them. */
#pragma once

#include <infiniband/mlx5dv.h>

#include "qp/ah.h"

/* Without MLX5_EXTENDED_UD_AV, one ends before its MAC address. */
#define VB_COMPACT_AV_SIZE offsetof(struct mlx5_wqe_av, reserved0)

/* Gives a handle's, which lasts as long as the handle. */
struct mlx5_wqe_av *vb_av_of(struct vb_ah *ah);

/* A compact one has been filled up with zeros. */
struct ibv_ah_attr vb_av_decode(const struct mlx5_wqe_av *av, uint8_t port);
