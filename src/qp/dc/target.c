/* A DCT: a responder for each channel that is connected to it. All under the progress lock. */
#include <stdlib.h>

#include "adapter/counters.h"
#include "adapter/first_port.h"
#include "adapter/site.h"
#include "qp/dc/dc.h"
#include "wire/frame/responder.h"

#define BUCKETS 256

struct responder {
    struct vb_cursor cursor;
    struct vb_qp qp;
    struct vb_node node;
    const struct vb_link *link;
};

struct vb_dct {
    uint32_t count;
    struct vb_list buckets[BUCKETS];
};

int vb_dct_create(struct vb_qp *qp, const struct vb_qp_options *options)
{
    qp->dc.key = options->access_key;
    qp->dc.target = calloc(1, sizeof(*qp->dc.target));
    return qp->dc.target ? 0 : vb_refuse_memory("mlx5dv_create_qp");
}

static struct responder *responder_at(struct vb_node *node)
{
    return vb_container_of(node, struct responder, node);
}

static struct vb_list *bucket_for(struct vb_dct *dct, uint32_t source, uint32_t channel)
{
    return &dct->buckets[(source ^ source >> VB_BLOCK_BITS ^ channel << 4) % BUCKETS];
}

/* The link tells apart the queue pairs of different hosts, which may have one number. */
static struct responder *find(struct vb_dct *dct, const struct vb_arrival *arrival)
{
    const struct vb_frame *frame = arrival->frame;

    vb_list_each (node, bucket_for(dct, frame->source, frame->srq)) {
        struct responder *responder = responder_at(node);

        if (responder->link == arrival->link && responder->qp.attr.dest_qp_num == frame->source &&
            responder->qp.dc.channel == frame->srq)
            return responder;
    }
    return NULL;
}

static struct responder *add(struct vb_qp *owner, const struct vb_arrival *connect)
{
    const struct vb_frame *frame = connect->frame;
    struct vb_dct *dct = owner->dc.target;
    struct responder *made = dct->count < VB_MAX_DC_CONNECTIONS
                                 ? aligned_alloc(_Alignof(struct responder), sizeof(*made))
                                 : NULL;

    if (!made)
        return NULL;
    memset(made, 0, sizeof(*made));
    made->link = connect->link;

    struct vb_qp *qp = &made->qp;

    qp->state = IBV_QPS_RTR;
    qp->transport = VB_DCT;
    qp->number = owner->number;
    qp->domain = owner->domain;
    qp->stats = owner->stats;
    qp->receive_cq = owner->receive_cq;
    qp->srq = owner->srq;
    qp->attr = owner->attr;
    qp->attr.dest_qp_num = frame->source;
    qp->site = &vb_this_site; /* any will do, since it answers on the link that it was asked on */
    qp->dc = (struct vb_dc_part){.owner = owner, .channel = frame->srq};
    qp->lane.cursor = &made->cursor;
    qp->responder.contacted = true;
    vb_responder_start(qp);
    vb_list_append(bucket_for(dct, frame->source, frame->srq), &made->node);
    dct->count++;
    vb_count(vb_port(), VB_COUNT_DC_CONNECTS, 1);
    return made;
}

static void drop(struct vb_dct *dct, struct responder *responder)
{
    struct vb_qp *qp = &responder->qp;

    /* The receive has left the SRQ, so only a completion can give it back to the program. */
    if (qp->responder.holds_receive) {
        vb_explain("QP %#x: a receive was aborted, since QP %#x broke off the message for it",
                   qp->number, qp->attr.dest_qp_num);
        vb_landing_complete(qp, &(struct ibv_wc){.status = IBV_WC_REM_ABORT_ERR}, true);
    }
    vb_responder_reset(qp);
    vb_list_remove(bucket_for(dct, qp->attr.dest_qp_num, qp->dc.channel), &responder->node);
    dct->count--;
    free(responder);
}

static void accept_connection(struct vb_qp *qp, const struct vb_arrival *connect)
{
    struct responder *responder = find(qp->dc.target, connect);

    if (!vb_responds(qp) || connect->length != sizeof(qp->dc.key))
        return;
    if (!responder)
        responder = add(qp, connect);
    if (!responder)
        return;
    memcpy(&responder->qp.dc.key, connect->payload, sizeof(qp->dc.key));
    responder->qp.lane.common.slid = connect->frame->slid;
    responder->qp.lane.common.sl = connect->frame->sl;
}

/* A connection that cannot be made is not answered: the request that follows it is refused. */
void vb_dct_hear(const struct vb_arrival *news)
{
    struct vb_qp *qp = vb_qp_find(news->frame->target);

    if (!qp || qp->transport != VB_DCT)
        return;
    if (news->frame->kind == VB_FRAME_DC_CONNECT) {
        accept_connection(qp, news);
        return;
    }

    struct responder *responder = find(qp->dc.target, news);

    if (responder)
        drop(qp->dc.target, responder);
}

struct vb_qp *vb_dct_responder(struct vb_qp *qp, const struct vb_arrival *request,
                               char why[VB_SENTENCE_MAX])
{
    /* It refuses by itself, as any queue pair does. */
    if (!vb_responds(qp) || request->frame->transport != VB_DCI)
        return qp;

    struct responder *responder = find(qp->dc.target, request);

    if (responder)
        return &responder->qp;
    vb_because(why, "QP %#x has taken no connection from QP %#x: it has %u, and can have %u",
               qp->number, request->frame->source, qp->dc.target->count, VB_MAX_DC_CONNECTIONS);
    return NULL;
}

/* A NULL link stands for all of them. */
static void drop_those_on(struct vb_dct *dct, const struct vb_link *link)
{
    for (uint32_t i = 0; i < BUCKETS && dct->count; i++) {
        vb_list_each (node, &dct->buckets[i]) {
            struct responder *responder = responder_at(node);

            if (link && responder->link != link)
                continue;
            if (link)
                vb_responder_lose(&responder->qp, link, false);
            drop(dct, responder);
        }
    }
}

void vb_dct_lose(struct vb_qp *qp, const struct vb_link *link)
{
    drop_those_on(qp->dc.target, link);
}

void vb_dct_reset(struct vb_qp *qp)
{
    drop_those_on(qp->dc.target, NULL);
}
