/* Addresses the messages that ids send, and checks and hands on those that arrive. */
#include <errno.h>

#include "adapter/hotplug.h"
#include "adapter/port_state.h"
#include "base/fork.h"
#include "base/users.h"
#include "cm/id.h"

static struct vb_cm_id *id_of(struct vb_node *node)
{
    return vb_container_of(node, struct vb_cm_id, peer.node);
}

/* A kernel that takes a failed device down ends its connections first, and peers hear of that. */
static bool is_cut_off(const struct vb_port *port)
{
    return vb_port_is_down(port) && !port->device->is_lost;
}

bool vb_cm_is_cut_off(const struct vb_cm_id *id)
{
    return is_cut_off(id->path.port);
}

static void send_message(struct vb_cm_remote *remote, const struct vb_cm_id *id,
                         struct vb_cm_header header, const struct vb_cm_body *body)
{
    static const struct vb_cm_body empty;

    header.version = VB_CM_VERSION;
    if (!vb_cm_hold_outgoing(remote, id, &header, body ? body : &empty))
        vb_cm_wire_send(remote, id, &header, body ? body : &empty);
}

/* Linux finds a REJECT's id by this, and a request is past rejecting once it has been answered. */
static enum vb_cm_kind subject_of(const struct vb_cm_id *id)
{
    if (!id->is_passive)
        return VB_CM_REPLY;
    return id->state == VB_CM_REPLY_SENT ? VB_CM_READY : VB_CM_REQUEST;
}

static struct vb_cm_header header_from(const struct vb_cm_id *id, enum vb_cm_kind kind)
{
    return (struct vb_cm_header){
        .kind = kind,
        .subject = subject_of(id),
        .destination = id->remote.ip,
        .to = id->peer.remote_handle,
        .from = id->peer.local_handle,
    };
}

static void send_from(const struct vb_cm_id *id, struct vb_cm_header header,
                      const struct vb_cm_body *body)
{
    if (id->peer.remote && !vb_cm_is_cut_off(id))
        send_message(id->peer.remote, id, header, body);
}

void vb_cm_send_last_word(const struct vb_cm_id *id)
{
    send_message(id->peer.remote, id, header_from(id, VB_CM_DISCONNECT), NULL);
}

void vb_cm_send(const struct vb_cm_id *id, enum vb_cm_kind kind, const struct vb_cm_body *body)
{
    send_from(id, header_from(id, kind), body);
}

void vb_cm_send_reject(const struct vb_cm_id *id, enum vb_cm_cause cause,
                       const struct vb_cm_body *body)
{
    struct vb_cm_header header = header_from(id, VB_CM_REJECT);

    header.cause = cause;
    send_from(id, header, body);
}

void vb_cm_turn_away(struct vb_cm_remote *remote, const struct vb_cm_header *header,
                     enum vb_cm_cause cause, const struct vb_cm_body *body)
{
    struct vb_cm_header answer = {
        .kind = VB_CM_REJECT,
        .cause = cause,
        .subject = header->kind,
        .to = header->from,
        .from = header->to,
    };

    send_message(remote, NULL, answer, body);
}

static bool is_sound_address(const struct vb_cm_address *address)
{
    return (address->family == AF_INET || address->family == AF_INET6) &&
           !vb_cm_is_wildcard(address);
}

static bool are_sound_terms(const struct vb_cm_body *body)
{
    return is_sound_address(&body->source) && is_sound_address(&body->destination) &&
           (body->port_space == RDMA_PS_TCP || body->port_space == RDMA_PS_UDP ||
            body->port_space == RDMA_PS_IB) &&
           body->qp_number <= VB_CM_24_BITS && body->psn <= VB_CM_24_BITS &&
           body->flow_label <= VB_CM_FLOW_LABEL_MAX && body->ack_timeout <= VB_CM_TIME_MAX &&
           body->retry_count <= VB_CM_RETRY_MAX && body->rnr_retry_count <= VB_CM_RETRY_MAX &&
           body->mtu >= IBV_MTU_256 && body->mtu <= VB_MAX_MTU &&
           body->service_level <= VB_CM_SERVICE_LEVEL_MAX;
}

bool vb_cm_message_is_sound(const struct vb_cm_header *header, const struct vb_cm_body *body)
{
    if (header->version != VB_CM_VERSION || header->kind >= VB_CM_KIND_COUNT ||
        header->cause >= VB_CM_CAUSE_COUNT)
        return false;
    return (header->kind != VB_CM_REQUEST && header->kind != VB_CM_REPLY) || are_sound_terms(body);
}

