/*
 * The tagged buffers of a tag-matching SRQ. The progress lock guards them.
 *
 * A message that matches none is *unexpected*, and the program matches it itself. Until the program
 * has reported seeing every such message, a new tag could take a later message in place of one of
 * them. So it is *held*, and matches nothing.
 */
#pragma once

#include "base/patterns.h"
#include "queue/srq.h"

#define VB_MAX_TAGS 32768
#define VB_MAX_TAG_OPS 32768
#define VB_MAX_TAG_SGE 4
#define VB_MAX_RENDEZVOUS_HEADER 64

struct vb_tags {
    struct vb_patterns patterns;
    struct vb_list held;
    struct vb_list spare;
    struct vb_table buffers; /* by the low bits of their handles */
    uint32_t count;
    struct ibv_tm_cap cap;
    _Atomic uint32_t unexpected; /* a queue pair that fails takes back its unfinished message */
    uint32_t reported;
    uint32_t ops_posted;
    _Atomic uint32_t ops_polled;
};

/* Gives an SRQ that has its CQ a list of tags. */
int vb_tags_create(struct vb_srq *srq, struct ibv_tm_cap cap);

/* Does nothing for an SRQ without one. */
void vb_tags_destroy(struct vb_srq *srq);

/* As ibv_post_srq_ops. Holds no lock. */
int vb_tags_post(struct ibv_srq *srq, struct ibv_ops_wr *wr, struct ibv_ops_wr **bad);

/* Takes the oldest buffer that matches off the list, and copies it. False if there is none. */
bool vb_tags_take(struct vb_tags *tags, uint64_t tag, struct vb_recv_wqe *buffer);

/* Makes a completion that counts as no receive. It needs no lock. */
void vb_tags_complete(struct vb_srq *srq, struct ibv_wc wc, struct ibv_wc_tm_info info);
