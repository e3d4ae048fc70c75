/* The types of queue pair that programs can create. */
#pragma once

#include "qp/qp.h"

extern const struct vb_qp_type vb_rc VB_HIDDEN;
extern const struct vb_qp_type vb_uc VB_HIDDEN;
extern const struct vb_qp_type vb_ud VB_HIDDEN;

/* Returns 0, or an error having explained why ibv_create_qp cannot make such a one. */
int vb_qp_type_find(enum ibv_qp_type verbs_type, const struct vb_qp_options *options,
                    const struct vb_qp_type **type);

/* The opcodes that a type can post. Of the driver's types, those of the one that sends. */
uint32_t vb_qp_type_opcodes(enum ibv_qp_type verbs_type);

/* As ibv_attach_mcast and ibv_detach_mcast, which only UD allows. */
int vb_ud_attach(struct vb_qp *qp, const union ibv_gid *gid, uint16_t lid);
int vb_ud_detach(struct vb_qp *qp, const union ibv_gid *gid, uint16_t lid);

/* rendezvous.c: members of the table of an RC queue pair on a tag-matching SRQ. */
int vb_rendezvous_prepare(struct vb_qp *qp, const struct vb_qp_options *options);
void vb_rendezvous_enter(struct vb_qp *qp, enum ibv_qp_state from);
void vb_rendezvous_complete(struct vb_requester *requester, enum ibv_wc_status status);
const char *vb_rendezvous_object(const struct vb_qp *qp, const struct ibv_send_wr *wr, bool built);
