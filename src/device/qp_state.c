/* What changes of state do: modifying, resetting and failing a queue pair. */
#include <inttypes.h>
#include <stdio.h>

#include "base/settings.h"
#include "device/path.h"
#include "device/port.h"
#include "device/requester.h"
#include "device/responder.h"
#include "device/transitions.h"

/* For a peer in the middle of a request: while locks are held, between looks, and in the program.
 */
#define SHORT_PATIENCE (20 * VB_MICROSECOND)
#define LOOK_AGAIN (2 * VB_MILLISECOND)
#define LONG_PATIENCE (100 * VB_MILLISECOND)

static struct vb_qp *real(struct vb_qp *qp)
{
    return qp->target ? qp->target : qp;
}

static void raise_on(struct vb_qp *handle, enum ibv_event_type type)
{
    vb_raise(&handle->object,
             (struct ibv_async_event){.element.qp = &handle->public.qp, .event_type = type});
}

void vb_qp_raise(struct vb_qp *qp, enum ibv_event_type type)
{
    if (qp->transport != VB_XRC_RECV)
        raise_on(qp, type);
    vb_list_each (node, &qp->handles)
        raise_on(vb_qp_in_list(node), type);
}

static void withdraw(struct vb_qp *qp)
{
    if (vb_load_relaxed(&qp->record->session))
        qp->may_be_in_use = true;
    vb_store_relaxed(&qp->record->session, 0);
}

static struct vb_terms terms_of(const struct vb_qp *qp)
{
    uint32_t withheld = qp->attr.max_dest_rd_atomic ? 0 : VB_REMOTE_READ | VB_REMOTE_ATOMIC;

    return (struct vb_terms){
        .queues = qp->queue_memory.place,
        .cq_page = qp->receive_cq->page_memory.place,
        .number = qp->number,
        .peer = qp->attr.dest_qp_num,
        .domain = qp->domain,
        .rights = qp->attr.qp_access_flags & ~withheld,
        .ring_size = qp->lane.entries ? qp->lane.receives.ring_size : 0,
        .max_sge = qp->lane.receives.max_sge,
        .lane = qp->lane.index,
        .transport = (uint8_t)qp->transport,
        .mtu = (uint8_t)qp->attr.path_mtu,
        .wants_timestamps = qp->receive_cq->wants_timestamps,
        .wants_first_contact = qp->state == IBV_QPS_RTR && !qp->responder.contacted,
    };
}

void vb_qp_publish(struct vb_qp *qp)
{
    static _Atomic uint64_t sessions;

    withdraw(qp);
    if (!vb_responds(qp) || !qp->reaches_host ||
        (qp->transport != VB_RC && qp->transport != VB_UC) ||
        vb_settings()->route == VB_ROUTE_MESSAGE)
        return;
    /* A peer that copies the terms while they change finds that the session has, too. */
    atomic_thread_fence(memory_order_release);
    qp->record->terms = terms_of(qp);
    vb_store_release(&qp->record->session, ++sessions);
}

void vb_qp_explain_flush(struct vb_qp *qp, uint64_t wr_id)
{
    if (!qp->flush_explained)
        vb_explain("QP %#x: its work requests are being flushed, from wr_id %" PRIu64
                   " on, since %s",
                   qp->number, wr_id, qp->flush_cause);
    qp->flush_explained = true;
}

void vb_qp_blame(struct ibv_qp *qp, const char *cause)
{
    struct vb_qp *own = real(vb_qp_of(qp));

    if (vb_qp_of(qp)->object.epoch != vb_epoch)
        return;
    vb_lock(&own->lock);
    if (own->state != IBV_QPS_ERR)
        snprintf(own->flush_cause, sizeof(own->flush_cause), "%s", cause);
    vb_unlock(&own->lock);
}

void vb_qp_flush_receives(struct vb_qp *qp)
{
    if (qp->may_be_in_use &&
        !vb_guards_wait(VB_TOKEN_QUEUE_PAIR, qp->number, SHORT_PATIENCE, "a flush")) {
        vb_timer_start(&qp->flush_timer, LOOK_AGAIN);
        return;
    }
    qp->may_be_in_use = false;
    vb_responder_flush(qp);
}

