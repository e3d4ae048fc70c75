/* What messages, time and the loss of a peer do to a connection. */
#include <errno.h>
#include <stdio.h>

#include "base/random.h"
#include "cm/id.h"
#include "packet/mad.h"
#include "qp/qp.h"

static const struct rejection {
    bool deliberate;
    const char *clause;
} rejections[VB_CM_CAUSE_COUNT] = {
    [VB_CM_BY_PROGRAM] = {true, "the peer called rdma_reject"},
    [VB_CM_OVER_ECE] = {true, "the peer called rdma_reject_ece"},
    [VB_CM_ID_DESTROYED] = {false,
                            "the peer destroyed its id before the connection was established"},
    [VB_CM_WITHDRAWN] = {false, "the peer stopped waiting"},
    [VB_CM_NO_LISTENER] = {false, "nobody listens on that port"},
    [VB_CM_ONLY_BOUND] =
        {false,
         "nobody listens on that port: the id that is bound to it has not called rdma_listen"},
    [VB_CM_OTHER_ADDRESS] = {false, "the listener on that port is bound to"},
    [VB_CM_OTHER_QP_TYPE] = {false, "the listener's QP type is"},
    [VB_CM_NO_RESOURCES] = {false, "the listener has no room for another request"},
    [VB_CM_NOT_UNDERSTOOD] = {false, "the peer could not understand the message"},
    [VB_CM_OTHER_DEVICE] = {false, "the listener on that port is bound to"},
    [VB_CM_OTHER_PROCESS] = {false, "nobody listens on that port"},
    [VB_CM_BACKLOG_FULL] = {false, "the listener's backlog is full"},
    [VB_CM_STALE] = {false,
                     "it is stale, since the peer still has a connection with this QP number"},
    [VB_CM_FAILED_CALL] = {false, "the peer's rdma_accept or rdma_establish was refused"},
    [VB_CM_OTHER_REASON] = {false, "the peer's connection manager gave the reason"},
};

static const struct vb_cm_body no_body;

void vb_cm_close(struct vb_cm_id *id, const char *ending)
{
    vb_cm_peer_detach(id);
    id->ending = ending;
    vb_cm_set_state(id, VB_CM_CLOSED);
}

void vb_cm_learn_terms(struct vb_cm_id *id, enum vb_cm_kind kind, const struct vb_cm_body *body,
                       struct vb_cm_event *event)
{
    struct vb_cm_terms *terms = &id->terms;

    /* Behind NAT, the address that reaches another host is none of its GIDs. */
    id->path.remote_gid = id->peer.remote->is_distant ? id->remote.ip : body->gid;
    id->path.remote_lid = body->lid;
    terms->serves_reads = body->initiator_depth > 0;
    terms->responder_resources = body->initiator_depth;
    terms->initiator_depth = body->responder_resources;
    terms->rnr_retry_count = body->rnr_retry_count;
    terms->send_psn = body->psn;
    terms->remote_ece = (struct ibv_ece){body->ece_vendor, body->ece_options};
    if (kind == VB_CM_REQUEST) {
        terms->retry_count = body->retry_count;
        terms->receive_psn = vb_random() & VB_CM_24_BITS;
    }

    if (!vb_cm_is_datagram(id))
        event->visible.param.conn = (struct rdma_conn_param){
            .responder_resources = terms->responder_resources,
            .initiator_depth = terms->initiator_depth,
            .flow_control = body->flow_control,
            .retry_count = kind == VB_CM_REQUEST ? body->retry_count : 0,
            .rnr_retry_count = body->rnr_retry_count,
            .srq = body->srq,
            .qp_num = body->qp_number,
        };
    else if (kind == VB_CM_REPLY)
        event->visible.param.ud = (struct rdma_ud_param){
            .ah_attr = vb_cm_address_vector(&id->path),
            .qp_num = body->qp_number,
            .qkey = RDMA_UDP_QKEY,
        };
    vb_cm_event_attach(event, id, kind, body);
}

