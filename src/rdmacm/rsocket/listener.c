/* Listening. As with TCP, connections are made before the program accepts them. */
#include <stdlib.h>

#include "rdmacm/rsocket/stream.h"

/* Linux's default for net.core.somaxconn. As many more requests may wait for room. */
#define MAX_BACKLOG 4096

/* One that has not been answered. */
struct request {
    struct vb_node node;
    struct rdma_cm_id *id;
    struct vb_rs_hello hello;
};

struct vb_rs_listener {
    struct vb_list backlog; /* sockets that are connected, or about to be */
    size_t length;
    size_t limit;
    struct vb_list requests;
    size_t request_count;
};

static void admit(struct vb_rs_socket *socket, const struct request *request)
{
    struct vb_rs_socket *accepted;

    if (vb_rs_open_socket(socket->family, SOCK_STREAM, &accepted) != 0) {
        vb_rs_reject(request->id);
        return;
    }
    accepted->kind = &vb_rs_stream_kind;
    accepted->options = socket->options;
    accepted->acceptor = socket;
    accepted->id = request->id;
    accepted->id->context = accepted;
    if (vb_rs_stream_accept(accepted, &request->hello) != 0) {
        vb_rs_say_no(accepted->id);
        vb_rs_close(accepted);
        return;
    }
    vb_list_append(&socket->listener->backlog, &accepted->in_backlog);
    socket->listener->length++;
    vb_rs_unlock(accepted);
}

static void admit_while_there_is_room(struct vb_rs_socket *socket)
{
    struct vb_rs_listener *listener = socket->listener;

    for (; listener->request_count && listener->length < listener->limit;
         listener->request_count--) {
        struct request *request =
            vb_container_of(vb_list_take_first(&listener->requests), struct request, node);

        admit(socket, request);
        free(request);
    }
}

static struct request *note_request(const struct vb_rs_socket *socket,
                                    const struct vb_rs_event *event)
{
    const struct sockaddr *peer = rdma_get_peer_addr(event->id);

    if (!vb_rs_stream_can_meet(&event->hello, "an rsocket rejected", peer))
        return NULL;

    struct request *request =
        socket->listener->request_count < MAX_BACKLOG ? malloc(sizeof(*request)) : NULL;

    if (request)
        *request = (struct request){.id = event->id, .hello = event->hello};
    else
        vb_explain("rsocket %d rejected %s: it has no room for a request beside the %zu that wait "
                   "for raccept",
                   socket->fd, vb_rs_address_text(peer).text, socket->listener->request_count);
    return request;
}

static void handle(struct vb_rs_socket *socket, const struct vb_rs_event *event)
{
    if (event->type == RDMA_CM_EVENT_DEVICE_REMOVAL && event->id == socket->id) {
        socket->error = ENODEV;
        vb_rs_notify(socket, POLLERR);
    }
    if (event->type != RDMA_CM_EVENT_CONNECT_REQUEST)
        return;

    struct request *request = note_request(socket, event);

    if (!request) {
        vb_rs_reject(event->id);
        return;
    }
    vb_list_append(&socket->listener->requests, &request->node);
    socket->listener->request_count++;
    admit_while_there_is_room(socket);
}

/* One whose handshake has failed counts too. As with TCP, its first call gives the error. */
static struct vb_rs_socket *first_settled(const struct vb_rs_listener *listener)
{
    vb_list_each (node, &listener->backlog) {
        struct vb_rs_socket *accepted = vb_container_of(node, struct vb_rs_socket, in_backlog);

        if (accepted->state != VB_RS_CONNECTING)
            return accepted;
    }
    return NULL;
}

struct vb_rs_socket *vb_rs_listener_take(struct vb_rs_socket *socket)
{
    struct vb_rs_socket *accepted = first_settled(socket->listener);

    if (accepted) {
        vb_list_remove(&socket->listener->backlog, &accepted->in_backlog);
        socket->listener->length--;
        admit_while_there_is_room(socket);
    }
    return accepted;
}

static int poll_listener(struct vb_rs_socket *socket)
{
    return (first_settled(socket->listener) ? VB_RS_READABLE : 0) | (socket->error ? POLLERR : 0) |
           (socket->is_shut_for_reading ? POLLHUP : 0);
}

static int refuse_transfer(struct vb_rs_socket *socket, struct vb_rs_transfer *transfer)
{
    return vb_refuse(ENOTCONN, "%s was refused: rsocket %d is listening", transfer->call,
                     socket->fd);
}

static void destroy(struct vb_rs_socket *socket)
{
    struct vb_rs_listener *listener = socket->listener;

    for (struct vb_node *node; (node = vb_list_take_first(&listener->requests));) {
        struct request *request = vb_container_of(node, struct request, node);

        vb_rs_reject(request->id);
        free(request);
    }
    for (struct vb_node *node; (node = vb_list_take_first(&listener->backlog));) {
        struct vb_rs_socket *accepted = vb_container_of(node, struct vb_rs_socket, in_backlog);

        vb_rs_lock(accepted);
        accepted->options.linger = (struct linger){.l_onoff = true};
        vb_rs_close(accepted);
    }
    free(listener);
}

static const struct vb_rs_kind listener_kind = {
    .poll = poll_listener,
    .handle = handle,
    .send = refuse_transfer,
    .receive = refuse_transfer,
    .destroy = destroy,
};

static int start_listening(struct vb_rs_socket *socket)
{
    struct vb_rs_listener *listener = calloc(1, sizeof(*listener));
    int error = listener ? 0 : vb_refuse(ENOMEM, "there is no memory for rlisten");

    if (!error)
        error = socket->is_bound && !socket->id ? vb_rs_bind(socket, &socket->binding)
                                                : vb_rs_bind_anywhere(socket);
    if (!error)
        error = vb_rs_check(rdma_listen(socket->id, 0));
    if (error) {
        free(listener);
        return error;
    }
    socket->listener = listener;
    socket->kind = &listener_kind;
    socket->state = VB_RS_LISTENING;
    return 0;
}

int vb_rs_listen(struct vb_rs_socket *socket, int backlog)
{
    int error = socket->state == VB_RS_LISTENING ? 0 : start_listening(socket);

    if (error)
        return error;
    /* Linux takes one more than it is asked to, and a negative number for the most. */
    socket->listener->limit = VB_MIN((unsigned)backlog, MAX_BACKLOG) + 1;
    admit_while_there_is_room(socket);
    return 0;
}
