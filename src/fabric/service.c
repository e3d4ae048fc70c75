#include "fabric/service.h"

#include <errno.h>
#include <stdlib.h>

#include "adapter/link_faults.h"
#include "adapter/port_state.h"
#include "base/random.h"
#include "base/settings.h"
#include "fabric/detour.h"
#include "fabric/progress.h"
#include "fabric/requester.h"
#include "fabric/responder.h"

#define FIRST_PICKED_PORT 32768
#define PICKED_PORTS 32768
#define CHANNELS_PER_LINK (1024 * 1024)

/* The channels on one link, by the numbers that their initiators gave them. */
struct channels {
    struct vb_table initiated;
    struct vb_fi_channel **accepted;
    uint32_t accepted_end;
};

static struct ports {
    uint32_t epoch;
    struct vb_index endpoints;
} ports;

static struct channels *channels_of(struct vb_link *link)
{
    return *vb_link_state(link, VB_SERVICE_FABRIC);
}

static struct channels *make_channels(struct vb_link *link)
{
    if (!channels_of(link))
        *vb_link_state(link, VB_SERVICE_FABRIC) = calloc(1, sizeof(struct channels));
    return channels_of(link);
}

static struct vb_fi_channel *find(struct vb_link *link, bool initiated, uint32_t number)
{
    const struct channels *channels = channels_of(link);

    if (!channels)
        return NULL;
    if (initiated)
        return vb_table_get(&channels->initiated, number);
    return number < channels->accepted_end ? channels->accepted[number] : NULL;
}

static void enlist(struct vb_fi_channel *channel, struct vb_fi_endpoint *endpoint,
                   struct vb_link *link, const struct vb_fi_address *peer)
{
    channel->endpoint = endpoint;
    channel->domain = endpoint->domain;
    channel->link = vb_link_get(link);
    channel->is_far = vb_link_is_far(link);
    channel->peer = *peer;
    vb_list_append(&endpoint->channels, &channel->in_endpoint);
    vb_fi_detour_review(channel);
}

/* Frees a channel that has ended. If it is the initiator's, the peer must have left its rings. */
static void destroy(struct vb_fi_channel *channel)
{
    struct channels *channels = channels_of(channel->link);

    if (channel->endpoint)
        vb_list_remove(&channel->endpoint->channels, &channel->in_endpoint);
    if (channel->role->initiates)
        vb_table_remove(&channels->initiated, channel->number);
    else
        channels->accepted[channel->number] = NULL;
    vb_fi_detour_free(channel);
    vb_queue_memory_give(&channel->memory);
    vb_link_put(channel->link);
    free(channel);
}

static bool hears_from(const struct vb_fi_endpoint *endpoint, const struct vb_fi_address *peer)
{
    for (struct vb_node *node = endpoint->channels.first; node; node = node->next) {
        const struct vb_fi_channel *other =
            vb_container_of(node, struct vb_fi_channel, in_endpoint);

        if (!other->role->initiates && !other->fault && vb_fi_addresses_agree(&other->peer, peer))
            return true;
    }
    return false;
}

/* The peer has left the channel. What it sent before still counts. */
static void finish(struct vb_fi_channel *channel, enum vb_fi_fault fault)
{
    struct vb_fi_endpoint *endpoint = channel->endpoint;

    if (!endpoint) {
        destroy(channel);
        return;
    }
    vb_lock(&endpoint->domain->lock);
    vb_fi_channel_drain(channel, VB_RING_SLOTS);
    if (channel->detour)
        vb_fi_detour_settle(channel);
    vb_fi_channel_end(channel, fault);
    if (fault == VB_FI_PEER_LOST && !hears_from(endpoint, &channel->peer))
        vb_fi_fail_receives_from(endpoint, &channel->peer);
    destroy(channel);
    vb_unlock(&endpoint->domain->lock);
}

static struct vb_fi_endpoint *endpoint_at(uint16_t port, uint32_t nonce)
{
    struct vb_entry *entry = vb_index_find(&ports.endpoints, port);
    struct vb_fi_endpoint *endpoint =
        entry ? vb_container_of(entry, struct vb_fi_endpoint, in_ports) : NULL;

    return endpoint && (!nonce || nonce == endpoint->address.nonce) ? endpoint : NULL;
}

static bool make_room_to_accept(struct channels *channels, uint32_t number)
{
    if (number < channels->accepted_end)
        return true;

    uint32_t end = 2 * number + 1;
    void **grown = reallocarray(channels->accepted, end, sizeof(void *));

    if (!grown)
        return false;
    memset(grown + channels->accepted_end, 0, (end - channels->accepted_end) * sizeof(void *));
    channels->accepted = (struct vb_fi_channel **)grown;
    channels->accepted_end = end;
    return true;
}

