#include "rdmacm/rsocket/datagrams.h"

#include <stdlib.h>

/* One that waits for a lookup, or after that for room in the send queue. */
struct held_datagram {
    struct vb_node node;
    size_t length;
    char bytes[];
};

static struct vb_rs_endpoint *endpoint_of(struct vb_node *node)
{
    return vb_container_of(node, struct vb_rs_endpoint, node);
}

static struct vb_rs_destination *holder_of(struct vb_node *node)
{
    return vb_container_of(node, struct vb_rs_destination, in_holding);
}

/* Sends what is held for it, or drops that if it has no target. It stops where the queue is full.
 */
static void release_held(struct vb_rs_socket *socket, struct vb_rs_destination *destination,
                         struct vb_rs_target *target)
{
    for (struct vb_node *node; (node = vb_list_take_first(&destination->held));) {
        struct held_datagram *held = vb_container_of(node, struct held_datagram, node);
        struct vb_rs_cursor bytes = {&(struct iovec){held->bytes, held->length},
                                     .left = held->length};
        int error = target ? vb_rs_endpoint_send(socket, target, &bytes) : 0;

        if (error == EAGAIN) {
            vb_list_insert_after(&destination->held, NULL, node);
            return;
        }
        socket->error = error ?: socket->error;
        socket->datagrams->held_size -= sizeof(*held) + held->length;
        free(held);
    }
    vb_list_remove(&socket->datagrams->holding, &destination->in_holding);
}

/* Returns whether any have gone. */
static bool send_held(struct vb_rs_socket *socket)
{
    size_t size_before = socket->datagrams->held_size;

    vb_list_each (node, &socket->datagrams->holding) {
        if (holder_of(node)->target || !holder_of(node)->lookup)
            release_held(socket, holder_of(node), holder_of(node)->target);
    }
    return socket->datagrams->held_size != size_before;
}

/* Gives the sender of the endpoint's next datagram. Returns whether the socket is to have it. */
static bool read_header(struct vb_rs_socket *socket, const struct vb_rs_endpoint *endpoint,
                        union vb_rs_address *sender)
{
    struct vb_rs_header header = {0};
    size_t length;
    const char *bytes = vb_rs_endpoint_next(endpoint, &length);

    if (length >= sizeof(header))
        memcpy(&header, bytes, sizeof(header));
    if (be16toh(header.version) != VB_RS_VERSION) {
        vb_explain("rsocket %d dropped a datagram of %zu bytes from QP %#x: it has no header of "
                   "version %d",
                   socket->fd, length, endpoint->next.src_qp, VB_RS_VERSION);
        return false;
    }
    *sender = vb_rs_address_from_ipv6(&header.address, header.port);
    if (socket->state == VB_RS_CONNECTED)
        return vb_rs_address_compare(sender, &socket->peer) == 0;
    return socket->family == AF_INET6 || sender->any.sa_family == AF_INET;
}

/* Returns whether there is news. */
static bool fetch(struct vb_rs_socket *socket, struct vb_rs_endpoint *endpoint)
{
    bool has_news = false;

    while (!endpoint->has_next && vb_rs_endpoint_take_next(socket, endpoint)) {
        has_news = true;
        if (endpoint->has_next && !read_header(socket, endpoint, &endpoint->sender))
            vb_rs_endpoint_drop_next(socket, endpoint);
        else if (endpoint->has_next)
            vb_rs_destinations_note(socket->datagrams, &endpoint->sender, endpoint->next.src_qp);
    }
    return has_news;
}

static int events_of(const struct vb_rs_socket *socket)
{
    int events = VB_RS_WRITABLE | (socket->error ? POLLERR : 0);

    if (vb_list_is_empty(&socket->datagrams->holding))
        events |= VB_RS_DRAINED;
    if (socket->is_shut_for_reading)
        events |= VB_RS_READABLE | POLLRDHUP | (socket->is_shut_for_writing ? POLLHUP : 0);
    vb_list_each (node, &socket->datagrams->endpoints) {
        const struct vb_rs_endpoint *endpoint = endpoint_of(node);

        if (endpoint->has_next)
            events |= VB_RS_READABLE;
        if (endpoint->free_slots < endpoint->slot_count)
            events &= ~VB_RS_DRAINED;
        if (!endpoint->free_slots)
            events &= ~VB_RS_WRITABLE;
    }
    return events;
}

/* Returns whether there is news. */
static bool take_sends(struct vb_rs_socket *socket)
{
    bool has_news = false;

    for (bool has_sent = true; has_sent; has_news |= has_sent) {
        vb_list_each (node, &socket->datagrams->endpoints) {
            bool was_short = !endpoint_of(node)->free_slots || socket->is_shut_for_writing;

            has_news |= vb_rs_endpoint_take_sends(socket, endpoint_of(node)) && was_short;
        }
        has_sent = send_held(socket);
    }
    return has_news;
}

