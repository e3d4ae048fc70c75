/*
 * The dynamically connected transport. An initiator (DCI) names a target (DCT) in each request.
 *
 * A DCI deals its requests out to *connections*, by their streams, and completes them in the order
 * of posting. A connection is a sender. It leads to one target at a time, and turns to another when
 * all its requests have been answered.
 *
 * Before its first frame a connection gets a responder of its own in the target, and it gives that
 * up when it turns away. What goes direct needs none.
 */
#pragma once

#include "qp/qp.h"

extern const struct vb_qp_type vb_dci VB_HIDDEN;
extern const struct vb_qp_type vb_dct VB_HIDDEN;

/* A request for a DCI. Only ibv_wr_* can express one, so all that it is given are these. */
struct vb_dc_wr {
    struct ibv_send_wr wr; /* with the target's number in remote_srqn, or 0 */
    struct ibv_ah *ah;
    uint64_t access_key;
    uint16_t stream;
};

/* As mlx5dv_dci_stream_id_reset. */
int vb_dci_reset_stream(struct vb_qp *qp, uint16_t stream);

/* As mlx5dv_map_ah_to_qp. */
int vb_dc_map_address(uint32_t qp_number);

/* As mlx5dv_reserved_qpn_*: the connections to one DCT each need a number to be known by. */
int vb_dc_reserve_number(struct ibv_context *context, uint32_t *number);
int vb_dc_release_number(struct ibv_context *context, uint32_t number);