static enum vb_fi_fault accept_channel(struct vb_link *link, const struct vb_fi_frame *frame,
                                       const void *payload, uint32_t length)
{
    struct vb_fi_opening opening;

    if (length != sizeof(opening) || frame->channel >= CHANNELS_PER_LINK)
        return VB_FI_BAD_FRAME;
    memcpy(&opening, payload, sizeof(opening));

    struct vb_fi_endpoint *endpoint = endpoint_at(opening.target_port, opening.target_nonce);

    if (!endpoint)
        return VB_FI_UNREACHABLE;

    struct vb_fi_address peer = vb_fi_address_at(&opening.initiator_host, opening.initiator_port);
    struct channels *channels = make_channels(link);
    struct vb_fi_channel *channel =
        channels && make_room_to_accept(channels, frame->channel) ? vb_fi_responder_new() : NULL;

    if (!channel)
        return VB_FI_NO_MEMORY;
    channel->number = frame->channel;
    channel->is_accepted = true;
    channels->accepted[channel->number] = channel;
    peer.nonce = opening.initiator_nonce;
    vb_lock(&endpoint->domain->lock);
    enlist(channel, endpoint, link, &peer);
    vb_fi_channel_tell(channel, (struct vb_fi_frame){VB_FI_ACCEPT});
    vb_unlock(&endpoint->domain->lock);
    return VB_FI_OK;
}

static void answer_open(struct vb_link *link, const struct vb_fi_frame *frame, const void *payload,
                        uint32_t length)
{
    enum vb_fi_fault fault = accept_channel(link, frame, payload, length);
    struct vb_fi_frame bye = {VB_FI_BYE, .status = (uint8_t)fault, .channel = frame->channel};

    if (fault)
        vb_link_send(link, VB_SERVICE_FABRIC, &bye, NULL, 0);
}

static void send_through(struct vb_fi_channel *channel, struct vb_ring *ring)
{
    channel->out.ring = ring;
    vb_fi_channel_flush(channel, channel->backlog);
}

/* A channel that gets no rings just stays on the link. */
static void offer_rings(struct vb_fi_channel *channel)
{
    if (channel->rings || vb_settings()->route == VB_ROUTE_MESSAGE ||
        !vb_link_remote(channel->link) ||
        vb_queue_memory_take(sizeof(struct vb_fi_rings), &channel->memory) != 0)
        return;
    channel->remote = vb_link_remote(channel->link);
    channel->rings = channel->memory.address;
    vb_fi_detour_show(channel);
    vb_fi_channel_tell(channel, (struct vb_fi_frame){VB_FI_ATTACH, .id = channel->memory.place.key,
                                                     .tag = channel->memory.place.address});
    send_through(channel, &channel->rings->requests);
}

static void attach_rings(struct vb_fi_channel *channel, const struct vb_fi_frame *frame)
{
    struct vb_place place = {frame->tag, frame->id};

    if (channel->rings)
        return;
    channel->remote = vb_link_remote(channel->link);
    if (channel->remote)
        channel->rings = vb_remote_place(channel->remote, place, sizeof(struct vb_fi_rings));
    if (!channel->rings) {
        vb_explain("the rings of %s of %s could not be mapped", vb_fi_spell(&channel->peer),
                   vb_link_peer(channel->link));
        vb_fi_channel_end(channel, VB_FI_NO_MEMORY);
        return;
    }
    vb_fi_detour_show(channel);
    vb_fi_channel_tell(channel, (struct vb_fi_frame){VB_FI_ATTACHED});
    send_through(channel, &channel->rings->replies);
    channel->in.ring = &channel->rings->requests;
    vb_fi_progress_attend(channel);
}

static void deliver_from_link(struct vb_fi_channel *channel, const struct vb_fi_frame *frame,
                              const void *payload, uint32_t length)
{
    /* A reply that found the ring full follows those in it. */
    vb_fi_channel_drain(channel, VB_RING_SLOTS);
    if (!channel->fault)
        vb_fi_channel_deliver(channel, frame, payload, length);
    if (channel->backlog)
        channel->role->pump(channel);
    channel->domain->idle_polls = 0;
    vb_fi_progress_attend(channel);
}

