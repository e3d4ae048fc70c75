/* Personalities: what differs between the kinds of adapter that --device names. */
#pragma once

#include "base/compiler.h"

struct vb_personality {
    uint32_t vendor_id;
    uint32_t part_id;
    const char *part_prefix; /* in front of the part's number, in hca_type */
    /* The link layer is Ethernet, which has no LIDs and gives every packet a GRH. */
    bool is_roce;
    bool has_roce_v1;           /* so each address has a GID for v1 and then one for v2 */
    bool mtu_follows_interface; /* unless --mtu says otherwise */
    /* It has the mlx5dv calls and the MLX5_* variables, and counts its kinds of CQE. */
    bool has_direct_verbs;
    bool allows_empty_srq;      /* a max_wr of 0 is rounded up */
    bool numbers_every_srq;     /* and not only those for XRC */
    bool allows_undeclared_ops; /* ibv_wr_* operations that send_ops_flags did not name */
};

/* All of a process's devices have the same one. */
const struct vb_personality *vb_personality(void);
