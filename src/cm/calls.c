/* What the program's calls do to a connection. */
#include <errno.h>
#include <string.h>

#include "adapter/limits.h"
#include "base/random.h"
#include "cm/id.h"

#define AS_MANY_AS_POSSIBLE RDMA_MAX_RESP_RES

static int check_private_data(const struct vb_cm_id *id, const char *call, enum vb_cm_kind kind,
                              const void *data, uint8_t length)
{
    uint8_t limit = vb_cm_private_data_size(kind, id->qp_type);

    if (data && length > limit)
        return vb_refuse(EINVAL,
                         "%s was refused: its private data is too long, %u bytes where a %s id may "
                         "send %u",
                         call, length, vb_cm_is_datagram(id) ? "datagram" : "connected", limit);
    return 0;
}

static int check_depth(const char *call, const char *field, uint8_t depth)
{
    if (depth != AS_MANY_AS_POSSIBLE && depth > VB_MAX_RD_ATOMIC)
        return vb_refuse(EINVAL, "%s was refused: %s is %u, and the device allows %d", call, field,
                         depth, VB_MAX_RD_ATOMIC);
    return 0;
}

/* librdmacm checks these in RDMA_PS_TCP alone. Elsewhere it is left to ibv_modify_qp. */
static int check_depths(const struct vb_cm_id *id, const char *call,
                        const struct rdma_conn_param *param)
{
    if (id->space != RDMA_PS_TCP)
        return 0;
    return check_depth(call, "responder_resources", param->responder_resources)
               ?: check_depth(call, "initiator_depth", param->initiator_depth);
}

static uint8_t choose_depth(uint8_t given, uint8_t peer_allows)
{
    return given == AS_MANY_AS_POSSIBLE ? VB_MIN(peer_allows, VB_MAX_RD_ATOMIC) : given;
}

static void adopt_depths(struct vb_cm_terms *terms, const struct rdma_conn_param *param)
{
    terms->responder_resources =
        choose_depth(param->responder_resources, terms->responder_resources);
    terms->initiator_depth = choose_depth(param->initiator_depth, terms->initiator_depth);
}

/* One end of XRC only sends and the other only receives, so their messages lack the other half. */
static void omit_unused_terms(struct vb_cm_body *body)
{
    if (body->qp_type == IBV_QPT_XRC_SEND) {
        body->responder_resources = 0;
        body->retry_count = 0;
        body->rnr_retry_count = 0;
        body->srq = false;
    } else if (body->qp_type == IBV_QPT_XRC_RECV) {
        body->initiator_depth = 0;
        body->flow_control = false;
        body->srq = true;
    }
}

static void compose(struct vb_cm_id *id, enum vb_cm_kind kind, const struct vb_cm_offer *offer)
{
    const struct rdma_conn_param *param = &offer->param;
    uint32_t vendor = kind == VB_CM_REQUEST ? offer->ece.vendor_id : id->terms.remote_ece.vendor_id;
    struct vb_cm_body body = {
        .source = id->local,
        .destination = id->remote,
        .guid = vb_node_guid(id->path.port->device),
        .qp_number = param->qp_num & VB_CM_24_BITS,
        .psn = id->terms.receive_psn,
        .flow_label = id->path.flow_label,
        .ece_vendor = vendor & VB_CM_24_BITS,
        .ece_options = offer->ece.options,
        .lid = id->path.port->lid,
        .port_space = id->space,
        .qp_type = id->qp_type,
        .responder_resources = id->terms.responder_resources,
        .initiator_depth = id->terms.initiator_depth,
        .flow_control = param->flow_control & 1,
        .retry_count = id->terms.retry_count,
        .rnr_retry_count = VB_MIN(param->rnr_retry_count, VB_CM_RETRY_MAX),
        .srq = param->srq != 0,
        .mtu = id->path.mtu,
        .service_level = id->path.service_level,
        .traffic_class = id->path.traffic_class,
        .ack_timeout = id->path.ack_timeout,
    };

    omit_unused_terms(&body);
    id->terms.qp_number = body.qp_number;
    id->terms.serves_reads = id->terms.responder_resources > 0;
    if (param->private_data)
        memcpy(body.private_data, param->private_data, param->private_data_len);
    id->peer.offer = body;
}

void vb_cm_send_offer(struct vb_cm_id *id)
{
    vb_cm_path_find_gid(id);
    id->peer.offer.gid = vb_port_gid_value(id->path.port, id->path.gid_index);
    vb_cm_send(id, id->is_passive ? VB_CM_REPLY : VB_CM_REQUEST, &id->peer.offer);
}

static void await_answer(struct vb_cm_id *id)
{
    if (id->state != VB_CM_REQUEST_SENT)
        vb_cm_set_state(id, VB_CM_REQUEST_SENT);
}

static int send_over(struct vb_cm_id *id, struct vb_cm_remote *remote)
{
    int error = vb_cm_peer_attach(id, remote);

    if (error)
        return error;
    id->peer.may_be_stale = remote->is_distant && remote->has_spoken;
    vb_cm_send_offer(id);
    await_answer(id);
    if (vb_cm_remote_loss(remote)) {
        vb_cm_peer_detach(id);
        vb_cm_lose_peer(id, vb_cm_remote_loss(remote));
    }
    return 0;
}