static void act(struct vb_fi_channel *channel, const struct vb_fi_frame *frame, const void *payload,
                uint32_t length)
{
    bool initiates = channel->role->initiates;

    if (frame->kind == VB_FI_ACCEPT && initiates) {
        channel->is_accepted = true;
        offer_rings(channel);
    } else if (frame->kind == VB_FI_ATTACH && !initiates) {
        attach_rings(channel, frame);
    } else if (frame->kind == VB_FI_ATTACHED && initiates && channel->rings) {
        channel->in.ring = &channel->rings->replies;
        vb_fi_progress_attend(channel);
    } else if (frame->kind == VB_FI_NOTICE) {
        vb_fi_progress_attend(channel);
    } else {
        deliver_from_link(channel, frame, payload, length);
    }
}

static void receive(struct vb_link *link, const void *header, const void *payload, uint32_t length)
{
    const struct vb_fi_frame *frame = header;
    struct vb_fi_channel *channel = find(link, !frame->from_initiator, frame->channel);

    if (!channel) {
        if (frame->kind == VB_FI_OPEN && frame->from_initiator)
            answer_open(link, frame, payload, length);
    } else if (frame->kind == VB_FI_BYE) {
        finish(channel, frame->status ? vb_fi_fault_from(frame->status) : VB_FI_BAD_FRAME);
    } else if (channel->endpoint) {
        vb_lock(&channel->domain->lock);
        if (!channel->fault)
            act(channel, frame, payload, length);
        vb_unlock(&channel->domain->lock);
    }
}

/* Only the pieces that continue a request are lent, and each part of one is as good as a piece. */
static void receive_part(struct vb_link *link, const void *header, const struct vb_part *part)
{
    const struct vb_fi_frame *frame = header;
    struct vb_fi_channel *channel = find(link, !frame->from_initiator, frame->channel);

    if (!channel || !channel->endpoint)
        return;
    vb_lock(&channel->domain->lock);
    if (channel->role->initiates || (frame->kind != VB_FI_MORE && frame->kind != VB_FI_REST))
        vb_fi_channel_give_up(channel, VB_FI_BAD_FRAME);
    else if (!channel->fault && part->bytes)
        deliver_from_link(channel, frame, part->bytes, part->length);
    else if (!channel->fault && !channel->detour)
        vb_fi_responder_take(channel, frame, part->length);
    vb_unlock(&channel->domain->lock);
}

static void visit_channels(struct vb_link *link, void (*visit)(struct vb_fi_channel *channel))
{
    const struct channels *channels = channels_of(link);

    for (uint32_t number = 0; channels && number < channels->accepted_end; number++) {
        if (find(link, false, number))
            visit(find(link, false, number));
    }
    for (uint32_t number = 0; channels && number < channels->initiated.end; number++) {
        if (find(link, true, number))
            visit(find(link, true, number));
    }
}

static void lose_channel(struct vb_fi_channel *channel)
{
    finish(channel, vb_link_dial_error(channel->link) ? VB_FI_UNREACHABLE : VB_FI_PEER_LOST);
}

static void lose(struct vb_link *link)
{
    struct channels *channels = channels_of(link);

    if (!channels)
        return;
    visit_channels(link, lose_channel);
    vb_table_free(&channels->initiated);
    free(channels->accepted);
    free(channels);
    *vb_link_state(link, VB_SERVICE_FABRIC) = NULL;
}

static void resume_channel(struct vb_fi_channel *channel)
{
    if (!channel->endpoint)
        return;
    vb_lock(&channel->domain->lock);
    if (channel->backlog)
        channel->role->pump(channel);
    vb_unlock(&channel->domain->lock);
}

static void use_room(struct vb_link *link)
{
    visit_channels(link, resume_channel);
}

static void review_detours_of(struct vb_fi_endpoint *endpoint)
{
    vb_lock(&endpoint->domain->lock);
    vb_list_each (node, &endpoint->channels)
        vb_fi_detour_review(vb_container_of(node, struct vb_fi_channel, in_endpoint));
    vb_unlock(&endpoint->domain->lock);
}

static void review_detours(void)
{
    struct vb_index *index = &ports.endpoints;

    for (size_t place = 0; ports.epoch == vb_epoch && place < vb_index_size(index); place++) {
        vb_list_each (node, vb_index_at(index, place))
            review_detours_of(vb_container_of(node, struct vb_fi_endpoint, in_ports.node));
    }
}

static int claim_port(struct vb_fi_endpoint *endpoint, uint16_t port)
{
    return vb_name_claim((struct vb_name){VB_SPACE_FABRIC_PORTS, port}, &endpoint->claim);
}

static int pick_port(struct vb_fi_endpoint *endpoint)
{
    uint64_t random = vb_random();

    for (uint32_t i = 0; i < PICKED_PORTS; i++) {
        uint16_t port = (uint16_t)(FIRST_PICKED_PORT + (random + i) % PICKED_PORTS);
        int error = claim_port(endpoint, port);

        if (!error) {
            endpoint->address.port = port;
            endpoint->address.nonce = (uint32_t)(random >> 32) | 1;
        }
        if (error != EADDRINUSE)
            return error;
    }
    return vb_refuse(EADDRNOTAVAIL, "an endpoint got no address: all %d ports are in use",
                     PICKED_PORTS);
}

