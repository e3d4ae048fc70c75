/* Posting work requests. */
#pragma once

#include "qp/qp.h"

/* As ibv_post_send. */
int vb_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad);

/* As vb_post_send(), but observers see each request that they want to. */
int vb_post_send_observed(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad);

/* As ibv_post_recv. */
int vb_post_receive(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);

/* Posts all of a list or none of it, for `call`. It may have what ibv_post_send cannot express. */
int vb_post_batch(struct vb_qp *qp, const struct ibv_send_wr *list, const char *call);

/*
 * Posts a request that the device has fetched from a raw queue, and so cannot refuse. There is a
 * wide slot for it, and the state is RTS or later. Holds the progress lock and the queue pair's.
 */
void vb_post_fetched(struct vb_qp *qp, const struct ibv_send_wr *wr);

/* Keeps other threads off the builder. */
void vb_qp_begin_batch(struct vb_qp *qp);

/* Posts `list` as a batch, unless it is NULL, and lets other threads have the builder. */
int vb_qp_end_batch(struct vb_qp *qp, const struct ibv_send_wr *list);