static void report_rejection(struct vb_cm_id *id, enum vb_cm_cause cause,
                             const struct vb_cm_body *body, const char *why)
{
    const struct rejection *rejection = &rejections[cause];
    struct vb_cm_event *event =
        vb_cm_is_datagram(id)
            ? vb_cm_event_new(RDMA_CM_EVENT_UNREACHABLE, body->reason ?: vb_cm_lookup_status(cause))
            : vb_cm_event_new(RDMA_CM_EVENT_REJECTED, body->reason ?: vb_cm_reject_reason(cause));
    char sentence[2 * VB_SENTENCE_MAX];

    snprintf(sentence, sizeof(sentence), "%s %s was rejected: %s",
             id->state < VB_CM_REQUEST_RECEIVED ? "rdma_connect to" : "the connection with",
             vb_cm_address_text(&id->remote), why);
    if (rejection->deliberate)
        vb_verbose("%s", sentence);
    else
        vb_explain("%s", sentence);
    vb_cm_close(id, "was rejected");
    if (event) {
        vb_cm_event_attach(event, id, VB_CM_REJECT, body);
        vb_cm_event_post(id, event);
    }
}

static void conclude_no_listener(struct vb_cm_id *id)
{
    id->peer.shares_port = false;
    if (!vb_cm_expects_listener(id))
        report_rejection(id, VB_CM_NO_LISTENER, &no_body, rejections[VB_CM_NO_LISTENER].clause);
}

void vb_cm_handle_no_listener(struct vb_cm_id *id)
{
    vb_cm_peer_detach(id);
    if (id->peer.shares_port) {
        conclude_no_listener(id);
    } else {
        id->peer.shares_port = true;
        vb_cm_send_request(id); /* if that fails, it counts as lost */
    }
}

/*
 * As on hardware, an id has no events until it is accepted: rdma_accept fails instead. A lookup
 * that the program may have seen can still be answered.
 */
static void withdraw_request(struct vb_cm_id *id)
{
    if (vb_cm_is_datagram(id) && !id->request.held_event)
        return;
    vb_cm_close(id, "is a request that its sender has since given up");
    if (id->request.held_event)
        vb_cm_discard(id);
}

void vb_cm_enter_timewait(struct vb_cm_id *id)
{
    vb_cm_peer_detach(id);
    vb_cm_set_state(id, VB_CM_TIMEWAIT);
}

static void finish_disconnecting(struct vb_cm_id *id, int status)
{
    vb_cm_enter_timewait(id);
    vb_cm_report(id, RDMA_CM_EVENT_DISCONNECTED, status);
}

static void receive_disconnect(struct vb_cm_id *id)
{
    const unsigned connected =
        VB_CM_IN(REPLY_SENT) | VB_CM_IN(ESTABLISHED) | VB_CM_IN(DISCONNECT_SENT);

    if (id->state == VB_CM_REPLY_RECEIVED) {
        /* Linux drops it, and takes the next one once the connection is established. */
        id->peer.has_disconnected = true;
    } else if (connected & 1U << id->state) {
        vb_cm_set_state(id, VB_CM_DISCONNECT_RECEIVED);
        vb_cm_report(id, RDMA_CM_EVENT_DISCONNECTED, 0);
    }
}

static void receive_disconnect_reply(struct vb_cm_id *id)
{
    if (id->state == VB_CM_DISCONNECT_SENT)
        finish_disconnecting(id, 0);
    else if (id->state == VB_CM_DISCONNECT_RECEIVED) /* both ends disconnected at once */
        vb_cm_enter_timewait(id);
}

/* For an established connection whose peer will send nothing more. */
static void take_farewell(struct vb_cm_id *id)
{
    if (id->state == VB_CM_DISCONNECT_SENT)
        finish_disconnecting(id, 0);
    else
        receive_disconnect(id);
}

static void receive_reject(struct vb_cm_id *id, enum vb_cm_cause cause,
                           const struct vb_cm_body *body)
{
    char why[VB_SENTENCE_MAX] = "";

    vb_append(why, sizeof(why), "%s", rejections[cause].clause);
    if (cause == VB_CM_OTHER_ADDRESS || cause == VB_CM_OTHER_DEVICE)
        vb_append(why, sizeof(why), " %s", vb_cm_address_text(&body->source));
    if (cause == VB_CM_OTHER_REASON)
        vb_append(why, sizeof(why), " %u", body->reason);
    if (cause == VB_CM_OTHER_QP_TYPE)
        vb_append(why, sizeof(why), " %s, and this id's is %s", vb_cm_type_name(body->qp_type),
                  vb_cm_type_name(id->qp_type));

    if (id->state == VB_CM_REQUEST_RECEIVED)
        withdraw_request(id);
    else if (id->state == VB_CM_REQUEST_SENT && cause == VB_CM_OTHER_PROCESS)
        vb_cm_handle_no_listener(id);
    else if (id->state == VB_CM_REQUEST_SENT && cause == VB_CM_NO_LISTENER)
        conclude_no_listener(id);
    else if (id->state >= VB_CM_ESTABLISHED && cause == VB_CM_ID_DESTROYED)
        take_farewell(id); /* our data outran our READY, and the peer was done before that came */
    else if (id->state != VB_CM_DISCONNECT_RECEIVED)
        report_rejection(id, cause, body, why);
}