static int poll_datagrams(struct vb_rs_socket *socket)
{
    bool has_news = take_sends(socket);

    vb_list_each (node, &socket->datagrams->endpoints)
        has_news |= fetch(socket, endpoint_of(node));

    int events = events_of(socket);

    if (has_news)
        vb_rs_notify(socket, events);
    return events;
}

static bool arm_endpoints(struct vb_rs_socket *socket)
{
    int awaited = vb_rs_awaited(socket);
    bool needs_room = (awaited & VB_RS_WRITABLE) || !vb_list_is_empty(&socket->datagrams->holding);
    bool is_news = false;

    vb_list_each (node, &socket->datagrams->endpoints) {
        struct vb_rs_endpoint *endpoint = endpoint_of(node);

        if ((awaited & VB_RS_READABLE) && !endpoint->has_next)
            is_news |= vb_rs_cq_arm(&endpoint->receive_cq, VB_RS_ARMED_FOR_ANY);
        if ((needs_room && !endpoint->free_slots) || (awaited & VB_RS_DRAINED))
            is_news |= vb_rs_cq_arm(&endpoint->send_cq, VB_RS_ARMED_FOR_ANY);
    }
    return is_news;
}

static void arm(struct vb_rs_socket *socket)
{
    while (arm_endpoints(socket))
        poll_datagrams(socket);
}

static void answer(struct vb_rs_socket *socket, const struct vb_rs_event *event)
{
    struct vb_rs_hello hello = vb_rs_hello();
    struct rdma_conn_param param = {.private_data = &hello, .private_data_len = sizeof(hello)};
    struct vb_rs_endpoint *endpoint;

    if (!vb_rs_understands(&event->hello, "a datagram rsocket rejected",
                           rdma_get_peer_addr(event->id)) ||
        vb_rs_endpoint_for(socket, event->id, &endpoint) != 0) {
        vb_rs_reject(event->id);
        return;
    }
    param.qp_num = endpoint->qp->qp_num;
    rdma_accept(event->id, &param);
    vb_rs_discard_id(event->id);
}

static void handle(struct vb_rs_socket *socket, const struct vb_rs_event *event)
{
    if (event->type == RDMA_CM_EVENT_CONNECT_REQUEST)
        answer(socket, event);
    else if (event->id != socket->id)
        vb_rs_destinations_handle(socket, event);
    else if (event->type == RDMA_CM_EVENT_DEVICE_REMOVAL)
        socket->error = ENODEV;

    int events = poll_datagrams(socket);

    if (socket->error)
        vb_rs_notify(socket, events);
    arm(socket);
}

static int hold(struct vb_rs_socket *socket, struct vb_rs_destination *destination,
                struct vb_rs_cursor *bytes)
{
    struct vb_rs_datagrams *datagrams = socket->datagrams;
    size_t size = sizeof(struct held_datagram) + bytes->left;

    if (datagrams->held_size >= (size_t)socket->options.send_buffer) {
        vb_explain("rsocket %d dropped a datagram for %s: %zu bytes wait for lookups already, and "
                   "SO_SNDBUF is %d",
                   socket->fd, vb_rs_address_text(&destination->address.any).text,
                   datagrams->held_size, socket->options.send_buffer);
        *bytes = (struct vb_rs_cursor){.done = bytes->left};
        return 0;
    }

    struct held_datagram *held = malloc(size);

    if (!held)
        return vb_refuse(ENOBUFS, "there is no memory for a datagram of %zu bytes", bytes->left);
    *held = (struct held_datagram){.length = bytes->left};
    vb_rs_gather(bytes, held->bytes, held->length);
    vb_list_append(&destination->held, &held->node);
    datagrams->held_size += size;
    if (!destination->in_holding.linked)
        vb_list_append(&datagrams->holding, &destination->in_holding);
    return 0;
}

static int check_sending(struct vb_rs_socket *socket, const struct vb_rs_transfer *transfer)
{
    if (!transfer->has_address && socket->state != VB_RS_CONNECTED)
        return vb_refuse(EDESTADDRREQ,
                         "%s was refused: it has no address, and rsocket %d is not connected",
                         transfer->call, socket->fd);
    if (transfer->bytes.left > socket->datagrams->longest)
        return vb_refuse(EMSGSIZE,
                         "%s was refused: the datagram has %zu bytes, and the MTU leaves room "
                         "for %zu",
                         transfer->call, transfer->bytes.left, socket->datagrams->longest);
    if (socket->is_shut_for_writing)
        return EPIPE;
    return vb_rs_take_error(socket) ?: socket->is_bound ? 0 : vb_rs_datagrams_bind(socket, NULL);
}

