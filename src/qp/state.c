/* What changes of state do: modifying, resetting and failing a queue pair. */
#include <inttypes.h>
#include <stdio.h>

#include "adapter/first_port.h"
#include "base/settings.h"
#include "observe/check/check.h"
#include "observe/faults/faults.h"
#include "observe/observe.h"
#include "qp/dc/dc.h"
#include "qp/transitions.h"
#include "qp/xrc/xrc.h"
#include "wire/frame/requester.h"
#include "wire/frame/responder.h"
#include "wire/path.h"

/*
 * For a peer in the middle of a request: while locks are held, between looks, and in the program.
 */
#define SHORT_PATIENCE (20 * VB_MICROSECOND)
#define LOOK_AGAIN (2 * VB_MILLISECOND)
#define LONG_PATIENCE (100 * VB_MILLISECOND)

void vb_qp_raise_here(struct vb_qp *qp, enum ibv_event_type type)
{
    vb_raise(&qp->object,
             (struct ibv_async_event){.element.qp = &qp->public.qp, .event_type = type});
}

void vb_qp_raise(struct vb_qp *qp, enum ibv_event_type type)
{
    if (qp->transport == VB_XRC_RECV)
        vb_xrc_raise(qp, type);
    else
        vb_qp_raise_here(qp, type);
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
    struct vb_terms terms = {
        .number = qp->number,
        .peer = qp->attr.dest_qp_num,
        .domain = qp->domain,
        .rights = qp->attr.qp_access_flags & ~withheld,
        .ring_size = qp->lane.entries ? qp->lane.receives.ring_size : 0,
        .max_sge = (uint16_t)qp->lane.receives.max_sge,
        .format = qp->lane.format,
        .lane = qp->lane.index,
        .transport = (uint8_t)qp->transport,
        .mtu = (uint8_t)qp->attr.path_mtu,
        .wants_first_contact = qp->state == IBV_QPS_RTR && !qp->responder.contacted,
    };

    if (qp->transport == VB_XRC_RECV) {
        terms.xrc.domain = qp->xrc.domain;
        terms.xrc.connection = qp->xrc.connection;
        terms.xrc.rq_psn = qp->attr.rq_psn;
        terms.xrc.min_rnr_timer = qp->attr.min_rnr_timer;
    } else if (qp->transport == VB_DCT) {
        terms.access_key = qp->dc.key;
    } else {
        terms.queues = qp->queue_memory.place;
        terms.cq_page = qp->receive_cq->page_memory.place;
        terms.wants_timestamps = qp->receive_cq->wants_timestamps;
    }
    return terms;
}

static bool has_terms(const struct vb_qp *qp)
{
    if (qp->transport == VB_DCT)
        return vb_settings()->route != VB_ROUTE_MESSAGE && !vb_is_watched;
    return qp->site && (qp->requester.may_go_direct || qp->transport == VB_XRC_RECV);
}

void vb_qp_publish(struct vb_qp *qp)
{
    static _Atomic uint64_t sessions;

    withdraw(qp);
    if (!vb_responds(qp) || !has_terms(qp))
        return;

    uint64_t session = ++sessions;

    if (qp->state == IBV_QPS_RTR)
        qp->xrc.connection = session;
    /* A peer that copies the terms while they change finds that the session has, too. */
    atomic_thread_fence(memory_order_release);
    qp->record->terms = terms_of(qp);
    vb_store_release(&qp->record->session, session);
}

static void describe(const struct vb_qp *qp, struct vb_resource *record)
{
    record->type = qp->transport == VB_XRC_RECV ? IBV_QPT_XRC_RECV : qp->public.qp.qp_type;
    record->state = qp->state;
    record->port = qp->attr.port_num;
    record->parent = vb_pd_id(qp->public.qp.pd);
    record->qp.number = qp->number;
    record->qp.peer_number = qp->attr.dest_qp_num;
    record->qp.send_psn = qp->attr.sq_psn;
    record->qp.receive_psn = qp->attr.rq_psn;
    record->qp.srq = qp->srq ? vb_resource_id(&qp->srq->object.listing) : 0;
}

void vb_qp_show(const struct vb_qp *qp)
{
    struct vb_resource *record = vb_resource_of(&qp->object.listing);

    if (record)
        describe(qp, record);
    vb_stats_say(qp->stats->state, "%s", vb_state_name(qp->state));
    qp->stats->peer_number = qp->attr.dest_qp_num;
}

void vb_qp_explain_flush(struct vb_qp *qp, uint64_t wr_id)
{
    char sentence[VB_SENTENCE_MAX];

    if (qp->flush_explained)
        return;
    qp->flush_explained = true;
    vb_because(sentence,
               "QP %#x: its work requests are being flushed, from wr_id %" PRIu64 " on, since %s",
               qp->number, wr_id, qp->flush_cause);
    if (qp->flush_was_asked_for)
        vb_verbose("%s", sentence);
    else
        vb_explain("%s", sentence);
}

