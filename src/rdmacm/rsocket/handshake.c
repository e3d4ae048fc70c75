/* The making and the end of a stream's connection. */
#include <stdlib.h>

#include "base/run/holdings.h"
#include "rdmacm/rsocket/stream.h"

#define RETRIES 7
/* InfiniBand's reason, where the program that listens has said no. */
#define REJECTED_BY_CONSUMER 28

void vb_rs_stream_destroy(struct vb_rs_socket *socket)
{
    struct vb_rs_stream *stream = socket->stream;

    if (!stream)
        return;
    if (stream->qp)
        rdma_destroy_qp(socket->id);
    vb_rs_cq_destroy(&stream->send_cq);
    vb_rs_cq_destroy(&stream->receive_cq);
    vb_rs_mappings_destroy(stream);
    vb_rs_buffer_destroy(&stream->ring);
    vb_rs_buffer_destroy(&stream->own);
    free(stream);
    socket->stream = NULL;
}

static int create_qp(struct vb_rs_socket *socket, uint32_t receives)
{
    struct vb_rs_stream *stream = socket->stream;
    struct ibv_context *context = socket->id->verbs;
    int error = vb_rs_cq_create(&stream->send_cq, socket, context, stream->slot_count)
                    ?: vb_rs_cq_create(&stream->receive_cq, socket, context, receives);
    struct ibv_qp_init_attr attr = {
        .send_cq = stream->send_cq.ibv,
        .recv_cq = stream->receive_cq.ibv,
        .cap = {stream->slot_count, receives, 1, 1,
                VB_MAX(stream->inline_size, sizeof(struct vb_rs_mapping))},
        .qp_type = IBV_QPT_RC,
    };

    if (!error)
        error = vb_rs_check(rdma_create_qp(socket->id, socket->id->pd, &attr));
    stream->qp = socket->id->qp;
    for (uint32_t i = 0; i < receives && !error; i++)
        error = vb_rs_stream_post_receive(stream, i);
    return error;
}

static int create_stream(struct vb_rs_socket *socket)
{
    const struct vb_rs_options *options = &socket->options;
    uint32_t receives = (uint32_t)options->receive_queue + VB_RS_KEPT_RECEIVES;
    struct vb_rs_stream *stream = malloc(sizeof(*stream));

    if (!stream)
        return vb_refuse(ENOMEM, "there is no memory for an rsocket's connection");
    *stream = (struct vb_rs_stream){
        .ring_size = (uint32_t)options->receive_buffer,
        .receive_count = (uint32_t)options->receive_queue,
        .staging.size = (uint32_t)vb_round_up((uint64_t)options->send_buffer, VB_CACHE_LINE),
        .inline_size = (uint32_t)options->inline_size,
        .slot_count = (uint32_t)options->send_queue,
        .free_slots = (uint32_t)options->send_queue,
    };
    socket->stream = stream;

    size_t own_size = stream->staging.size + receives * sizeof(struct vb_rs_mapping);
    int error = vb_rs_buffer_create(&stream->ring, socket->id->pd, stream->ring_size,
                                    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);

    if (!error)
        error = vb_rs_buffer_create(&stream->own, socket->id->pd, own_size, IBV_ACCESS_LOCAL_WRITE);
    stream->staging.bytes = stream->own.bytes;
    return error ?: create_qp(socket, receives);
}

/* `call` is rdma_connect or rdma_accept. */
static int offer(struct vb_rs_socket *socket,
                 int (*call)(struct rdma_cm_id *id, struct rdma_conn_param *param))
{
    const struct vb_rs_stream *stream = socket->stream;
    struct vb_rs_hello hello = vb_rs_hello();
    struct rdma_conn_param param = {
        .private_data = &hello,
        .private_data_len = sizeof(hello),
        .retry_count = RETRIES,
        .rnr_retry_count = RETRIES,
    };

    hello.ring = htobe64((uintptr_t)stream->ring.bytes);
    hello.ring_size = htobe32(stream->ring_size);
    hello.rkey = htobe32(stream->ring.mr->rkey);
    hello.credits = htobe32(stream->receive_count);
    hello.mappings = htobe32((uint32_t)socket->options.mappings);
    return vb_rs_check(call(socket->id, &param));
}

bool vb_rs_stream_can_meet(const struct vb_rs_hello *hello, const char *subject,
                           const struct sockaddr *peer)
{
    uint32_t ring_size = be32toh(hello->ring_size);
    uint32_t credits = be32toh(hello->credits);
    uint32_t mappings = be32toh(hello->mappings);

    if (!vb_rs_understands(hello, subject, peer))
        return false;
    if (ring_size >= VB_RS_MIN_BUFFER && ring_size <= VB_RS_MAX_BUFFER &&
        credits >= VB_RS_MIN_QUEUE && credits <= VB_RS_MAX_QUEUE && mappings <= VB_RS_MAX_MAPPINGS)
        return true;
    vb_explain("%s %s: its ring of %u bytes, %u credits and %u mappings are not all within the "
               "protocol's limits",
               subject, vb_rs_address_text(peer).text, ring_size, credits, mappings);
    return false;
}