void vb_cm_on_bad_message(struct vb_cm_remote *remote, const struct vb_cm_header *header,
                          uint32_t length)
{
    struct vb_cm_id *id = vb_cm_addressee(remote, header);

    if (header->version != VB_CM_VERSION)
        vb_explain("%s speaks version %u of the connection manager's protocol, and this "
                   "process version %d",
                   vb_cm_remote_name(remote), header->version, VB_CM_VERSION);
    else
        vb_explain("%s sent a malformed connection manager message (kind %u, %u bytes)",
                   vb_cm_remote_name(remote), header->kind, length);
    if (header->kind != VB_CM_REJECT)
        vb_cm_turn_away(remote, header, VB_CM_NOT_UNDERSTOOD, NULL);
    if (id)
        vb_cm_lose_peer(id, "its answer could not be understood");
}

static void receive_without_id(struct vb_cm_remote *remote, const struct vb_cm_header *header,
                               const struct vb_cm_body *body)
{
    const struct vb_cm_header answer = {
        .kind = VB_CM_DISCONNECT_REPLY, .to = header->from, .from = header->to};

    if (header->kind == VB_CM_REQUEST)
        vb_cm_receive_request(remote, header, body);
    else if (header->kind == VB_CM_REPLY) /* its request was withdrawn */
        vb_cm_turn_away(remote, header, VB_CM_WITHDRAWN, NULL);
    else if (header->kind == VB_CM_DISCONNECT) /* our first answer was lost, or our own farewell */
        send_message(remote, NULL, answer, NULL);
}

void vb_cm_take_message(struct vb_cm_remote *remote, const struct vb_cm_header *header,
                        const struct vb_cm_body *body)
{
    struct vb_cm_id *id = vb_cm_addressee(remote, header);
    const struct vb_port *port =
        id ? id->path.port : vb_cm_port_at(&(struct vb_cm_address){header->destination});

    if (header->kind == VB_CM_REQUEST && vb_port_is_down(port))
        vb_explain("a connection request from %s was lost: the port is down",
                   vb_cm_remote_name(remote));
    else if (is_cut_off(port))
        vb_verbose("a connection manager message from %s was lost: the port is down",
                   vb_cm_remote_name(remote));
    else if (id)
        vb_cm_receive(id, header, body);
    else
        receive_without_id(remote, header, body);
}

void vb_cm_on_message(struct vb_cm_remote *remote, const struct vb_cm_header *header,
                      const struct vb_cm_body *body)
{
    remote->has_spoken = true;
    if (!vb_cm_hold_incoming(remote, header, body))
        vb_cm_take_message(remote, header, body);
}

/* A host that has booted again in silence has a new listener, which an adapter's resend would find.
 */
static void request_anew(struct vb_cm_id *id)
{
    vb_cm_peer_detach(id);
    vb_cm_send_request(id); /* if that fails, it counts as lost */
}

void vb_cm_on_loss(struct vb_cm_remote *remote, int dial_error)
{
    vb_cm_settle_held(remote);
    for (struct vb_node *node; (node = vb_list_take_first(&remote->ids));) {
        struct vb_cm_id *id = id_of(node);

        if (vb_cm_is_cut_off(id) && id->state == VB_CM_REQUEST_SENT)
            vb_cm_peer_detach(id); /* the next try dials anew */
        else if (vb_cm_is_cut_off(id) && id->state != VB_CM_REQUEST_RECEIVED)
            vb_cm_withhold_loss(id);
        else if (id->state == VB_CM_REQUEST_SENT && id->peer.may_be_stale)
            request_anew(id);
        else if (dial_error == ETIMEDOUT || dial_error == EHOSTUNREACH)
            vb_cm_handle_unreachable(id, dial_error, vb_cm_remote_loss(remote));
        else if (dial_error == ENOENT)
            vb_cm_handle_no_listener(id);
        else if (!vb_cm_hold_loss(id))
            vb_cm_lose_peer(id, vb_cm_remote_loss(remote));
    }
}

void vb_cm_on_silence(struct vb_cm_remote *remote)
{
    vb_list_each (node, &remote->ids)
        vb_cm_handle_silence(id_of(node));
}

static void forget_parent(void)
{
    vb_cm_peers_forget();
    vb_cm_channels_forget();
    vb_cm_ids_forget();
    vb_cm_ports_forget();
    vb_cm_waits_forget();
}

void vb_cm_prepare(void)
{
    vb_on_fork(forget_parent);
    vb_cm_link_faults_start();
    vb_on_stop(VB_STOP_MEMORY, vb_cm_ports_close);
    vb_on_device_loss(VB_LOSS_OF_IDS, vb_cm_lose_device);
}

int vb_cm_start(void)
{
    vb_cm_prepare();

    int error = vb_cm_wire_start();

    if (!error)
        vb_ports_follow_interfaces();
    return error;
}
