/* What changes of state do: modifying, resetting and failing a queue pair. */
#include "adapter/port_state.h"
#include "qp/qp.h"

/* For a peer in the middle of a request: while locks are held, between looks, and in the program.
 */
#define SHORT_PATIENCE (20 * VB_MICROSECOND)
#define LOOK_AGAIN (2 * VB_MILLISECOND)
#define LONG_PATIENCE (100 * VB_MILLISECOND)

void vb_qp_raise_event(struct vb_qpc *qpc, enum ibv_event_type type)
{
    struct vb_qp *qp = vb_qp_with(qpc);

    vb_raise(&qp->object,
             (struct ibv_async_event){.element.qp = &qp->public.qp, .event_type = type});
}

/* In RESET the lane stands still. */
static void show_queues(struct vb_resource *record, const struct vb_qp *qp)
{
    const struct vb_lane *lane = &qp->lane;
    const struct vb_cq *send_cq = vb_qp_sq(qp)->cq;

    record->qp.send_cq = send_cq ? vb_resource_id(&send_cq->object.listing) : 0;
    record->qp.receive_cq = lane->cq ? vb_resource_id(&lane->cq->object.listing) : 0;
    record->qp.lane = (struct vb_lane_view){
        .marks = (uintptr_t)lane->marks,
        .key = lane->memory.place.key,
        .ring_order = (uint8_t)vb_log2_ceil(lane->receives.ring_size),
        .mark_shift = lane->mark_shift,
        .has_srq = lane->srq != NULL,
        .stats = vb_stats_index(qp->qpc.stats),
        .dropped = (uint32_t)(lane->receives.taken - qp->qpc.stats->receives),
    };
}

static VB_COLD void log_state(struct vb_qp *qp)
{
    const struct vb_qpc *qpc = &qp->qpc;
    const char *state = vb_state_name(qpc->state);
    char more[VB_SENTENCE_MAX] = "";

    if (qp->logged_state == state)
        return;
    if (qpc->state == IBV_QPS_ERR || qpc->state == IBV_QPS_SQE)
        vb_because(more, ", since %s", qpc->flush.cause);
    else if (qpc->state == IBV_QPS_RTR && qpc->attr.dest_qp_num)
        vb_because(more, ", connected to QP %#x", qpc->attr.dest_qp_num);
    if (qp->logged_state)
        vb_log_about(VB_LOG_STATE, state, "QP %#x goes from %s to %s%s", qpc->number,
                     qp->logged_state, state, more);
    else
        vb_log_about(VB_LOG_STATE, state, "QP %#x is made, of type %s", qpc->number,
                     vb_transport_name(qp->type->transport.transport));
    qp->logged_state = state;
}

void vb_qp_show(struct vb_qp *qp)
{
    const struct vb_qpc *qpc = &qp->qpc;
    const struct vb_srq *srq = qp->receiver.responder.executor.srq;
    struct vb_resource *record = vb_resource_of(&qp->object.listing);

    if (vb_log_is_on())
        log_state(qp);
    vb_stats_say(qpc->stats->state, "%s", vb_state_name(qpc->state));
    qpc->stats->peer_number = qpc->attr.dest_qp_num;
    if (!record)
        return;
    record->type = qp->type->verbs_type;
    record->state = qpc->state;
    record->port = qpc->attr.port_num;
    record->parent = vb_pd_id(qp->public.qp.pd);
    record->qp.number = qpc->number;
    record->qp.peer_number = qpc->attr.dest_qp_num;
    record->qp.send_psn = qpc->attr.sq_psn;
    record->qp.receive_psn = qpc->attr.rq_psn;
    record->qp.srq = srq ? vb_resource_id(&srq->object.listing) : 0;
    if (qpc->state == IBV_QPS_RESET)
        show_queues(record, qp);
}

void vb_qp_blame(struct ibv_qp *qp, const char *cause, bool was_asked_for)
{
    struct vb_qpc *qpc = &vb_qp_of(qp)->qpc;

    if (vb_qp_of(qp)->object.epoch != vb_epoch)
        return;
    vb_lock(&qpc->lock);
    if (qpc->state != IBV_QPS_ERR) {
        vb_qpc_note_cause(qpc, cause);
        qpc->flush.was_asked_for = was_asked_for;
    }
    vb_unlock(&qpc->lock);
}

static void flush_later(struct vb_timer *timer)
{
    struct vb_qp *qp = vb_container_of(timer, struct vb_qp, flush_timer);

    vb_lock(&qp->qpc.lock);
    if (qp->qpc.state == IBV_QPS_ERR)
        vb_qp_flush_receives(qp);
    vb_unlock(&qp->qpc.lock);
}