void vb_qp_note_cause(struct vb_qp *qp, const char *cause)
{
    snprintf(qp->flush_cause, sizeof(qp->flush_cause), "%s", cause);
    qp->flush_was_asked_for = false;
}

void vb_qp_blame(struct ibv_qp *qp, const char *cause, bool was_asked_for)
{
    struct vb_qp *own = vb_qp_of(qp);

    if (own->object.epoch != vb_epoch)
        return;
    vb_lock(&own->lock);
    if (own->state != IBV_QPS_ERR) {
        vb_qp_note_cause(own, cause);
        own->flush_was_asked_for = was_asked_for;
    }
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
        vb_qp_note_cause(qp, cause);
    qp->state = IBV_QPS_ERR;
    vb_qp_show(qp);
    /* What failed has given its own reason, which says more. */
    if (!strstr(qp->stats->error, qp->flush_cause))
        vb_stats_say(qp->stats->error, "%s", qp->flush_cause);
    withdraw(qp);
    vb_xrc_report_failure(qp);
    if (qp->transport == VB_DCI)
        vb_dci_stop(qp);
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
    vb_qps_fail_with_cq(cq, "its CQ was overrun");
}

void vb_qps_fail_with_cq(struct vb_cq *cq, const char *cause)
{
    vb_raise(&cq->object,
             (struct ibv_async_event){.element.cq = &cq->ibv, .event_type = IBV_EVENT_CQ_ERR});
    vb_list_each (node, vb_qps()) {
        struct vb_qp *qp = vb_qp_in_list(node);

        if (qp->send_cq != cq && qp->receive_cq != cq)
            continue;
        vb_lock(&qp->lock);
        if (qp->state != IBV_QPS_RESET && qp->state != IBV_QPS_ERR) {
            vb_qp_raise(qp, IBV_EVENT_QP_FATAL);
            vb_qp_fail(qp, cause);
        }
        vb_unlock(&qp->lock);
    }
}

/* Takes the lock only to withdraw the record, since a stopped peer can make the wait long. */
void vb_qp_shut_out_peers(struct vb_qp *qp, uint64_t patience, const char *call)
{
    vb_lock(&qp->lock);
    withdraw(qp);

    bool in_use = qp->may_be_in_use;

    vb_unlock(&qp->lock);
    if (in_use)
        vb_guards_wait(VB_TOKEN_QUEUE_PAIR, qp->number, patience, call);
}

/* This and the next hold both locks. */
static void reset(struct vb_qp *qp)
{
    withdraw(qp);
    qp->state = IBV_QPS_RESET;
    qp->may_be_in_use = false;
    qp->flush_explained = false;
    qp->flush_cause[0] = '\0';
    vb_timer_cancel(&qp->flush_timer);
    vb_responder_reset(qp);
    if (qp->transport == VB_DCI)
        vb_dci_reset(qp);
    if (qp->transport == VB_DCT)
        vb_dct_reset(qp);
    /* As on mlx5. Their slots are free from here on, so polling them must not say otherwise. */
    if (qp->receive_cq)
        vb_cq_purge(qp->receive_cq, qp->number);
    if (qp->send_cq && qp->send_cq != qp->receive_cq)
        vb_cq_purge(qp->send_cq, qp->number);
    vb_store_relaxed(&qp->lane.polled, (uint32_t)qp->lane.receives.posted);
    if (qp->audit)
        vb_check_reset(qp);
    vb_requester_reset(qp);
    qp->attr = (struct ibv_qp_attr){.cap = qp->attr.cap};
    qp->stats->requests_due = qp->stats->requests;
    qp->stats->receives_posted = qp->stats->receives;
    qp->stats->peer[0] = '\0';
    vb_qp_show(qp);
}

/* A DC target has no attribute for how many reads it serves, and no peer of its own. */
static void open_target(struct vb_qp *qp)
{
    qp->attr.max_dest_rd_atomic = VB_MAX_RD_ATOMIC;
    qp->responder.contacted = true;
    qp->public.qp.qp_num = qp->number;
}

static void enter(struct vb_qp *qp, enum ibv_qp_state to, const struct ibv_qp_attr *attr, int mask)
{
    enum ibv_qp_state from = qp->state;

    if (to == IBV_QPS_RESET) {
        reset(qp);
        return;
    }
    if (to == IBV_QPS_ERR) {
        if (!qp->flush_cause[0]) {
            vb_qp_note_cause(qp, "the program moved it to ERR (ibv_modify_qp)");
            qp->flush_was_asked_for = true;
        }
        vb_qp_fail(qp, NULL);
        return;
    }
    qp->state = to;
    vb_attributes_apply(&qp->attr, attr, mask);
    if (mask & IBV_QP_AV) {
        qp->site = vb_site_of(&attr->ah_attr);
        if (!qp->requester.draining)
            vb_path_choose(qp, NULL);
    }
    if (to == IBV_QPS_RTR) {
        vb_responder_start(qp);
        if (qp->transport == VB_DCT)
            open_target(qp);
        else if (qp->transport != VB_UD && qp->transport != VB_XRC_RECV && qp->transport != VB_DCI)
            vb_requester_find_path(qp);
    }
    if (from == IBV_QPS_RTR && qp->transport == VB_DCI)
        vb_dci_start(qp);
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
    vb_qp_show(qp);
    vb_qp_publish(qp);
    vb_requester_advance(qp, true);
}