/* On hardware it is the other end that finds no listener, so the failure comes as an event. */
static int fail_to_dial(struct vb_cm_id *id, int error, const char *why)
{
    if (error != ECONNREFUSED && error != EACCES)
        return vb_refuse(error, "rdma_connect to %s was refused: %s",
                         vb_cm_address_text(&id->remote), why);
    await_answer(id);
    if (error == EACCES)
        vb_cm_lose_peer(id, why);
    else
        vb_cm_handle_no_listener(id);
    return 0;
}

int vb_cm_send_request(struct vb_cm_id *id)
{
    char why[VB_SENTENCE_MAX];
    struct vb_cm_remote *remote;
    const struct vb_cm_service service = {id->space, id->remote, id->qp_type, id->peer.shares_port};

    if (vb_cm_is_cut_off(id)) {
        vb_explain("a connection request to %s was lost: the port is down%s",
                   vb_cm_address_text(&id->remote), vb_port_describe_outage(id->path.port, why));
        await_answer(id);
        return 0;
    }
    if (vb_cm_link_is_down(id)) {
        await_answer(id);
        return 0;
    }
    vb_cm_path_find_gid(id);

    const struct vb_ends ends = vb_cm_ends(id);
    int error = vb_cm_wire_dial(&ends, &service, &remote, why);

    if (error)
        return fail_to_dial(id, error, why);
    error = send_over(id, remote);
    vb_cm_remote_put(remote);
    return error;
}

static int check_request(const struct vb_cm_id *id, const struct rdma_conn_param *param)
{
    if (id->qp_type == IBV_QPT_XRC_RECV)
        return vb_refuse(EINVAL, "rdma_connect was refused: the id is for an XRC_RECV queue pair, "
                                 "which can only accept");
    return check_depths(id, "rdma_connect", param)
               ?: check_private_data(id, "rdma_connect", VB_CM_REQUEST, param->private_data,
                                     param->private_data_len);
}

static int connect_id(struct vb_cm_id *id, const struct vb_cm_offer *offer)
{
    int error = check_request(id, &offer->param);
    int failure;
    int status;

    if (error)
        return error;
    if (vb_cm_step_fails(id->path.port, VB_CM_CONNECTING, &failure, &status)) {
        vb_cm_fail_request(id, failure, status);
        return 0;
    }
    id->terms.responder_resources = AS_MANY_AS_POSSIBLE;
    id->terms.initiator_depth = AS_MANY_AS_POSSIBLE;
    adopt_depths(&id->terms, &offer->param);
    id->terms.retry_count = VB_MIN(offer->param.retry_count, VB_CM_RETRY_MAX);
    id->terms.receive_psn = vb_random() & VB_CM_24_BITS;
    compose(id, VB_CM_REQUEST, offer);
    return vb_cm_send_request(id);
}

int vb_cm_connect(struct vb_cm_id *id, const struct vb_cm_offer *offer)
{
    int error =
        vb_cm_enter(id, "rdma_connect", VB_CM_IN(ROUTE_RESOLVED), "has just resolved a route");

    return error ? error : vb_cm_leave(connect_id(id, offer));
}

static bool can_reject(const struct vb_cm_id *id)
{
    if (vb_cm_is_datagram(id))
        return id->state == VB_CM_REQUEST_RECEIVED;
    return id->state >= VB_CM_REQUEST_SENT && id->state < VB_CM_ESTABLISHED;
}

/* When Linux refuses to go on with a handshake, it rejects the peer. Has the value `error`. */
static int abort_handshake(struct vb_cm_id *id, int error)
{
    if (can_reject(id)) {
        vb_cm_send_reject(id, VB_CM_FAILED_CALL, NULL);
        vb_cm_close(id, "rejected its peer when an earlier call was refused");
    }
    return error;
}

static int check_unanswered(const struct vb_cm_id *id)
{
    return id->state == VB_CM_REQUEST_RECEIVED
               ? 0
               : vb_cm_refuse_state(id, "rdma_accept", "is an unanswered request");
}

static int prepare_accept(struct vb_cm_id *id, const struct vb_cm_offer *offer, bool moves_qp)
{
    int error = check_depths(id, "rdma_accept", &offer->param);

    if (!error && moves_qp)
        error = check_unanswered(id);
    if (!error && id->state == VB_CM_REQUEST_RECEIVED)
        adopt_depths(&id->terms, &offer->param);
    return error;
}

int vb_cm_prepare_accept(struct vb_cm_id *id, const struct vb_cm_offer *offer, bool moves_qp)
{
    int error = vb_cm_enter(id, "rdma_accept", VB_CM_ANY_STATE, NULL);

    return error ? error : vb_cm_leave(prepare_accept(id, offer, moves_qp));
}

