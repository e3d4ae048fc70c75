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

/* Checks the program's terms, and puts its depths in place of those that the id has. */
static int adopt_offer(struct vb_cm_id *id, const char *call, enum vb_cm_kind kind,
                       const struct rdma_conn_param *param)
{
    int error = check_private_data(id, call, kind, param->private_data, param->private_data_len);

    if (error || vb_cm_is_datagram(id))
        return error;
    error = check_depth(call, "responder_resources", param->responder_resources);
    if (!error)
        error = check_depth(call, "initiator_depth", param->initiator_depth);
    if (error)
        return error;
    if (param->responder_resources != AS_MANY_AS_POSSIBLE)
        id->terms.responder_resources = param->responder_resources;
    if (param->initiator_depth != AS_MANY_AS_POSSIBLE)
        id->terms.initiator_depth = param->initiator_depth;
    return 0;
}

static void compose(struct vb_cm_id *id, enum vb_cm_kind kind, const struct vb_cm_offer *offer)
{
    const struct rdma_conn_param *param = &offer->param;
    struct vb_cm_body body = {
        .source = id->local,
        .destination = id->remote,
        .gid = vb_port_gid_value(id->path.port, id->path.gid_index),
        .qp_number = param->qp_num & VB_CM_24_BITS,
        .psn = id->terms.send_psn,
        .ece_vendor = kind == VB_CM_REQUEST ? offer->ece.vendor_id : id->terms.remote_ece.vendor_id,
        .ece_options = offer->ece.options,
        .lid = id->path.port->lid,
        .port_space = id->space,
        .qp_type = id->qp_type,
        .responder_resources = id->terms.responder_resources,
        .initiator_depth = id->terms.initiator_depth,
        .flow_control = param->flow_control != 0,
        .retry_count = id->terms.retry_count,
        .rnr_retry_count = VB_MIN(param->rnr_retry_count, VB_CM_RETRY_MAX),
        .srq = param->srq != 0,
        .mtu = id->path.mtu,
        .service_level = id->path.service_level,
        .traffic_class = id->path.traffic_class,
    };

    id->terms.qp_number = body.qp_number;
    if (param->private_data)
        memcpy(body.private_data, param->private_data, param->private_data_len);
    id->peer.offer = body;
}

static void await_answer(struct vb_cm_id *id)
{
    if (id->state != VB_CM_REQUEST_SENT)
        vb_cm_set_state(id, VB_CM_REQUEST_SENT);
}

static int send_over(struct vb_cm_id *id, struct vb_cm_remote *remote)
{
    int error = vb_cm_peer_attach(id, remote, 0);

    if (error)
        return error;
    vb_cm_send(id, VB_CM_REQUEST, &id->peer.offer);
    await_answer(id);
    if (vb_cm_remote_loss(remote))
        vb_cm_lose_peer(id, vb_cm_remote_loss(remote));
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
    struct vb_ends ends = vb_cm_ends(id);
    int error = vb_cm_wire_dial(&ends, id->space, id->remote.port, &remote, why);

    if (error)
        return fail_to_dial(id, error, why);
    error = send_over(id, remote);
    vb_cm_remote_put(remote);
    return error;
}

static int connect_id(struct vb_cm_id *id, const struct vb_cm_offer *offer)
{
    id->terms.responder_resources = VB_MAX_RD_ATOMIC;
    id->terms.initiator_depth = VB_MAX_RD_ATOMIC;

    int error = adopt_offer(id, "rdma_connect", VB_CM_REQUEST, &offer->param);
    int failure;
    int status;

    if (error)
        return error;
    if (vb_cm_step_fails(id->path.port, VB_CM_CONNECTING, &failure, &status)) {
        vb_cm_fail_request(id, failure, status);
        return 0;
    }
    id->terms.serves_reads = id->terms.responder_resources > 0;
    id->terms.retry_count = VB_MIN(offer->param.retry_count, VB_CM_RETRY_MAX);
    id->terms.send_psn = vb_random() & VB_CM_24_BITS;
    compose(id, VB_CM_REQUEST, offer);
    return vb_cm_send_request(id);
}

int vb_cm_connect(struct vb_cm_id *id, const struct vb_cm_offer *offer)
{
    int error =
        vb_cm_enter(id, "rdma_connect", VB_CM_IN(ROUTE_RESOLVED), "has just resolved a route");

    return error ? error : vb_cm_leave(connect_id(id, offer));
}

static int enter_to_accept(struct vb_cm_id *id)
{
    return vb_cm_enter(id, "rdma_accept", VB_CM_IN(REQUEST_RECEIVED), "is an unanswered request");
}

int vb_cm_prepare_accept(struct vb_cm_id *id, const struct vb_cm_offer *offer)
{
    int error = enter_to_accept(id);

    return error ? error : vb_cm_leave(adopt_offer(id, "rdma_accept", VB_CM_REPLY, &offer->param));
}

int vb_cm_accept(struct vb_cm_id *id, const struct vb_cm_offer *offer)
{
    int error = enter_to_accept(id);

    if (error)
        return error;
    compose(id, VB_CM_REPLY, offer);
    vb_cm_send(id, VB_CM_REPLY, &id->peer.offer);
    if (vb_cm_is_datagram(id))
        vb_cm_close(id, "has answered a datagram lookup");
    else
        vb_cm_set_state(id, VB_CM_REPLY_SENT);
    return vb_cm_leave(0);
}

static int reject(struct vb_cm_id *id, enum vb_cm_cause cause, const void *data, uint8_t length)
{
    struct vb_cm_body body = {0};
    int error = check_private_data(id, "rdma_reject", VB_CM_REJECT, data, length);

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
    const unsigned states =
        VB_CM_IN(REQUEST_RECEIVED) | VB_CM_IN(REPLY_SENT) | VB_CM_IN(REPLY_RECEIVED);
    enum vb_cm_cause cause = over_ece ? VB_CM_OVER_ECE : VB_CM_BY_PROGRAM;
    int error = vb_cm_enter(id, "rdma_reject", states, "has a request or a response to answer");

    return error ? error : vb_cm_leave(reject(id, cause, private_data, length));
}

static int establish(struct vb_cm_id *id)
{
    if (id->state == VB_CM_REPLY_RECEIVED) {
        vb_cm_send(id, VB_CM_READY, NULL);
        vb_cm_set_state(id, VB_CM_ESTABLISHED);
        return 0;
    }
    /* The peer used rdma_notify, and has come and gone already. */
    if (id->state == VB_CM_DISCONNECT_RECEIVED)
        return 0;
    if (id->state == VB_CM_CLOSED && id->terms.complete)
        return ECONNRESET;
    return vb_cm_refuse_state(id, "rdma_establish", "has just got its peer's response");
}

int vb_cm_establish(struct vb_cm_id *id)
{
    int error = vb_cm_enter(id, "rdma_establish", VB_CM_ANY_STATE, NULL);

    return error ? error : vb_cm_leave(establish(id));
}

static int notify(struct vb_cm_id *id, enum ibv_event_type event)
{
    if (event != IBV_EVENT_COMM_EST)
        return vb_refuse(EINVAL,
                         "rdma_notify was refused: the event is %d, and only IBV_EVENT_COMM_EST "
                         "(%d) concerns the connection manager",
                         event, IBV_EVENT_COMM_EST);
    /* Losing this race is the usual outcome, and no fault. */
    return id->state == VB_CM_ESTABLISHED ? EISCONN : vb_cm_become_established(id);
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