static int send_datagram(struct vb_rs_socket *socket, struct vb_rs_transfer *transfer)
{
    const union vb_rs_address *address = transfer->has_address ? &transfer->address : &socket->peer;
    struct vb_rs_destination *destination;

    if (take_sends(socket))
        vb_rs_notify(socket, events_of(socket));

    int error =
        check_sending(socket, transfer) ?: vb_rs_destination_for(socket, address, &destination);

    if (error)
        return error;
    /* If any are still held for a known target, its queue is full, so this cannot overtake them. */
    if (destination->target)
        return vb_rs_endpoint_send(socket, destination->target, &transfer->bytes);
    return hold(socket, destination, &transfer->bytes);
}

static void deliver(struct vb_rs_socket *socket, struct vb_rs_endpoint *endpoint,
                    struct vb_rs_transfer *transfer)
{
    size_t length;
    const char *bytes = vb_rs_endpoint_next(endpoint, &length) + sizeof(struct vb_rs_header);

    length -= sizeof(struct vb_rs_header);
    vb_rs_scatter(&transfer->bytes, bytes, VB_MIN(length, transfer->bytes.left));
    transfer->excess = length - transfer->bytes.done;
    transfer->address = endpoint->sender;
    transfer->has_address = true;
    if (transfer->flags & MSG_PEEK)
        return;
    vb_rs_endpoint_drop_next(socket, endpoint);
    /* The ports take turns. */
    vb_list_remove(&socket->datagrams->endpoints, &endpoint->node);
    vb_list_append(&socket->datagrams->endpoints, &endpoint->node);
    if (!vb_list_is_empty(&socket->watches)) {
        poll_datagrams(socket);
        arm(socket);
    }
}

static int receive_datagram(struct vb_rs_socket *socket, struct vb_rs_transfer *transfer)
{
    poll_datagrams(socket);
    if (socket->error)
        return vb_rs_take_error(socket);
    vb_list_each (node, &socket->datagrams->endpoints) {
        if (endpoint_of(node)->has_next) {
            deliver(socket, endpoint_of(node), transfer);
            return 0;
        }
    }
    return socket->is_shut_for_reading ? 0 : EAGAIN;
}

static void finish(struct vb_rs_socket *socket)
{
    socket->is_shut_for_writing = true;
}

static void destroy(struct vb_rs_socket *socket)
{
    struct vb_rs_datagrams *datagrams = socket->datagrams;

    vb_list_each (node, &datagrams->holding)
        release_held(socket, holder_of(node), NULL);
    vb_rs_destinations_destroy(datagrams);
    vb_list_each (node, &datagrams->endpoints)
        vb_rs_endpoint_destroy(endpoint_of(node));
    free(datagrams);
}

static const struct vb_rs_kind datagram_kind = {
    .poll = poll_datagrams,
    .arm = arm,
    .handle = handle,
    .send = send_datagram,
    .receive = receive_datagram,
    .finish = finish,
    .destroy = destroy,
};

int vb_rs_datagrams_create(struct vb_rs_socket *socket)
{
    uint32_t mtu;
    int error = vb_rs_largest_mtu(&mtu);

    if (error)
        return error;
    socket->datagrams = calloc(1, sizeof(*socket->datagrams));
    if (!socket->datagrams)
        return vb_refuse(ENOMEM, "there is no memory for a datagram rsocket");
    socket->datagrams->longest = mtu - sizeof(struct vb_rs_header);
    socket->kind = &datagram_kind;
    return 0;
}

int vb_rs_datagrams_bind(struct vb_rs_socket *socket, const union vb_rs_address *address)
{
    int error = address ? vb_rs_bind(socket, address) : vb_rs_bind_anywhere(socket);

    if (error)
        return error;
    error = vb_rs_check(rdma_listen(socket->id, 0));
    if (error) {
        /* Destroying the id gives the port back. */
        vb_rs_destroy_id(socket);
        socket->is_bound = false;
        socket->local = socket->binding = (union vb_rs_address){.ipv6 = {0}};
    }
    return error;
}

/* Finds the address that datagrams for the peer will come from. It sends nothing. */
static int find_source(struct vb_rs_socket *socket, const union vb_rs_address *peer)
{
    struct rdma_cm_id *id;
    int error = vb_rs_check(rdma_create_id(NULL, &id, NULL, RDMA_PS_UDP));

    if (error)
        return error;
    error = vb_rs_resolve(socket, id, *peer);
    if (!error) {
        socket->local = vb_rs_address_of(rdma_get_local_addr(id));
        socket->local.ipv4.sin_port = socket->binding.ipv4.sin_port;
    }
    vb_rs_discard_id(id);
    return error;
}

int vb_rs_datagrams_connect(struct vb_rs_socket *socket, const union vb_rs_address *peer)
{
    if (!peer) {
        socket->local = socket->binding;
        socket->state = VB_RS_IDLE;
        return 0;
    }

    int error = socket->is_bound ? 0 : vb_rs_datagrams_bind(socket, NULL);

    if (!error)
        error = find_source(socket, peer);
    if (error)
        return error;
    socket->peer = *peer;
    socket->state = VB_RS_CONNECTED;
    return 0;
}