void vb_qp_flush_receives(struct vb_qp *qp)
{
    struct vb_executor *executor = &qp->receiver.responder.executor;

    if (qp->endpoint.may_be_in_use &&
        !vb_guards_wait(VB_TOKEN_QUEUE_PAIR, qp->qpc.number, SHORT_PATIENCE, "a flush")) {
        if (!qp->flush_timer.expire)
            qp->flush_timer.expire = flush_later;
        vb_timer_start(&qp->flush_timer, LOOK_AGAIN);
        return;
    }
    qp->endpoint.may_be_in_use = false;
    vb_executor_flush(executor);
    if (executor->srq && !qp->reached_last_wqe)
        qp->qpc.ops->raise(&qp->qpc, IBV_EVENT_QP_LAST_WQE_REACHED);
    qp->reached_last_wqe = true;
}

static void set_state(struct vb_qp *qp, enum ibv_qp_state state)
{
    enum ibv_qp_state from = qp->qpc.state;

    qp->qpc.state = state;
    if (qp->type->enter)
        qp->type->enter(qp, from);
}

void vb_qp_fail(struct vb_qp *qp, const char *cause)
{
    struct vb_qpc *qpc = &qp->qpc;

    if (qpc->state == IBV_QPS_ERR)
        return;
    if (cause)
        vb_qpc_note_cause(qpc, cause);
    set_state(qp, IBV_QPS_ERR);
    vb_qp_show(qp);
    /* What failed has given its own reason, which says more. */
    if (!strstr(qpc->stats->error, qpc->flush.cause))
        vb_stats_say(qpc->stats->error, "%s", qpc->flush.cause);
    vb_endpoint_withdraw(&qp->endpoint);
    vb_requester_flush(&qp->sender.requester);
    vb_qp_flush_receives(qp);
}

void vb_qp_enter_error(struct vb_qpc *qpc, const char *cause)
{
    vb_qp_fail(vb_qp_with(qpc), cause);
}

bool vb_qp_break(struct vb_qp *qp, const char *cause, bool raises)
{
    struct vb_qpc *qpc = &qp->qpc;

    vb_lock(&qpc->lock);

    bool was_alive = qpc->state != IBV_QPS_RESET && qpc->state != IBV_QPS_ERR;

    if (was_alive && raises)
        qpc->ops->raise(qpc, IBV_EVENT_QP_FATAL);
    if (was_alive)
        vb_qp_fail(qp, cause);
    vb_unlock(&qpc->lock);
    return was_alive;
}

static void forget_flush(struct vb_qpc *qpc)
{
    qpc->flush.is_explained = false;
    qpc->flush.cause[0] = '\0';
}

/* As on mlx5. Their slots are free from here on, so polling them must not say otherwise. */
static void purge_completions(struct vb_qp *qp)
{
    for (size_t i = 0; i < VB_COUNT(qp->feeders); i++) {
        if (qp->feeders[i].cq)
            vb_cq_purge(qp->feeders[i].cq, qp->qpc.number);
    }
    vb_store_relaxed(&qp->lane.polled, (uint32_t)qp->lane.receives.posted);
}

/* Holds both locks. */
static void reset(struct vb_qp *qp)
{
    struct vb_qpc *qpc = &qp->qpc;

    vb_endpoint_withdraw(&qp->endpoint);
    qp->endpoint.may_be_in_use = false;
    qp->reached_last_wqe = false;
    forget_flush(qpc);
    vb_timer_cancel(&qp->flush_timer);
    vb_rq_clear(&qp->lane, qpc->number);
    vb_responder_close(&qp->receiver.responder);
    set_state(qp, IBV_QPS_RESET);
    purge_completions(qp);
    vb_observe(qp_resetting, qp);
    vb_requester_close(&qp->sender.requester);
    qpc->gid = NULL;
    qpc->attr = (struct ibv_qp_attr){.cap = qpc->attr.cap};
    qpc->stats->requests_due = qpc->stats->requests;
    qpc->stats->receives_posted = qpc->stats->receives;
    qpc->stats->peer[0] = '\0';
    vb_qp_show(qp);
}

static void take_address(struct vb_qp *qp)
{
    const struct ibv_qp_attr *attr = &qp->qpc.attr;
    struct vb_requester *requester = &qp->sender.requester;

    requester->peer = (struct vb_destination){
        attr->ah_attr, vb_route_find(qp->qpc.port->device, &attr->ah_attr), attr->dest_qp_num};
    qp->receiver.responder.origin = vb_route_far_end(&requester->peer.route, &attr->ah_attr);
    if (!vb_wire_for(qp->type, &requester->peer.route)->uses_links)
        qp->receiver.responder.origin.whereabouts = VB_ACROSS_ROCE;
    /* A type that sends to many peers takes each request's GID from its address handle. */
    if (qp->type->transport.has_one_peer || !qp->type->has_send_queue)
        qp->qpc.gid = requester->peer.route.source;
    if (!attr->sq_draining)
        vb_requester_set_path(requester, NULL);
}