bool vb_cm_rejects_as_stale(struct vb_cm_remote *remote, const struct vb_cm_header *header,
                            const struct vb_cm_body *body)
{
    struct vb_cm_id *old = body->qp_type == IBV_QPT_UD ? NULL : vb_cm_find_by_qp(remote, body);

    if (!old)
        return false;
    vb_explain("a %s from %s was rejected as stale: its QP number %#x is that of the connection "
               "with %s, which has not ended here",
               header->kind == VB_CM_REQUEST ? "connection request" : "response",
               vb_cm_address_text(&body->source), body->qp_number,
               vb_cm_address_text(&old->remote));
    vb_cm_turn_away(remote, header, VB_CM_STALE, NULL);
    if (old->state == VB_CM_ESTABLISHED)
        vb_cm_start_disconnecting(old);
    return true;
}

static void receive_reply(struct vb_cm_id *id, const struct vb_cm_header *header,
                          const struct vb_cm_body *body)
{
    struct vb_cm_event *event = vb_cm_event_new(
        vb_cm_is_datagram(id) ? RDMA_CM_EVENT_ESTABLISHED : RDMA_CM_EVENT_CONNECT_RESPONSE, 0);

    if (!event)
        return; /* the reply comes again */
    vb_cm_peer_identify(id, header->from, body);
    vb_cm_learn_terms(id, VB_CM_REPLY, body, event);
    if (vb_cm_is_datagram(id))
        vb_cm_close(id, "has finished looking up a datagram queue pair");
    else
        vb_cm_set_state(id, VB_CM_REPLY_RECEIVED);
    vb_cm_event_post(id, event);
}

void vb_cm_start_disconnecting(struct vb_cm_id *id)
{
    vb_cm_send(id, VB_CM_DISCONNECT, NULL);
    vb_cm_set_state(id, VB_CM_DISCONNECT_SENT);
}

void vb_cm_become_established(struct vb_cm_id *id)
{
    vb_cm_set_state(id, VB_CM_ESTABLISHED);
    if (id->is_passive)
        vb_cm_report(id, RDMA_CM_EVENT_ESTABLISHED, 0);
    if (id->peer.disconnect_is_due)
        vb_cm_start_disconnecting(id);
    else if (id->peer.has_disconnected)
        receive_disconnect(id);
}

/* A request that is held stands for one that a full backlog has dropped, so it gets no receipt. */
static void receive_repeat(struct vb_cm_id *id, enum vb_cm_kind kind)
{
    bool is_with_program = kind == VB_CM_REPLY
                               ? id->state == VB_CM_REPLY_RECEIVED
                               : id->state == VB_CM_REQUEST_RECEIVED && !id->request.held_event;

    if (is_with_program && !vb_cm_is_datagram(id))
        vb_cm_send(id, VB_CM_RECEIPT, NULL);
    else if (kind == VB_CM_REPLY && id->state == VB_CM_ESTABLISHED && !id->is_passive)
        vb_cm_send(id, VB_CM_READY, NULL);
}

/* A message that does not fit the state has crossed one of ours, and needs no answer. */
void vb_cm_receive(struct vb_cm_id *id, const struct vb_cm_header *header,
                   const struct vb_cm_body *body)
{
    switch (header->kind) {
    case VB_CM_REQUEST:
        receive_repeat(id, VB_CM_REQUEST);
        break;
    case VB_CM_REPLY:
        if (id->state != VB_CM_REQUEST_SENT)
            receive_repeat(id, VB_CM_REPLY);
        else if (!vb_cm_rejects_as_stale(id->peer.remote, header, body))
            receive_reply(id, header, body);
        break;
    case VB_CM_RECEIPT:
        if (id->state == VB_CM_REQUEST_SENT || id->state == VB_CM_REPLY_SENT)
            vb_cm_wait_longer(id);
        break;
    case VB_CM_REJECT:
        receive_reject(id, header->cause, body);
        break;
    case VB_CM_READY:
        if (id->state == VB_CM_REPLY_SENT)
            vb_cm_become_established(id);
        break;
    case VB_CM_DISCONNECT:
        receive_disconnect(id);
        break;
    default:
        receive_disconnect_reply(id);
        break;
    }
}