void vb_qp_flush_later(struct vb_timer *timer)
{
    struct vb_qp *qp = vb_container_of(timer, struct vb_qp, flush_timer);

    vb_lock(&qp->lock);
    if (qp->state == IBV_QPS_ERR)
        vb_qp_flush_receives(qp);
    vb_unlock(&qp->lock);
}

void vb_qp_fail(struct vb_qp *qp, const char *cause)
{
    if (qp->state == IBV_QPS_ERR)
        return;
    if (cause)
        snprintf(qp->flush_cause, sizeof(qp->flush_cause), "%s", cause);
    qp->state = IBV_QPS_ERR;
    withdraw(qp);
    vb_requester_flush(qp);
    vb_qp_flush_receives(qp);
}

void vb_qps_fail_for_overrun(struct vb_cq *cq)
{
    char feeders[VB_SENTENCE_MAX / 2] = "";
    unsigned count = 0;

    vb_list_each (node, vb_qps()) {
        const struct vb_qp *qp = vb_qp_in_list(node);

        if ((qp->send_cq == cq || qp->receive_cq == cq) && ++count <= 4)
            vb_append(feeders, sizeof(feeders), "%sQP %#x (%u sends, %u receives)",
                      count > 1 ? ", " : ": ", qp->number, qp->send_cq == cq ? qp->sq.depth : 0,
                      qp->receive_cq != cq
                          ? 0
                          : (qp->srq ? &qp->srq->receives : &qp->lane.receives)->depth);
    }
    vb_explain("a CQ was overrun: it holds %d completions, and is fed by %u QP%s%s%s",
               __atomic_load_n(&cq->ibv.cqe, __ATOMIC_RELAXED), count, vb_plural(count), feeders,
               count > 4 ? " and others" : "");
    vb_raise(&cq->object,
             (struct ibv_async_event){.element.cq = &cq->ibv, .event_type = IBV_EVENT_CQ_ERR});
    vb_list_each (node, vb_qps()) {
        struct vb_qp *qp = vb_qp_in_list(node);

        if (qp->send_cq != cq && qp->receive_cq != cq)
            continue;
        vb_lock(&qp->lock);
        if (qp->state != IBV_QPS_RESET && qp->state != IBV_QPS_ERR) {
            vb_qp_raise(qp, IBV_EVENT_QP_FATAL);
            vb_qp_fail(qp, "its CQ was overrun");
        }
        vb_unlock(&qp->lock);
    }
}

/* Takes the lock only to withdraw the record, since a stopped peer can make the wait long. */
static void shut_out_peers(struct vb_qp *qp, uint64_t patience, const char *call)
{
    vb_lock(&qp->lock);
    withdraw(qp);

    bool in_use = qp->may_be_in_use;

    vb_unlock(&qp->lock);
    if (in_use)
        vb_guards_wait(VB_TOKEN_QUEUE_PAIR, qp->number, patience, call);
}

void vb_qp_reset(struct vb_qp *qp, const char *call)
{
    shut_out_peers(qp, VB_FOR_EVER, call);
    vb_progress_lock();
    vb_lock(&qp->lock);
    qp->state = IBV_QPS_RESET;
    qp->may_be_in_use = false;
    qp->flush_explained = false;
    qp->flush_cause[0] = '\0';
    vb_timer_cancel(&qp->flush_timer);
    vb_responder_reset(qp);
    /* As on mlx5. Their slots are free from here on, so polling them must not say otherwise. */
    if (qp->receive_cq)
        vb_cq_purge(qp->receive_cq, qp->number);
    if (qp->send_cq && qp->send_cq != qp->receive_cq)
        vb_cq_purge(qp->send_cq, qp->number);
    vb_store_relaxed(&qp->lane.polled, (uint32_t)qp->lane.receives.posted);
    vb_requester_reset(qp);
    qp->attr = (struct ibv_qp_attr){.cap = qp->attr.cap};
    vb_unlock(&qp->lock);
    vb_progress_unlock();
}

