/* Carries frames between ids, any number of them over one link, and checks what arrives. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "adapter/first_port.h"
#include "adapter/limits.h"
#include "base/fork.h"
#include "base/table.h"
#include "base/users.h"
#include "cm/id.h"
#include "observe/faults/faults.h"
#include "observe/observe.h"
#include "observe/trace/trace.h"

static struct peers {
    struct vb_table ids; /* those that have a link */
    uint32_t serial;
} peers;

/* NULL if the link has never had one, or is lost. */
static struct vb_list *ids_of(struct vb_link *link)
{
    return *vb_link_state(link, VB_SERVICE_CM);
}

static struct vb_cm_id *id_of(struct vb_node *node)
{
    return vb_container_of(node, struct vb_cm_id, peer.node);
}

/* A handle is an index in the table, under a serial number that makes a stale handle miss. */
int vb_cm_peer_attach(struct vb_cm_id *id, struct vb_link *link, uint64_t remote_handle)
{
    uint32_t index;
    bool is_live = !vb_link_loss(link);

    if (is_live && !ids_of(link))
        *vb_link_state(link, VB_SERVICE_CM) = calloc(1, sizeof(struct vb_list));
    if ((is_live && !ids_of(link)) || vb_table_add(&peers.ids, id, &index) != 0)
        return vb_refuse(ENOMEM, "there is no memory for another connection");
    if (++peers.serial == 0)
        peers.serial = 1;
    if (is_live)
        vb_list_append(ids_of(link), &id->peer.node);
    id->peer.link = vb_link_get(link);
    id->peer.local_handle = (uint64_t)peers.serial << 32 | index;
    id->peer.remote_handle = remote_handle;
    return 0;
}