int vb_fi_service_listen(struct vb_fi_endpoint *endpoint)
{
    static const struct vb_service service = {
        .receive = receive, .lose = lose, .room = use_room, .receive_part = receive_part};
    uint16_t port = endpoint->address.port;
    int error = port ? claim_port(endpoint, port) : pick_port(endpoint);

    if (error == EADDRINUSE)
        return vb_refuse(error, "an endpoint got no address: another one has port %u", port);
    if (error)
        return error;
    if (ports.epoch != vb_epoch) {
        vb_disown(ports);
        ports.epoch = vb_epoch;
    }
    vb_index_add(&ports.endpoints, &endpoint->in_ports, endpoint->address.port);
    vb_on_link_faults_change(review_detours);
    vb_on_ports_change(review_detours);
    vb_link_serve(VB_SERVICE_FABRIC, &service);
    vb_verbose("a libfabric endpoint has port %u", endpoint->address.port);
    return 0;
}

void vb_fi_service_leave(struct vb_fi_endpoint *endpoint)
{
    if (!endpoint->claim)
        return;
    vb_index_remove(&ports.endpoints, &endpoint->in_ports);
    vb_name_release(endpoint->claim);
    endpoint->claim = NULL;
    for (struct vb_node *node; (node = vb_list_take_first(&endpoint->channels));) {
        struct vb_fi_channel *channel = vb_container_of(node, struct vb_fi_channel, in_endpoint);

        vb_fi_channel_end(channel, VB_FI_OK);
        channel->endpoint = NULL;
        /* The initiator's keeps its number and its rings until the peer has said goodbye too. */
        if (!channel->role->initiates)
            destroy(channel);
    }
}

static void send_opening(const struct vb_fi_channel *channel)
{
    const struct vb_fi_address *own = &channel->endpoint->address;
    struct vb_fi_frame frame = {VB_FI_OPEN, .from_initiator = true, .channel = channel->number};
    struct vb_fi_opening opening = {own->host, own->nonce, channel->peer.nonce, own->port,
                                    channel->peer.port};

    /* Another host would take a loopback address for its own. */
    if (!channel->peer.is_here && vb_host_is_loopback(&own->host))
        opening.initiator_host = vb_host_own();
    vb_link_send(channel->link, VB_SERVICE_FABRIC, &frame, &opening, sizeof(opening));
}

static int open_channel(struct vb_fi_endpoint *endpoint, struct vb_link *link,
                        const struct vb_fi_address *peer, struct vb_fi_channel **channel)
{
    struct channels *channels = make_channels(link);
    struct vb_fi_channel *made = channels ? vb_fi_requester_new() : NULL;

    if (!made || vb_table_add(&channels->initiated, made, &made->number) != 0) {
        free(made);
        return vb_refuse(ENOMEM, "there is no memory to reach %s", vb_fi_spell(peer));
    }
    enlist(made, endpoint, link, peer);
    send_opening(made);
    *channel = made;
    return 0;
}

static struct vb_fi_channel *channel_to(const struct vb_fi_endpoint *endpoint,
                                        const struct vb_fi_address *peer)
{
    for (struct vb_node *node = endpoint->channels.first; node; node = node->next) {
        struct vb_fi_channel *channel = vb_container_of(node, struct vb_fi_channel, in_endpoint);

        if (channel->role->initiates && channel->peer.nonce == peer->nonce &&
            vb_fi_addresses_agree(&channel->peer, peer) && !channel->fault &&
            !vb_fi_peer_has_left(channel))
            return channel;
    }
    return NULL;
}

int vb_fi_service_connect(struct vb_fi_endpoint *endpoint, const struct vb_fi_address *peer,
                          struct vb_fi_channel **channel)
{
    struct vb_name name = {VB_SPACE_FABRIC_PORTS, peer->port};
    char why[VB_SENTENCE_MAX];
    struct vb_link *link;

    *channel = channel_to(endpoint, peer);
    if (*channel)
        return 0;

    struct vb_ends ends = {endpoint->address.host, peer->host};
    int error = vb_link_dial_at(peer->is_here ? NULL : &ends, name, NULL, &link, why);

    if (error)
        return vb_refuse(EHOSTUNREACH, "%s cannot be reached: %s", vb_fi_spell(peer), why);
    error = open_channel(endpoint, link, peer, channel);
    vb_link_put(link);
    return error;
}