/* Holds both locks. */
static void enter(struct vb_qp *qp, enum ibv_qp_state to, const struct ibv_qp_attr *attr, int mask)
{
    enum ibv_qp_state from = qp->state;

    if (to == IBV_QPS_ERR) {
        vb_qp_fail(qp, qp->flush_cause[0] ? NULL : "the program moved it to ERR (ibv_modify_qp)");
        return;
    }
    qp->state = to;
    vb_attributes_apply(&qp->attr, attr, mask);
    if (to == IBV_QPS_RTR) {
        vb_responder_start(qp);
        if (qp->transport != VB_UD && qp->transport != VB_XRC_RECV)
            vb_requester_find_path(qp);
    }
    if (mask & IBV_QP_SQ_PSN)
        qp->requester.psn = qp->attr.sq_psn;
    if (from == IBV_QPS_RTS && to == IBV_QPS_SQD) {
        qp->attr.en_sqd_async_notify =
            (mask & IBV_QP_EN_SQD_ASYNC_NOTIFY) && attr->en_sqd_async_notify;
        qp->requester.draining = true;
    } else if (to != IBV_QPS_SQD) {
        qp->requester.draining = false;
    }
    if (from == IBV_QPS_SQE) {
        qp->flush_explained = false;
        qp->flush_cause[0] = '\0';
    }
    vb_qp_publish(qp);
    vb_requester_advance(qp, true);
}

static int check(struct vb_qp *qp, const struct ibv_qp_attr *attr, int mask)
{
    vb_lock(&qp->lock);

    int error = vb_transition_check(qp->transport, qp->number, qp->state, attr, mask);

    vb_unlock(&qp->lock);
    return error;
}

static int change(struct vb_qp *qp, const struct ibv_qp_attr *attr, int mask)
{
    bool reaches = (mask & IBV_QP_AV) && vb_port_reaches(&attr->ah_attr);

    /* So that the first request finds the peer's memory, even if the peer has stopped by then. */
    if (reaches && (mask & IBV_QP_DEST_QPN) && qp->requester.may_go_direct)
        vb_link_meet(vb_name_of_qp(attr->dest_qp_num));
    vb_progress_lock();
    vb_lock(&qp->lock);

    /* Again, since it may have failed meanwhile. */
    int error = vb_transition_check(qp->transport, qp->number, qp->state, attr, mask);

    if (!error && (mask & IBV_QP_AV)) {
        qp->reaches_host = reaches;
        if (!qp->requester.draining)
            vb_path_choose(qp, NULL);
    }
    if (!error)
        enter(qp, mask & IBV_QP_STATE ? attr->qp_state : qp->state, attr, mask);
    vb_unlock(&qp->lock);
    vb_progress_unlock();
    return error;
}

int vb_qp_modify(struct vb_qp *qp, const struct ibv_qp_attr *attr, int mask)
{
    const char *call = "ibv_modify_qp";
    enum ibv_qp_state to = mask & IBV_QP_STATE ? attr->qp_state : IBV_QPS_UNKNOWN;
    int error = vb_object_check(&qp->object, call);

    if (!error)
        error = check(real(qp), attr, mask);
    if (error)
        return error;
    if (to == IBV_QPS_ERR)
        shut_out_peers(real(qp), LONG_PATIENCE, call);
    if (to == IBV_QPS_RESET)
        vb_qp_reset(real(qp), call);
    else
        error = change(real(qp), attr, mask);
    if (!error && (mask & IBV_QP_STATE))
        qp->public.qp.state = to;
    return error;
}

int vb_qp_query(struct vb_qp *qp, struct ibv_qp_attr *attr, struct ibv_qp_init_attr *init)
{
    struct ibv_qp *public = &qp->public.qp;
    struct vb_qp *own = real(qp);
    int error = vb_object_check(&qp->object, "ibv_query_qp");

    if (error)
        return error;
    vb_lock(&own->lock);
    *attr = own->attr;
    attr->qp_state = attr->cur_qp_state = public->state = own->state;
    attr->sq_psn = own->requester.psn;
    attr->rq_psn = vb_load_relaxed(&own->lane.cursor->psn) & VB_PSN_MASK;
    attr->sq_draining = own->requester.draining;
    if (own->transport == VB_UD)
        attr->path_mtu = VB_PORT_MTU;
    vb_unlock(&own->lock);
    *init =
        (struct ibv_qp_init_attr){public->qp_context, public->send_cq, public->recv_cq, public->srq,
                                  attr->cap,          public->qp_type, own->signals_all};
    return 0;
}