static int meet(struct vb_rs_socket *socket, const struct vb_rs_hello *hello)
{
    struct vb_rs_stream *stream = socket->stream;
    uint32_t count = VB_MAX((uint32_t)socket->options.mappings, be32toh(hello->mappings));

    stream->peer.ring = be64toh(hello->ring);
    stream->peer.rkey = be32toh(hello->rkey);
    stream->window = stream->peer.ring_size = be32toh(hello->ring_size);
    stream->credits = stream->peer.credits = be32toh(hello->credits);
    socket->local = vb_rs_address_of(rdma_get_local_addr(socket->id));
    socket->peer = vb_rs_address_of(rdma_get_peer_addr(socket->id));
    if (!count)
        return 0;
    stream->mappings = calloc(count, sizeof(*stream->mappings));
    stream->peer_mappings = calloc(count, sizeof(*stream->peer_mappings));
    if (!stream->mappings || !stream->peer_mappings)
        return vb_refuse(ENOMEM, "there is no memory for an rsocket's %u mappings", count);
    stream->mapping_count = count;
    return 0;
}

int vb_rs_stream_accept(struct vb_rs_socket *socket, const struct vb_rs_hello *hello)
{
    socket->state = VB_RS_CONNECTING;
    return create_stream(socket) ?: meet(socket, hello) ?: offer(socket, rdma_accept);
}

/* An id connects only once, so the next attempt makes another. */
static void start_over(struct vb_rs_socket *socket)
{
    vb_own_work_begin();
    vb_rs_stream_destroy(socket);
    vb_rs_destroy_id(socket);
    vb_own_work_end();
    socket->local = socket->binding;
    socket->state = VB_RS_IDLE;
}

/* An id keeps to one family, where a socket at the IPv6 wildcard can reach both. */
static int prepare_id(struct vb_rs_socket *socket, const union vb_rs_address *peer)
{
    union vb_rs_address binding = socket->binding;
    uint8_t type_of_service = (uint8_t)socket->options.type_of_service;
    int error = 0;

    if (socket->is_bound && binding.any.sa_family != peer->any.sa_family &&
        vb_rs_address_is_wildcard(&binding)) {
        binding = (union vb_rs_address){.ipv6 = {peer->any.sa_family, binding.ipv4.sin_port}};
        vb_rs_destroy_id(socket);
    }
    if (!socket->id)
        error = socket->is_bound ? vb_rs_bind(socket, &binding) : vb_rs_create_id(socket);
    if (error || !type_of_service)
        return error;
    return vb_rs_check(rdma_set_option(socket->id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS,
                                       &type_of_service, sizeof(type_of_service)));
}

int vb_rs_stream_connect(struct vb_rs_socket *socket, const union vb_rs_address *peer)
{
    int error = prepare_id(socket, peer);

    socket->peer = *peer;
    if (!error)
        error =
            vb_rs_check(rdma_resolve_addr(socket->id, NULL, &socket->peer.any, VB_RS_RESOLVE_MS));
    if (error)
        start_over(socket);
    else
        socket->state = VB_RS_CONNECTING;
    return error;
}

static int find_route(struct vb_rs_socket *socket)
{
    socket->local = vb_rs_address_of(rdma_get_local_addr(socket->id));
    if (socket->has_route)
        return vb_rs_check(rdma_set_option(socket->id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH,
                                           &socket->route, sizeof(socket->route)));
    return vb_rs_check(rdma_resolve_route(socket->id, VB_RS_RESOLVE_MS));
}

static int establish(struct vb_rs_socket *socket, const struct vb_rs_hello *hello)
{
    bool is_active = !socket->stream->peer.ring_size;

    if (is_active && !vb_rs_stream_can_meet(hello, "rconnect gave up on", &socket->peer.any))
        return ECONNREFUSED;

    int error = is_active ? meet(socket, hello) : 0;

    if (error)
        return error;
    socket->state = VB_RS_CONNECTED;
    socket->kind->arm(socket);
    return 0;
}

/* The connection manager has said what it knows. Our own listeners always reject with a hello. */
static int explain_rejection(const struct vb_rs_socket *socket, const struct vb_rs_event *event)
{
    if (event->hello.version)
        vb_rs_understands(&event->hello, "rconnect was refused by", &socket->peer.any);
    else if (event->status == REJECTED_BY_CONSUMER)
        vb_explain("rconnect was refused by %s: if an rsocket listens there, it is one of "
                   "rdma-core's own library, whose protocol differs from Verbatim's",
                   vb_rs_address_text(&socket->peer.any).text);
    return ECONNREFUSED;
}

/* Takes the next step of the handshake. */
static int advance(struct vb_rs_socket *socket, const struct vb_rs_event *event)
{
    switch (event->type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        return find_route(socket);
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        return create_stream(socket) ?: offer(socket, rdma_connect);
    case RDMA_CM_EVENT_ESTABLISHED:
        return establish(socket, &event->hello);
    case RDMA_CM_EVENT_REJECTED:
        return socket->acceptor ? ECONNRESET : explain_rejection(socket, event);
    case RDMA_CM_EVENT_DEVICE_REMOVAL:
        return ENODEV;
    case RDMA_CM_EVENT_ADDR_CHANGE:
        return 0;
    default:
        return event->status < -1 ? -event->status : ECONNRESET;
    }
}

void vb_rs_stream_handle(struct vb_rs_socket *socket, const struct vb_rs_event *event)
{
    if (socket->state == VB_RS_CONNECTING) {
        socket->error = advance(socket, event);
        if (socket->error)
            start_over(socket);
        vb_rs_notify(socket, socket->kind->poll(socket));
    } else if (socket->stream && (event->type == RDMA_CM_EVENT_DISCONNECTED ||
                                  event->type == RDMA_CM_EVENT_DEVICE_REMOVAL)) {
        vb_rs_stream_break(socket, event->status == -ETIMEDOUT ? ETIMEDOUT : ECONNRESET);
    }
}