/* The program sees what the peer's kernel would have sent on its behalf. */
void vb_cm_lose_peer(struct vb_cm_id *id, const char *why)
{
    if (id->state == VB_CM_REQUEST_SENT) {
        /* A process of this host had the port when it was dialled. One of another may not have. */
        bool had_request = id->peer.remote && !id->peer.remote->is_distant;

        report_rejection(id, had_request ? VB_CM_ID_DESTROYED : VB_CM_NO_LISTENER, &no_body, why);
    } else if (id->state == VB_CM_REQUEST_RECEIVED) {
        withdraw_request(id);
    } else if (id->state < VB_CM_ESTABLISHED && !id->peer.has_disconnected) {
        report_rejection(id, VB_CM_ID_DESTROYED, &no_body, why);
    } else {
        if (id->state == VB_CM_ESTABLISHED)
            vb_verbose("the connection with %s has ended: %s", vb_cm_address_text(&id->remote),
                       why);
        take_farewell(id);
    }
}

/*
 * A host that cannot be found at the first try is one that Linux could not have resolved. Otherwise
 * the request is lost, and is sent again.
 */
void vb_cm_handle_unreachable(struct vb_cm_id *id, int error, const char *why)
{
    if (error == ETIMEDOUT || id->wait.resends_left < VB_CM_RESENDS) {
        vb_explain("a connection request to %s was lost: %s", vb_cm_address_text(&id->remote), why);
        vb_cm_peer_detach(id);
        return;
    }
    vb_explain("rdma_connect to %s failed: %s", vb_cm_address_text(&id->remote), why);
    vb_cm_close(id, "could not reach its peer");
    vb_cm_report(id, RDMA_CM_EVENT_UNREACHABLE, -error);
}

static bool has_failed_qp(const struct vb_cm_id *id)
{
    struct vb_qp *qp = vb_qp_find(id->terms.qp_number);
    struct ibv_qp_attr attr = {0};

    if (qp)
        vb_qp_attributes(qp, &attr);
    return attr.qp_state == IBV_QPS_ERR;
}

bool vb_cm_cut(struct vb_cm_id *id)
{
    if (id->state != VB_CM_ESTABLISHED)
        return false;
    vb_cm_send_last_word(id);
    finish_disconnecting(id, 0);
    return true;
}

void vb_cm_fail_request(struct vb_cm_id *id, int type, int status)
{
    if (type == RDMA_CM_EVENT_REJECTED) {
        report_rejection(id, VB_CM_BY_PROGRAM, &no_body, "a fault was injected");
        return;
    }
    vb_cm_close(id, "could not reach its peer");
    vb_cm_report(id, type, status);
}

/* As on hardware, an idle connection outlasts a silence. It ends if its queue pair has failed. */
void vb_cm_handle_silence(struct vb_cm_id *id)
{
    if (id->state == VB_CM_DISCONNECT_SENT) {
        vb_cm_send_last_word(id);
        finish_disconnecting(id, -ETIMEDOUT);
    } else if (id->state == VB_CM_ESTABLISHED && has_failed_qp(id)) {
        vb_cm_cut(id);
    }
}

void vb_cm_time_out(struct vb_cm_id *id)
{
    if (id->state == VB_CM_TIMEWAIT) {
        vb_cm_close(id, "is disconnected");
        vb_cm_report(id, RDMA_CM_EVENT_TIMEWAIT_EXIT, 0);
    } else if (id->state == VB_CM_DISCONNECT_SENT) {
        finish_disconnecting(id, -ETIMEDOUT);
    } else {
        vb_cm_send_reject(id, VB_CM_WITHDRAWN, NULL);
        vb_cm_close(id, "has timed out");
        vb_cm_report(id, RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT);
    }
}

void vb_cm_send_farewell(struct vb_cm_id *id)
{
    switch (id->state) {
    case VB_CM_REQUEST_SENT:
        vb_cm_send_reject(id, VB_CM_WITHDRAWN, NULL);
        break;
    case VB_CM_REQUEST_RECEIVED:
    case VB_CM_REPLY_SENT:
    case VB_CM_REPLY_RECEIVED:
        vb_cm_send_reject(id, VB_CM_ID_DESTROYED, NULL);
        break;
    case VB_CM_ESTABLISHED:
        /* An XRC target can outlive the id that connected it. */
        if (id->qp_type != IBV_QPT_XRC_RECV)
            vb_cm_send(id, VB_CM_DISCONNECT, NULL);
        break;
    case VB_CM_DISCONNECT_RECEIVED:
        vb_cm_send(id, VB_CM_DISCONNECT_REPLY, NULL);
        break;
    default:
        break;
    }
}