static int accept_request(struct vb_cm_id *id, const struct vb_cm_offer *offer)
{
    int error = check_unanswered(id)
                    ?: check_private_data(id, "rdma_accept", VB_CM_REPLY, offer->param.private_data,
                                          offer->param.private_data_len);

    if (error)
        return abort_handshake(id, error);
    id->events.muted = false;
    compose(id, VB_CM_REPLY, offer);
    vb_cm_send_offer(id);
    if (vb_cm_is_datagram(id))
        vb_cm_close(id, "has answered a datagram lookup");
    else
        vb_cm_set_state(id, VB_CM_REPLY_SENT);
    return 0;
}

int vb_cm_accept(struct vb_cm_id *id, const struct vb_cm_offer *offer)
{
    int error = vb_cm_enter(id, "rdma_accept", VB_CM_ANY_STATE, NULL);

    return error ? error : vb_cm_leave(accept_request(id, offer));
}

static int reject(struct vb_cm_id *id, enum vb_cm_cause cause, const void *data, uint8_t length)
{
    struct vb_cm_body body = {0};
    int error = can_reject(id) ? check_private_data(id, "rdma_reject", VB_CM_REJECT, data, length)
                               : vb_cm_refuse_state(id, "rdma_reject",
                                                    "has a request or a response to answer");

    if (error)
        return error;
    if (data)
        memcpy(body.private_data, data, length);
    vb_cm_send_reject(id, cause, &body);
    vb_cm_close(id, "has rejected its peer");
    return 0;
}

int vb_cm_reject(struct vb_cm_id *id, bool over_ece, const void *private_data, uint8_t length)
{
    enum vb_cm_cause cause = over_ece ? VB_CM_OVER_ECE : VB_CM_BY_PROGRAM;
    int error = vb_cm_enter(id, "rdma_reject", VB_CM_ANY_STATE, NULL);

    return error ? error : vb_cm_leave(reject(id, cause, private_data, length));
}

static int establish(struct vb_cm_id *id)
{
    if (id->state != VB_CM_REPLY_RECEIVED)
        return abort_handshake(
            id, vb_cm_refuse_state(id, "rdma_establish", "has just got its peer's response"));
    vb_cm_send(id, VB_CM_READY, NULL);
    vb_cm_become_established(id);
    return 0;
}

int vb_cm_establish(struct vb_cm_id *id)
{
    int error = vb_cm_enter(id, "rdma_establish", VB_CM_ANY_STATE, NULL);

    return error ? error : vb_cm_leave(establish(id));
}

static int notify(struct vb_cm_id *id, enum ibv_event_type event)
{
    /* There is no other path to move to, and Linux does not look for one. */
    if (event == IBV_EVENT_PATH_MIG)
        return id->state == VB_CM_ESTABLISHED
                   ? 0
                   : vb_cm_refuse_state(id, "rdma_notify of IBV_EVENT_PATH_MIG", "is connected");
    if (event != IBV_EVENT_COMM_EST)
        return vb_refuse(EINVAL,
                         "rdma_notify was refused: the event is %d, and only IBV_EVENT_COMM_EST "
                         "(%d) and IBV_EVENT_PATH_MIG (%d) concern the connection manager",
                         event, IBV_EVENT_COMM_EST, IBV_EVENT_PATH_MIG);
    /* Losing this race is the usual outcome, and no fault. */
    if (id->state == VB_CM_ESTABLISHED)
        return EISCONN;
    vb_cm_become_established(id);
    return 0;
}

int vb_cm_notify(struct vb_cm_id *id, enum ibv_event_type event)
{
    int error = vb_cm_enter(id, "rdma_notify", VB_CM_IN(REPLY_SENT) | VB_CM_IN(ESTABLISHED),
                            "has been accepted");

    return error ? error : vb_cm_leave(notify(id, event));
}

/* In the other states it succeeds and does nothing, as on hardware. */
int vb_cm_disconnect(struct vb_cm_id *id)
{
    int error =
        vb_cm_enter(id, "rdma_disconnect", VB_CM_PAIRED | VB_CM_IN(LISTENING), "has had a peer");

    if (error)
        return error;
    if (!vb_cm_has_device(id))
        return vb_cm_leave(vb_refuse(EINVAL, "rdma_disconnect was refused: the id listens at the "
                                             "wildcard, so it has no device"));
    if (id->state == VB_CM_ESTABLISHED) {
        vb_cm_start_disconnecting(id);
    } else if (id->state == VB_CM_REPLY_SENT) {
        /* Data in shared memory outruns READY, so the program may be done before that comes. */
        id->peer.disconnect_is_due = true;
    } else if (id->state == VB_CM_DISCONNECT_RECEIVED) {
        vb_cm_send(id, VB_CM_DISCONNECT_REPLY, NULL);
        vb_cm_enter_timewait(id);
    }
    return vb_cm_leave(0);
}

int vb_cm_remote_ece(struct vb_cm_id *id, struct ibv_ece *ece)
{
    int error = vb_cm_enter(id, "rdma_get_remote_ece", VB_CM_ANY_STATE, NULL);

    if (error)
        return error;
    *ece = id->terms.remote_ece;
    return vb_cm_leave(0);
}