/* The LID of the port that a route leads to, as a completion shows it. */
static uint16_t far_lid(const struct vb_destination *peer)
{
    const struct vb_route *route = &peer->route;

    if (!route->host || vb_personality()->is_roce)
        return 0;
    if (!peer->address.is_global)
        return peer->address.dlid;
    if (route->host != &vb_this_host)
        return vb_port_lid_of(route->port, &route->host->ends.remote);
    return (vb_port_with_gid(&peer->address.grh.dgid) ?: vb_port_at(0))->lid;
}

static void open_halves(struct vb_qp *qp)
{
    const struct ibv_qp_attr *attr = &qp->qpc.attr;
    struct vb_requester *requester = &qp->sender.requester;
    const struct vb_wire *wire = vb_wire_for(qp->type, &requester->peer.route);

    /* Another wire may have had their parts before. */
    memset(requester + 1, 0, offsetof(struct vb_sender, direct) - sizeof(*requester));
    memset(&qp->receiver.responder + 1, 0, sizeof(qp->receiver) - sizeof(qp->receiver.responder));
    vb_responder_open(&qp->receiver.responder, wire,
                      (struct vb_introduction){attr->dest_qp_num, attr->rq_psn,
                                               far_lid(&requester->peer), attr->ah_attr.sl});
    vb_requester_open(requester, wire);
    if (wire->uses_links && qp->type->transport.has_one_peer && qp->type->has_send_queue)
        vb_requester_find_path(requester);
}

static void apply(struct vb_qp *qp, const struct ibv_qp_attr *attr, int mask)
{
    struct vb_qpc *qpc = &qp->qpc;
    struct vb_requester *requester = &qp->sender.requester;

    vb_attributes_apply(&qpc->attr, attr, mask);
    if (mask & IBV_QP_PORT)
        qpc->port = vb_port_of(qpc->port->device, attr->port_num);
    if ((mask & IBV_QP_PORT) && !requester->wire)
        qp->lane.port = qpc->port;
    if (mask & IBV_QP_AV)
        take_address(qp);
    if (mask & (IBV_QP_PORT | IBV_QP_AV))
        vb_traffic_aim(qpc->stats, qpc->port, requester->peer.route.far_tag);
    if (mask & IBV_QP_SQ_PSN)
        requester->psn = qpc->attr.sq_psn;
}

/* To any state but RESET and ERR. */
static void advance(struct vb_qp *qp, enum ibv_qp_state to, const struct ibv_qp_attr *attr,
                    int mask)
{
    struct vb_qpc *qpc = &qp->qpc;

    apply(qp, attr, mask);
    if (to == IBV_QPS_RTR)
        open_halves(qp);
    if (qpc->state == IBV_QPS_RTS && to == IBV_QPS_SQD) {
        qpc->attr.en_sqd_async_notify =
            (mask & IBV_QP_EN_SQD_ASYNC_NOTIFY) && attr->en_sqd_async_notify;
        qpc->attr.sq_draining = true;
    } else if (to != IBV_QPS_SQD) {
        qpc->attr.sq_draining = false;
    }
    if (qpc->state == IBV_QPS_SQE)
        forget_flush(qpc);
    set_state(qp, to);
    vb_qp_show(qp);
    vb_qp_publish(qp);
    vb_requester_advance(&qp->sender.requester, true);
}

static void fail_as_asked(struct vb_qp *qp)
{
    if (!qp->qpc.flush.cause[0]) {
        vb_qpc_note_cause(&qp->qpc, "the program moved it to ERR (ibv_modify_qp)");
        qp->qpc.flush.was_asked_for = true;
    }
    vb_qp_fail(qp, NULL);
}

int vb_qp_change(struct vb_qp *qp, const struct ibv_qp_attr *attr, int mask)
{
    if (vb_raw_ops)
        vb_raw_ops->qp_changing(qp);
    vb_lock(&qp->qpc.lock);

    int error = vb_transition_check(qp->type, &qp->qpc, attr, mask);
    enum ibv_qp_state to = mask & IBV_QP_STATE ? attr->qp_state : qp->qpc.state;

    qp->is_closing = false;
    if (!error && to == IBV_QPS_RESET)
        reset(qp);
    else if (!error && to == IBV_QPS_ERR)
        fail_as_asked(qp);
    else if (!error)
        advance(qp, to, attr, mask);
    vb_unlock(&qp->qpc.lock);
    if (!error && vb_raw_ops)
        vb_raw_ops->qp_changed(qp);
    return error;
}

void vb_qp_reset(struct vb_qp *qp)
{
    vb_lock(&qp->qpc.lock);
    reset(qp);
    vb_unlock(&qp->qpc.lock);
}

