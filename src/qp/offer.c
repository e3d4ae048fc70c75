/* Opening and closing a queue pair's direct routes, both ways. */
#include "qp/qp.h"

static enum vb_closure closure_of(const struct vb_qp *qp)
{
    if (vb_settings()->route == VB_ROUTE_MESSAGE || vb_qpc_is_offline(&qp->qpc) ||
        qp->qpc.attr.path_mtu > vb_port_mtu(qp->qpc.port) ||
        qp->receiver.responder.origin.whereabouts == VB_ACROSS_ROCE)
        return VB_ALL_CLOSED;
    return vb_ask_observers(closure_of, qp);
}

bool vb_qp_offer_queues(const struct vb_qp *qp, enum vb_closure closure, struct vb_terms *terms)
{
    const struct vb_lane *lane = &qp->lane;

    terms->queues = lane->memory.place;
    terms->cq_page = lane->cq->page_memory.place;
    terms->ring_size = lane->entries && closure == VB_ALL_OPEN ? lane->receives.ring_size : 0;
    terms->max_sge = (uint16_t)lane->receives.max_sge;
    terms->format = lane->format;
    terms->lane = lane->index;
    if (lane->srq) {
        terms->srq = lane->srq->offer.memory.place;
        terms->srq_size = lane->srq->offer.ring.size;
    }
    terms->wants_timestamps = lane->cq->wants_timestamps;
    return closure != VB_ALL_CLOSED && terms->origin.whereabouts == VB_ON_THIS_HOST;
}

static void offer_terms(struct vb_qp *qp)
{
    const struct vb_qpc *qpc = &qp->qpc;
    const struct vb_responder *responder = &qp->receiver.responder;
    uint32_t withheld = qpc->attr.max_dest_rd_atomic ? 0 : VB_REMOTE_READ | VB_REMOTE_ATOMIC;
    struct vb_terms terms = {
        .number = qpc->number,
        .peer = responder->peer,
        .domain = qpc->domain,
        .rights = qpc->attr.qp_access_flags & ~withheld,
        .transport = (uint8_t)qp->type->transport.transport,
        .mtu = (uint8_t)qpc->attr.path_mtu,
        .wants_first_contact = qpc->state == IBV_QPS_RTR && !responder->was_contacted,
        .origin = responder->origin,
        .port_tag = qpc->port->tag,
    };

    if (qp->type->offer(qp, qp->closure, &terms))
        vb_endpoint_publish(&qp->endpoint, &terms);
}

/* Those of a type with several are numbered from 0. NULL past the last. */
static struct vb_requester *requester_at(struct vb_qp *qp, uint32_t index)
{
    if (qp->type->transport.find_requester)
        return qp->type->transport.find_requester(&qp->qpc, index);
    return index == 0 ? &qp->sender.requester : NULL;
}

void vb_qp_publish(struct vb_qp *qp)
{
    struct vb_requester *requester;

    qp->closure = closure_of(qp);
    qp->was_offline = vb_qpc_is_offline(&qp->qpc);
    for (uint32_t index = 0; (requester = requester_at(qp, index)); index++)
        vb_sender_allow_direct(vb_sender_of(requester),
                               qp->type->goes_direct && qp->closure != VB_ALL_CLOSED);
    vb_endpoint_withdraw(&qp->endpoint);
    if (qp->type->offer && vb_qpc_responds(&qp->qpc))
        offer_terms(qp);
}

void vb_qps_republish(uint32_t domain)
{
    vb_list_each (node, vb_qps()) {
        struct vb_qp *qp = vb_qp_in_list(node);

        if (qp->qpc.domain != domain)
            continue;
        vb_lock(&qp->qpc.lock);
        if (!qp->is_closing)
            vb_qp_publish(qp);
        vb_unlock(&qp->qpc.lock);
    }
}

/* Takes the lock only to withdraw the record, since a stopped peer can make the wait long. */
void vb_qp_shut_out_peers(struct vb_qp *qp, uint64_t patience, const char *call)
{
    vb_lock(&qp->qpc.lock);
    vb_endpoint_withdraw(&qp->endpoint);
    qp->is_closing = true;

    bool in_use = qp->endpoint.may_be_in_use;

    vb_unlock(&qp->qpc.lock);
    if (in_use)
        vb_guards_wait(VB_TOKEN_QUEUE_PAIR, qp->qpc.number, patience, call);
}

static void follow_port(struct vb_qp *qp)
{
    struct vb_requester *requester;

    for (uint32_t index = 0; (requester = requester_at(qp, index)); index++) {
        if (requester->wire && requester->wire->follow_port)
            requester->wire->follow_port(requester);
    }
}

/* A peer that is in the middle of a request finishes it, and finds the session gone at the next. */
void vb_qps_review_routes(void)
{
    vb_list_each (node, vb_qps()) {
        struct vb_qp *qp = vb_qp_in_list(node);

        vb_lock(&qp->qpc.lock);

        bool has_changed = qp->was_offline != vb_qpc_is_offline(&qp->qpc);

        if (!qp->is_closing && (has_changed || qp->closure != closure_of(qp)))
            vb_qp_publish(qp);
        if (has_changed)
            follow_port(qp);
        vb_unlock(&qp->qpc.lock);
    }
}
