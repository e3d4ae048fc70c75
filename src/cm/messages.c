/* Addresses the messages that ids send, and checks and hands on those that arrive. */
#include <errno.h>

#include "adapter/hotplug.h"
#include "adapter/limits.h"
#include "adapter/port_state.h"
#include "base/fork.h"
#include "base/table.h"
#include "base/users.h"
#include "cm/id.h"

static struct peers {
    struct vb_table ids; /* those that are attached to a remote */
    uint32_t serial;
} peers;

static struct vb_cm_id *id_of(struct vb_node *node)
{
    return vb_container_of(node, struct vb_cm_id, peer.node);
}

/* A handle is an index in the table, under a serial number that makes a stale handle miss. */
int vb_cm_peer_attach(struct vb_cm_id *id, struct vb_cm_remote *remote, uint64_t remote_handle)
{
    uint32_t index;

    if (vb_table_add(&peers.ids, id, &index) != 0)
        return vb_refuse(ENOMEM, "there is no memory for another connection");
    if (++peers.serial == 0)
        peers.serial = 1;
    if (!vb_cm_remote_loss(remote))
        vb_list_append(&remote->ids, &id->peer.node);
    id->peer.remote = vb_cm_remote_get(remote);
    id->peer.local_handle = (uint64_t)peers.serial << 32 | index;
    id->peer.remote_handle = remote_handle;
    return 0;
}

void vb_cm_peer_detach(struct vb_cm_id *id)
{
    if (!id->peer.remote)
        return;
    vb_table_remove(&peers.ids, (uint32_t)id->peer.local_handle);
    vb_list_remove(&id->peer.remote->ids, &id->peer.node);
    vb_cm_remote_put(id->peer.remote);
    id->peer.remote = NULL;
}

bool vb_cm_is_connected_with(enum rdma_port_space space, const struct vb_cm_address *remote)
{
    for (uint32_t index = 0; index < peers.ids.end; index++) {
        const struct vb_cm_id *id = vb_table_get(&peers.ids, index);

        if (id && id->state == VB_CM_ESTABLISHED && id->space == space &&
            id->remote.port == remote->port && vb_cm_same_ip(&id->remote, remote))
            return true;
    }
    return false;
}

static void send_message(struct vb_cm_remote *remote, const struct vb_cm_id *id,
                         struct vb_cm_header header, const struct vb_cm_body *body)
{
    static const struct vb_cm_body empty;

    header.version = VB_CM_VERSION;
    vb_cm_wire_send(remote, id, &header, body ? body : &empty);
}

static struct vb_cm_header header_from(const struct vb_cm_id *id, enum vb_cm_kind kind)
{
    return (struct vb_cm_header){
        .kind = kind,
        .to = id->peer.remote_handle,
        .from = id->peer.local_handle,
    };
}

void vb_cm_send(const struct vb_cm_id *id, enum vb_cm_kind kind, const struct vb_cm_body *body)
{
    send_message(id->peer.remote, id, header_from(id, kind), body);
}

void vb_cm_send_reject(const struct vb_cm_id *id, enum vb_cm_cause cause,
                       const struct vb_cm_body *body)
{
    struct vb_cm_header header = header_from(id, VB_CM_REJECT);

    header.cause = cause;
    send_message(id->peer.remote, id, header, body);
}

void vb_cm_turn_away(struct vb_cm_remote *remote, const struct vb_cm_header *header,
                     enum vb_cm_cause cause, const struct vb_cm_body *body)
{
    struct vb_cm_header answer = {
        .kind = VB_CM_REJECT,
        .cause = cause,
        .to = header->from,
        .from = header->to,
    };

    send_message(remote, NULL, answer, body);
}

/* A peer can reach only the ids that are connected to it. */
struct vb_cm_id *vb_cm_addressee(const struct vb_cm_remote *remote,
                                 const struct vb_cm_header *header)
{
    if (header->kind == VB_CM_REQUEST)
        return NULL;
    if (header->to == 0)
        return vb_cm_find_unanswered(remote, header->from);

    struct vb_cm_id *id = vb_table_get(&peers.ids, (uint32_t)header->to);

    return id && id->peer.remote == remote && id->peer.local_handle == header->to ? id : NULL;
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
           body->responder_resources <= VB_MAX_RD_ATOMIC &&
           body->initiator_depth <= VB_MAX_RD_ATOMIC && body->retry_count <= VB_CM_RETRY_MAX &&
           body->rnr_retry_count <= VB_CM_RETRY_MAX && body->mtu >= IBV_MTU_256 &&
           body->mtu <= VB_MAX_MTU && body->service_level <= VB_CM_SERVICE_LEVEL_MAX;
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

void vb_cm_on_message(struct vb_cm_remote *remote, const struct vb_cm_header *header,
                      const struct vb_cm_body *body)
{
    struct vb_cm_id *id = vb_cm_addressee(remote, header);

    if (header->kind == VB_CM_REQUEST && vb_port_is_down(vb_cm_port_at(&body->destination)))
        vb_explain("a connection request from %s was lost: the port is down",
                   vb_cm_remote_name(remote));
    else if (header->kind == VB_CM_REQUEST)
        vb_cm_receive_request(remote, header, body);
    else if (id)
        vb_cm_receive(id, header, body);
    else if (header->kind == VB_CM_REPLY) /* it crossed the withdrawal of its request */
        vb_cm_turn_away(remote, header, VB_CM_WITHDRAWN, NULL);
}

void vb_cm_on_loss(struct vb_cm_remote *remote, int dial_error)
{
    for (struct vb_node *node; (node = vb_list_take_first(&remote->ids));) {
        struct vb_cm_id *id = id_of(node);

        if (dial_error == ETIMEDOUT || dial_error == EHOSTUNREACH)
            vb_cm_handle_unreachable(id, dial_error, vb_cm_remote_loss(remote));
        else if (dial_error == ENOENT)
            vb_cm_handle_no_listener(id);
        else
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
    vb_disown(peers);
    vb_cm_channels_forget();
    vb_cm_ids_forget();
    vb_cm_ports_forget();
    vb_cm_waits_forget();
}

int vb_cm_start(void)
{
    vb_on_fork(forget_parent);
    vb_on_stop(VB_STOP_MEMORY, vb_cm_ports_close);
    vb_on_device_loss(VB_LOSS_OF_IDS, vb_cm_lose_device);

    int error = vb_cm_wire_start();

    if (!error)
        vb_ports_follow_interfaces();
    return error;
}
