/*
 * Listening, and the requests that come of it.
 *
 * The backlog bounds the requests whose events wait in the channel. Hardware drops the others, and
 * their senders try again; here they are held, which comes to the same without the delay. A
 * datagram lookup is not dropped there but rejected.
 *
 * An id that is only bound holds requests too, for a moment. Programs such as qperf tell the peer
 * their port before they listen, and count on the time that resolving a route takes on hardware.
 */
#include <errno.h>
#include <stdlib.h>

#include "adapter/limits.h"
#include "cm/bindings.h"
#include "cm/id.h"

#define BACKLOG_MAX 1024
#define HELD_MAX VB_MAX_QP

static struct vb_cm_event *unhold(struct vb_cm_id *listener, struct vb_cm_id *id)
{
    struct vb_cm_event *event = id->request.held_event;

    id->request.held_event = NULL;
    vb_list_remove(&listener->backlog.held, &event->queued.node);
    listener->backlog.held_count--;
    return event;
}

static struct vb_cm_id *first_held(const struct vb_cm_id *listener)
{
    struct vb_node *node = listener->backlog.held.first;

    return node ? vb_container_of(node, struct vb_cm_event, queued.node)->request : NULL;
}

static void fill_backlog(struct vb_cm_id *listener)
{
    for (struct vb_cm_id *id; listener->backlog.room > 0 && (id = first_held(listener));) {
        listener->backlog.room--;
        vb_cm_event_post(listener, unhold(listener, id));
    }
}

static int start_listening(struct vb_cm_id *id, int backlog)
{
    if (id->state == VB_CM_IDLE) {
        struct vb_cm_address wildcard = vb_cm_wildcard(AF_INET);
        int error = vb_cm_bind_id(id, "rdma_listen", &wildcard, true);

        if (error)
            return error;
    }

    int error = vb_cm_port_open(id);

    if (error)
        return error;
    id->backlog.room = backlog <= 0 ? BACKLOG_MAX : VB_MIN(backlog, BACKLOG_MAX);
    vb_cm_set_state(id, VB_CM_LISTENING);
    fill_backlog(id);
    return 0;
}

int vb_cm_listen(struct vb_cm_id *id, int backlog)
{
    int error =
        vb_cm_enter(id, "rdma_listen", VB_CM_IN(IDLE) | VB_CM_IN(BOUND), "is new or only bound");

    return error ? error : vb_cm_leave(start_listening(id, backlog));
}

int vb_cm_check_listening(struct vb_cm_id *id)
{
    int error = vb_cm_enter(id, "rdma_get_request", VB_CM_IN(LISTENING), "is listening");

    return error ? error : vb_cm_leave(0);
}

void vb_cm_request_unlist(struct vb_cm_id *id)
{
    struct vb_cm_id *listener = id->request.listener;

    if (!listener)
        return;
    id->request.listener = NULL;
    if (id->request.held_event) {
        free(unhold(listener, id));
    } else {
        listener->backlog.room++;
        fill_backlog(listener);
    }
}

void vb_cm_turn_away_held(struct vb_cm_id *listener, enum vb_cm_cause cause)
{
    for (struct vb_cm_id *id; (id = first_held(listener));) {
        vb_cm_send_reject(id, cause, NULL);
        vb_cm_close(id, "was rejected");
        vb_cm_discard(id);
    }
}

static void take_route(struct vb_cm_id *id, const struct vb_cm_body *body)
{
    id->is_passive = true;
    id->events.muted = true;
    id->local = body->destination;
    id->remote = body->source;
    id->path.mtu = body->mtu;
    id->path.service_level = body->service_level;
    id->path.traffic_class = body->traffic_class;
    id->path.flow_label = body->flow_label;
    id->path.ack_timeout = body->ack_timeout;
    id->path.packet_lifetime = VB_MAX(body->ack_timeout - 1, 0);
    vb_cm_path_start(id, id->peer.remote->is_distant);
}

static int admit(struct vb_cm_id *listener, struct vb_cm_remote *remote,
                 const struct vb_cm_header *header, const struct vb_cm_body *body)
{
    if (listener->backlog.held_count == HELD_MAX)
        return ENOBUFS;

    struct vb_cm_id *id = vb_cm_id_new(listener->space, listener->qp_type);
    struct vb_cm_event *event = vb_cm_event_new(RDMA_CM_EVENT_CONNECT_REQUEST, 0);

    if (!id || !event || vb_cm_peer_attach(id, remote) != 0) {
        free(event);
        free(id);
        return ENOMEM;
    }
    vb_cm_peer_identify(id, header->from, body);
    take_route(id, body);
    vb_cm_learn_terms(id, VB_CM_REQUEST, body, event);
    vb_cm_set_state(id, VB_CM_REQUEST_RECEIVED);

    event->request = id;
    id->request.listener = listener;
    id->request.held_event = event;
    vb_list_append(&listener->backlog.held, &event->queued.node);
    listener->backlog.held_count++;
    fill_backlog(listener);
    if (listener->state == VB_CM_BOUND)
        vb_cm_await_listening(listener);
    return 0;
}

/* Linux finds the port among those of the request's device, and only then looks at the address. */
static enum vb_cm_cause why_nobody_listens(const struct vb_cm_body *body,
                                           const struct vb_cm_id *other)
{
    if (vb_cm_port_is_shared(body->port_space, body->destination.port))
        return VB_CM_OTHER_PROCESS;
    if (!other)
        return VB_CM_NO_LISTENER;
    if (other->path.port && other->path.port->device != vb_cm_port_at(&body->destination)->device)
        return VB_CM_OTHER_DEVICE;
    return VB_CM_OTHER_ADDRESS;
}

void vb_cm_receive_request(struct vb_cm_remote *remote, const struct vb_cm_header *header,
                           const struct vb_cm_body *body)
{
    if (vb_cm_rejects_as_stale(remote, header, body))
        return;

    const struct vb_cm_id *other;
    struct vb_cm_id *listener =
        vb_cm_port_find_listener(body->port_space, &body->destination, &other);

    if (!listener)
        vb_cm_turn_away(remote, header, why_nobody_listens(body, other),
                        other ? &(struct vb_cm_body){.source = other->local} : NULL);
    else if (listener->qp_type != vb_cm_partner_type(body->qp_type))
        vb_cm_turn_away(remote, header, VB_CM_OTHER_QP_TYPE,
                        &(struct vb_cm_body){.qp_type = listener->qp_type});
    else if (vb_cm_is_datagram(listener) && listener->state == VB_CM_LISTENING &&
             listener->backlog.room == 0)
        vb_cm_turn_away(remote, header, VB_CM_BACKLOG_FULL, NULL);
    else if (admit(listener, remote, header, body) != 0)
        vb_cm_turn_away(remote, header, VB_CM_NO_RESOURCES, NULL);
}
