/*
 * The dynamically connected transport. An initiator (DCI) names a target (DCT) in each request.
 *
 * Both are made of hidden queue pairs, which bear their owner's number and run the ordinary
 * requester and responder. A DCI deals its requests out to *channels*, by their streams, and
 * completes them in the order of posting. A channel is a connection to one target at a time, and
 * turns to another when all its requests have been answered. The DCI's lock guards its channels.
 *
 * Before its first frame a channel connects, which gives it a *responder* in the target, and it
 * disconnects when it turns away. The progress lock guards those. What goes direct needs neither.
 */
#pragma once

#include "wire/frame/requester.h"

/* A request for a DCI. Only ibv_wr_* can express one, so all that it is given are these. */
struct vb_dc_wr {
    struct ibv_send_wr wr; /* with the target's number in remote_srqn, or 0 */
    struct ibv_ah *ah;
    uint64_t key;
    uint16_t stream;
};

static inline const struct vb_dc_wr *vb_dc_wr_of(const struct ibv_send_wr *wr)
{
    return (const struct vb_dc_wr *)wr;
}

/* The queue pair whose lock guards a requester. */
VB_INLINE struct vb_qp *vb_owner_of(struct vb_qp *qp)
{
    return qp->dc.owner ? qp->dc.owner : qp;
}

/* Both come before the queue pair is brought up. What they make is freed with free(). */
int vb_dci_create(struct vb_qp *qp, const struct vb_qp_options *options);
int vb_dct_create(struct vb_qp *qp, const struct vb_qp_options *options);

/* As mlx5dv_dci_stream_id_reset and mlx5dv_map_ah_to_qp. They hold no lock. */
int vb_dci_reset_stream(struct vb_qp *qp, uint16_t stream);
int vb_dc_map_address(uint32_t qp_number);

/* As mlx5dv_reserved_qpn_*: the connections to one DCT each need a number to be known by. */
int vb_dc_reserve_number(struct ibv_context *context, uint32_t *number);
int vb_dc_release_number(struct ibv_context *context, uint32_t number);

/* These hold the DCI's lock. */
void vb_dci_start(struct vb_qp *qp); /* at RTS */
void vb_dci_stop(struct vb_qp *qp);  /* at ERR, before it is flushed */
bool vb_dci_advance(struct vb_qp *qp, bool has_progress_lock);
struct vb_qp *vb_dci_channel(struct vb_qp *qp, uint32_t index); /* NULL if there is none */

/* So do these, which are given a channel. The first returns false if the request has to wait. */
bool vb_dc_channel_aim(struct vb_qp *qp, const struct vb_request *request);
void vb_dc_channel_connect(struct vb_qp *qp);            /* before a request's frames */
void vb_dc_channel_note_overlap(const struct vb_qp *qp); /* after the first of them */
void vb_dc_channel_finish(struct vb_qp *qp, enum ibv_wc_status status); /* its oldest request */

/* These hold the progress lock and the queue pair's. */
void vb_dci_reset(struct vb_qp *qp);
void vb_dct_reset(struct vb_qp *qp);
void vb_dci_lose(struct vb_qp *qp, const struct vb_link *link);
void vb_dct_lose(struct vb_qp *qp, const struct vb_link *link);
enum vb_interest vb_dci_endure(struct vb_qp *qp, const struct vb_link *link,
                               const struct vb_silence *silence);

static inline void vb_dc_lose(struct vb_qp *qp, const struct vb_link *link)
{
    if (qp->transport == VB_DCI)
        vb_dci_lose(qp, link);
    else if (qp->transport == VB_DCT)
        vb_dct_lose(qp, link);
}

/* These hold the progress lock. The second gives NULL and a clause if there is no responder. */
void vb_dct_hear(const struct vb_arrival *news);
struct vb_qp *vb_dct_responder(struct vb_qp *qp, const struct vb_arrival *request,
                               char why[VB_SENTENCE_MAX]);