void vb_cm_peer_detach(struct vb_cm_id *id)
{
    if (!id->peer.link)
        return;
    vb_table_remove(&peers.ids, (uint32_t)id->peer.local_handle);
    vb_list_remove(ids_of(id->peer.link), &id->peer.node);
    vb_link_put(id->peer.link);
    id->peer.link = NULL;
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

static void send_frame(struct vb_link *link, const struct vb_cm_id *id, struct vb_cm_header header,
                       const struct vb_cm_body *body)
{
    static const struct vb_cm_body empty;

    header.version = VB_CM_VERSION;
    if (vb_is_traced)
        vb_trace_cm(link, true, id, &header, body ? body : &empty);
    vb_link_send(link, VB_SERVICE_CM, &header, body ? body : &empty,
                 header.kind < VB_CM_READY ? sizeof(*body) : 0);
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
    send_frame(id->peer.link, id, header_from(id, kind), body);
}

void vb_cm_send_reject(const struct vb_cm_id *id, enum vb_cm_cause cause,
                       const struct vb_cm_body *body)
{
    struct vb_cm_header header = header_from(id, VB_CM_REJECT);

    header.cause = cause;
    send_frame(id->peer.link, id, header, body);
}

void vb_cm_turn_away(struct vb_link *link, const struct vb_cm_header *header,
                     enum vb_cm_cause cause, const struct vb_cm_body *body)
{
    struct vb_cm_header answer = {
        .kind = VB_CM_REJECT,
        .cause = cause,
        .to = header->from,
        .from = header->to,
    };

    send_frame(link, NULL, answer, body);
}

/* A peer can reach only the ids that are connected to it. */
static struct vb_cm_id *find_addressee(const struct vb_link *link,
                                       const struct vb_cm_header *header)
{
    if (header->kind == VB_CM_REQUEST)
        return NULL;
    if (header->to == 0)
        return vb_cm_find_unanswered(link, header->from);

    struct vb_cm_id *id = vb_table_get(&peers.ids, (uint32_t)header->to);

    return id && id->peer.link == link && id->peer.local_handle == header->to ? id : NULL;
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
           body->mtu <= VB_PORT_MTU && body->service_level <= VB_CM_SERVICE_LEVEL_MAX;
}

/* Copies the body out of the peer's reach before it looks at it. */
static bool read_frame(const struct vb_cm_header *header, const void *payload, uint32_t length,
                       struct vb_cm_body *body)
{
    if (header->version != VB_CM_VERSION || header->kind >= VB_CM_KIND_COUNT ||
        header->cause >= VB_CM_CAUSE_COUNT)
        return false;
    if (header->kind >= VB_CM_READY)
        return length == 0;
    if (length != sizeof(*body))
        return false;
    memcpy(body, payload, sizeof(*body));
    return header->kind == VB_CM_REJECT || are_sound_terms(body);
}

static void refuse_frame(struct vb_link *link, const struct vb_cm_header *header, uint32_t length,
                         struct vb_cm_id *id)
{
    if (header->version != VB_CM_VERSION)
        vb_explain("%s speaks version %u of the connection manager's protocol, and this "
                   "process version %d",
                   vb_link_peer(link), header->version, VB_CM_VERSION);
    else
        vb_explain("%s sent a malformed connection manager message (kind %u, %u bytes)",
                   vb_link_peer(link), header->kind, length);
    if (header->kind != VB_CM_REJECT)
        vb_cm_turn_away(link, header, VB_CM_NOT_UNDERSTOOD, NULL);
    if (id)
        vb_cm_lose_peer(id, "its answer could not be understood");
}

static void receive(struct vb_link *link, const void *raw_header, const void *payload,
                    uint32_t length)
{
    const struct vb_cm_header *header = raw_header;
    struct vb_cm_id *id = find_addressee(link, header);
    struct vb_cm_body body = {0};
    bool is_sound = read_frame(header, payload, length, &body);

    if (is_sound && vb_is_traced)
        vb_trace_cm(link, false, id, header, &body);
    if (!is_sound)
        refuse_frame(link, header, length, id);
    else if (header->kind == VB_CM_REQUEST && vb_port_is_down(vb_port()))
        vb_explain("a connection request from %s was lost: the port is down", vb_link_peer(link));
    else if (header->kind == VB_CM_REQUEST)
        vb_cm_receive_request(link, header, &body);
    else if (id)
        vb_cm_receive(id, header, &body);
    else if (header->kind == VB_CM_REPLY) /* it crossed the withdrawal of its request */
        vb_cm_turn_away(link, header, VB_CM_WITHDRAWN, NULL);
}

static void lose(struct vb_link *link)
{
    int error = vb_link_dial_error(link);

    if (!ids_of(link))
        return;
    for (struct vb_node *node; (node = vb_list_take_first(ids_of(link)));) {
        struct vb_cm_id *id = id_of(node);

        if (error == ETIMEDOUT || error == EHOSTUNREACH)
            vb_cm_find_unreachable(id, error, vb_link_loss(link));
        else if (error == ENOENT)
            vb_cm_find_no_listener(id);
        else
            vb_cm_lose_peer(id, vb_link_loss(link));
    }
    free(ids_of(link));
    *vb_link_state(link, VB_SERVICE_CM) = NULL;
}

static enum vb_interest endure(struct vb_link *link, const struct vb_silence *silence)
{
    if (!silence->length || !ids_of(link))
        return VB_INDIFFERENT;
    vb_list_each (node, ids_of(link))
        vb_cm_endure_silence(id_of(node));
    return VB_INDIFFERENT;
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
    static const struct vb_service service = {.receive = receive, .lose = lose, .endure = endure};
    int error = vb_is_traced ? vb_watch_prepare() : 0;

    if (error || (error = vb_progress_start()))
        return error;
    vb_on_fork(forget_parent);
    vb_on_stop(VB_STOP_MEMORY, vb_cm_ports_close);
    vb_progress_lock();
    vb_link_serve(VB_SERVICE_CM, &service);
    return vb_cm_leave(0);
}