/* The address vector of a type with many peers only gives the source. */
static int resolve_peer(const struct vb_qp *qp, const struct ibv_ah_attr *address)
{
    char call[VB_SENTENCE_MAX];

    if (!qp->type->transport.has_one_peer)
        return 0;
    vb_because(call, "QP %#x: ibv_modify_qp", qp->qpc.number);

    const struct vb_device *device = vb_device_of(qp->public.qp.context);
    const struct vb_wire *wire = qp->sender.requester.wire;
    int error = vb_address_resolve(device, address, call);

    if (error || !wire)
        return error;

    struct vb_route route = vb_route_find(device, address);

    if (vb_wire_for(qp->type, &route) == wire)
        return 0;
    return vb_refuse(EINVAL,
                     "%s was refused: only one of its old and new peers is reached by RoCE "
                     "(--peers), so it has to go through RESET",
                     call);
}

/* What has to wait for other processes, and so comes before the locks are taken. */
static int prepare(struct vb_qp *qp, const struct ibv_qp_attr *attr, int mask)
{
    enum ibv_qp_state to = mask & IBV_QP_STATE ? attr->qp_state : IBV_QPS_UNKNOWN;
    const struct vb_device *device = vb_device_of(qp->public.qp.context);

    if (mask & (IBV_QP_AV | IBV_QP_PATH_MTU))
        vb_ports_catch_up();
    vb_lock(&qp->qpc.lock);

    int error = vb_transition_check(qp->type, &qp->qpc, attr, mask);
    bool may_go_direct = qp->sender.direct.is_allowed;

    vb_unlock(&qp->qpc.lock);
    if (error)
        return error;
    if (device->is_lost && to != IBV_QPS_ERR && to != IBV_QPS_RESET)
        return vb_refuse(EIO, "QP %#x: ibv_modify_qp was refused: the device has had a fatal error",
                         qp->qpc.number);
    if ((mask & IBV_QP_AV) && (error = resolve_peer(qp, &attr->ah_attr)))
        return error;
    if (to == IBV_QPS_INIT)
        vb_observe(qp_leaving_reset, qp);
    if (to == IBV_QPS_ERR || to == IBV_QPS_RESET)
        vb_qp_shut_out_peers(qp, to == IBV_QPS_ERR ? LONG_PATIENCE : VB_FOR_EVER, "ibv_modify_qp");
    /* So that the first request finds the peer's memory, even if the peer has stopped by then. */
    if (to == IBV_QPS_RTR && may_go_direct &&
        vb_route_find(device, &attr->ah_attr).host == &vb_this_host)
        vb_path_prepare(attr->dest_qp_num);
    return 0;
}

static int modify_here(struct vb_qp *qp, const struct ibv_qp_attr *attr, int mask)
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
    struct ibv_qp_attr with_port;

    /* After RTR, Linux moves a queue pair to the port of its new address vector. */
    if ((mask & (IBV_QP_AV | IBV_QP_PORT)) == IBV_QP_AV && qp->public.qp.state == IBV_QPS_SQD) {
        /* Old programs' structures end before the rate limit. */
        memcpy(&with_port, attr, offsetof(struct ibv_qp_attr, rate_limit));
        with_port.port_num = attr->ah_attr.port_num;
        attr = &with_port;
        mask |= IBV_QP_PORT;
    }
    mask &= ~qp->type->rules.ignored;
    if (!error)
        error = (qp->type->modify ?: modify_here)(qp, attr, mask);
    if (error)
        return error;
    if (mask & IBV_QP_STATE)
        qp->public.qp.state = attr->qp_state;
    vb_observe(qp_modified, qp);
    return 0;
}

void vb_qp_attributes(struct vb_qp *qp, struct ibv_qp_attr *attr)
{
    vb_lock(&qp->qpc.lock);
    *attr = qp->qpc.attr;
    attr->qp_state = attr->cur_qp_state = qp->qpc.state;
    attr->sq_psn = qp->sender.requester.psn;
    attr->rq_psn = vb_load_relaxed(qp->receiver.responder.psn) & VB_PSN_MASK;
    vb_unlock(&qp->qpc.lock);
}

int vb_qp_query(struct vb_qp *qp, struct ibv_qp_attr *attr, struct ibv_qp_init_attr *init)
{
    struct ibv_qp *public = &qp->public.qp;
    int error = vb_object_check(&qp->object, "ibv_query_qp");

    if (error)
        return error;
    (qp->type->query ?: vb_qp_attributes)(qp, attr);
    public->state = attr->qp_state;
    *init = (struct ibv_qp_init_attr){
        public->qp_context, public->send_cq, public->recv_cq,          public->srq,
        attr->cap,          public->qp_type, vb_qp_sq(qp)->signals_all};
    return 0;
}