int vb_qp_change(struct vb_qp *qp, const struct ibv_qp_attr *attr, int mask)
{
    vb_lock(&qp->lock);

    int error = vb_transition_check(qp->transport, qp->number, qp->state, attr, mask);

    if (!error)
        enter(qp, mask & IBV_QP_STATE ? attr->qp_state : qp->state, attr, mask);
    vb_unlock(&qp->lock);
    return error;
}

void vb_qp_reset(struct vb_qp *qp)
{
    vb_lock(&qp->lock);
    reset(qp);
    vb_unlock(&qp->lock);
}

/* What has to wait for other processes, and so comes before the locks are taken. */
static int prepare(struct vb_qp *qp, const struct ibv_qp_attr *attr, int mask)
{
    enum ibv_qp_state to = mask & IBV_QP_STATE ? attr->qp_state : IBV_QPS_UNKNOWN;

    vb_lock(&qp->lock);

    int error = vb_transition_check(qp->transport, qp->number, qp->state, attr, mask);
    bool may_go_direct = qp->requester.may_go_direct;

    vb_unlock(&qp->lock);
    if (error)
        return error;
    if (vb_port()->device->is_lost && to != IBV_QPS_ERR && to != IBV_QPS_RESET)
        return vb_refuse(EIO, "QP %#x: ibv_modify_qp was refused: the device has had a fatal error",
                         qp->number);
    if (to == IBV_QPS_INIT && qp->audit)
        vb_check_leave_reset(qp);
    if (to == IBV_QPS_ERR || to == IBV_QPS_RESET)
        vb_qp_shut_out_peers(qp, to == IBV_QPS_ERR ? LONG_PATIENCE : VB_FOR_EVER, "ibv_modify_qp");
    /* So that the first request finds the peer's memory, even if the peer has stopped by then. */
    if (to == IBV_QPS_RTR && may_go_direct && vb_site_of(&attr->ah_attr) == &vb_this_site)
        vb_link_meet(vb_name_of_qp(attr->dest_qp_num));
    return 0;
}

static int modify_own(struct vb_qp *qp, const struct ibv_qp_attr *attr, int mask)
{
    int error = prepare(qp, attr, mask);

    if (error)
        return error;
    vb_progress_lock();
    error = vb_qp_change(qp, attr, mask);
    vb_progress_unlock();
    return error;
}

int vb_qp_modify(struct vb_qp *qp, const struct ibv_qp_attr *attr, int mask)
{
    int error = vb_object_check(&qp->object, "ibv_modify_qp");

    mask &= ~vb_attributes_ignored(qp->transport);
    if (!error)
        error = qp->transport == VB_XRC_RECV ? vb_xrc_qp_modify(qp, attr, mask)
                                             : modify_own(qp, attr, mask);
    if (!error && (mask & IBV_QP_STATE))
        qp->public.qp.state = attr->qp_state;
    return error;
}

void vb_qp_attributes(struct vb_qp *qp, struct ibv_qp_attr *attr)
{
    vb_lock(&qp->lock);
    *attr = qp->attr;
    attr->qp_state = attr->cur_qp_state = qp->state;
    attr->sq_psn = qp->requester.psn;
    attr->rq_psn = vb_load_relaxed(&qp->lane.cursor->psn) & VB_PSN_MASK;
    attr->sq_draining = qp->requester.draining;
    if (qp->transport == VB_UD)
        attr->path_mtu = VB_PORT_MTU;
    vb_unlock(&qp->lock);
}

int vb_qp_query(struct vb_qp *qp, struct ibv_qp_attr *attr, struct ibv_qp_init_attr *init)
{
    struct ibv_qp *public = &qp->public.qp;
    int error = vb_object_check(&qp->object, "ibv_query_qp");

    if (error)
        return error;
    if (qp->transport == VB_XRC_RECV)
        vb_xrc_qp_query(qp, attr);
    else
        vb_qp_attributes(qp, attr);
    public->state = attr->qp_state;
    *init =
        (struct ibv_qp_init_attr){public->qp_context, public->send_cq, public->recv_cq, public->srq,
                                  attr->cap,          public->qp_type, qp->signals_all};
    return 0;
}
