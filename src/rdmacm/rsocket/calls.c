/* The calls that make, name, connect and end sockets. */
#include "rdmacm/rsocket/datagrams.h"
#include "rdmacm/rsocket/preload.h"
#include "rdmacm/rsocket/stream.h"

#define TYPE_FLAGS (SOCK_NONBLOCK | SOCK_CLOEXEC)

static int check_kind(int domain, int type, int protocol)
{
    int bare_type = type & ~TYPE_FLAGS;
    int usual_protocol = bare_type == SOCK_STREAM ? IPPROTO_TCP : IPPROTO_UDP;

    /* The device's own sockets must be the kernel's. All have this flag, which rdma-core 44
     * refuses. */
    if (vb_rs_is_preloaded() && (type & SOCK_CLOEXEC))
        return EOPNOTSUPP;
    if ((domain == AF_INET || domain == AF_INET6) &&
        (bare_type == SOCK_STREAM || bare_type == SOCK_DGRAM) &&
        (!protocol || protocol == usual_protocol))
        return 0;
    if (!vb_rs_is_preloaded())
        vb_explain(
            "rsocket was refused: domain %d, type %#x and protocol %d are neither TCP nor UDP",
            domain, type, protocol);
    return EOPNOTSUPP;
}

static int create(int domain, int type, int *fd)
{
    struct vb_rs_options options = vb_rs_default_options();
    struct vb_rs_socket *socket;
    int error = vb_rs_open_socket(domain, type & ~TYPE_FLAGS, &socket);

    if (error)
        return error;
    socket->options = options;
    socket->is_nonblocking = type & SOCK_NONBLOCK;
    if (socket->type == SOCK_STREAM)
        socket->kind = &vb_rs_stream_kind;
    else
        error = vb_rs_datagrams_create(socket);
    if (!error)
        error = vb_rs_create_id(socket);
    *fd = socket->fd;
    if (error)
        vb_rs_close(socket);
    else
        vb_rs_unlock(socket);
    return error;
}

int rsocket(int domain, int type, int protocol)
{
    int cancellation = vb_rs_defer_cancellation();
    int fd = -1;
    int error = check_kind(domain, type, protocol) ?: create(domain, type, &fd);

    vb_rs_restore_cancellation(cancellation);
    return error ? vb_rs_result(error) : fd;
}

int rclose(int fd)
{
    if (vb_rs_close_inherited(fd))
        return 0;

    struct vb_rs_socket *socket = vb_rs_find(fd);
    int cancellation = vb_rs_defer_cancellation();
    int error = vb_rs_enter("rclose", fd, socket && !socket->type, &socket);

    if (!error)
        vb_rs_close(socket);
    vb_rs_restore_cancellation(cancellation);
    return vb_rs_result(error);
}

/* A call on a socket, during which the thread can be cancelled only while it waits. */
struct call {
    struct vb_rs_socket *socket;
    int cancellation;
};

static int begin(struct call *call, const char *name, int fd)
{
    *call = (struct call){.cancellation = vb_rs_defer_cancellation()};
    return vb_rs_enter(name, fd, false, &call->socket);
}

static int await(struct call *call, int events, uint64_t deadline)
{
    vb_rs_restore_cancellation(call->cancellation);

    int error = vb_rs_await(call->socket, events, deadline);

    vb_rs_defer_cancellation();
    return error;
}

static int end(struct call *call, int error)
{
    if (call->socket)
        vb_rs_unlock(call->socket);
    vb_rs_restore_cancellation(call->cancellation);
    return vb_rs_result(error);
}

static int bind_to(struct vb_rs_socket *socket, const struct sockaddr *given, socklen_t length)
{
    union vb_rs_address address;
    int error = vb_rs_address_import("rbind", socket->family, given, length, &address);

    if (error)
        return error;
    if (socket->is_bound || socket->state != VB_RS_IDLE)
        return vb_refuse(EINVAL, "rbind was refused: rsocket %d has an address already",
                         socket->fd);
    return socket->type == SOCK_STREAM ? vb_rs_bind(socket, &address)
                                       : vb_rs_datagrams_bind(socket, &address);
}

int rbind(int fd, const struct sockaddr *addr, socklen_t addrlen)
{
    struct call call;
    int error = begin(&call, "rbind", fd) ?: bind_to(call.socket, addr, addrlen);

    return end(&call, error);
}

static int listen_on(struct vb_rs_socket *socket, int backlog)
{
    if (socket->type != SOCK_STREAM)
        return vb_refuse(EOPNOTSUPP, "rlisten was refused: rsocket %d is for datagrams",
                         socket->fd);
    if (socket->state != VB_RS_IDLE && socket->state != VB_RS_LISTENING)
        return vb_refuse(EINVAL, "rlisten was refused: rsocket %d has a peer", socket->fd);
    return vb_rs_listen(socket, backlog);
}

int rlisten(int fd, int backlog)
{
    struct call call;
    int error = begin(&call, "rlisten", fd) ?: listen_on(call.socket, backlog);

    return end(&call, error);
}

static int accept_next(struct call *call, struct vb_rs_socket **accepted)
{
    struct vb_rs_socket *socket = call->socket;
    uint64_t deadline = vb_rs_deadline(socket, 0, socket->options.receive_timeout);
    int error = 0;

    if (socket->state != VB_RS_LISTENING)
        return vb_refuse(EINVAL, "raccept was refused: rsocket %d is not listening", socket->fd);
    while (!error) {
        if (socket->is_shut_for_reading)
            return EINVAL;
        if ((*accepted = vb_rs_listener_take(socket)))
            return 0;
        error = socket->error ?: await(call, VB_RS_READABLE, deadline);
    }
    return error;
}

int raccept(int fd, struct sockaddr *addr, socklen_t *addrlen)
{
    struct vb_rs_socket *accepted = NULL;
    struct call call;
    int error = begin(&call, "raccept", fd) ?: accept_next(&call, &accepted);

    if (error)
        return end(&call, error);
    vb_rs_lock(accepted);
    if (addr && addrlen)
        vb_rs_address_export(accepted->family, &accepted->peer, addr, addrlen);
    vb_rs_unlock(accepted);
    end(&call, 0);
    return accepted->fd;
}

static int await_connection(struct call *call, int error_if_unfinished)
{
    struct vb_rs_socket *socket = call->socket;
    uint64_t deadline = vb_rs_deadline(socket, 0, socket->options.send_timeout);

    socket->owes_connect_result = true;
    while (socket->state == VB_RS_CONNECTING) {
        int error = await(call, VB_RS_WRITABLE | VB_RS_CAN_POST, deadline);

        if (error)
            return error == EAGAIN ? error_if_unfinished : error;
    }
    socket->owes_connect_result = false;
    return socket->state == VB_RS_CONNECTED ? 0 : vb_rs_take_error(socket) ?: ECONNABORTED;
}

static int connect_stream(struct call *call, const union vb_rs_address *peer)
{
    struct vb_rs_socket *socket = call->socket;

    /* As in Linux, calling again is one way to learn the outcome. */
    if (socket->owes_connect_result && (socket->state != VB_RS_IDLE || socket->error))
        return await_connection(call, EALREADY);
    if (socket->state != VB_RS_IDLE)
        return vb_refuse_probe(EISCONN, "rconnect was refused: rsocket %d is %s", socket->fd,
                               socket->state == VB_RS_LISTENING ? "listening" : "connected");
    return vb_rs_stream_connect(socket, peer) ?: await_connection(call, EINPROGRESS);
}

static int connect_to(struct call *call, const struct sockaddr *given, socklen_t length)
{
    struct vb_rs_socket *socket = call->socket;
    union vb_rs_address peer;

    if (socket->type == SOCK_DGRAM && given && length >= sizeof(given->sa_family) &&
        given->sa_family == AF_UNSPEC)
        return vb_rs_datagrams_connect(socket, NULL);

    int error = vb_rs_import_peer(socket, "rconnect", given, length, &peer);

    if (error)
        return error;
    return socket->type == SOCK_STREAM ? connect_stream(call, &peer)
                                       : vb_rs_datagrams_connect(socket, &peer);
}

int rconnect(int fd, const struct sockaddr *addr, socklen_t addrlen)
{
    struct call call;
    int error = begin(&call, "rconnect", fd) ?: connect_to(&call, addr, addrlen);

    return end(&call, error);
}

static int shut(struct vb_rs_socket *socket, int how)
{
    if (how != SHUT_RD && how != SHUT_WR && how != SHUT_RDWR)
        return vb_refuse(EINVAL, "rshutdown was refused: how is %d", how);

    /* Programs shut a listener or a datagram socket down to wake the thread that waits on it. */
    bool is_sound = socket->state == VB_RS_CONNECTED || socket->state == VB_RS_LISTENING;

    if (is_sound || socket->type == SOCK_DGRAM) {
        socket->is_shut_for_reading |= how != SHUT_WR;
        socket->is_shut_for_writing |= how != SHUT_RD;
        vb_rs_notify(socket, socket->kind->poll(socket));
    }
    if (is_sound)
        return 0;
    return vb_refuse_probe(ENOTCONN, "rshutdown was refused: rsocket %d is not connected",
                           socket->fd);
}

int rshutdown(int fd, int how)
{
    struct call call;
    int error = begin(&call, "rshutdown", fd) ?: shut(call.socket, how);

    return end(&call, error);
}

static int name(const struct vb_rs_socket *socket, const union vb_rs_address *address,
                struct sockaddr *place, socklen_t *length)
{
    if (!length || (!place && *length))
        return vb_refuse(EFAULT, "the address of rsocket %d cannot be given: %s is NULL",
                         socket->fd, length ? "addr" : "addrlen");
    vb_rs_address_export(socket->family, address, place, length);
    return 0;
}

int rgetsockname(int fd, struct sockaddr *addr, socklen_t *addrlen)
{
    struct call call;
    int error = begin(&call, "rgetsockname", fd);

    return end(&call, error ?: name(call.socket, &call.socket->local, addr, addrlen));
}

int rgetpeername(int fd, struct sockaddr *addr, socklen_t *addrlen)
{
    struct call call;
    int error = begin(&call, "rgetpeername", fd);

    if (!error && call.socket->state != VB_RS_CONNECTED)
        error = vb_refuse_probe(ENOTCONN, "rgetpeername was refused: rsocket %d has no peer", fd);
    return end(&call, error ?: name(call.socket, &call.socket->peer, addr, addrlen));
}

off_t riomap(int fd, void *buf, size_t len, int prot, int flags, off_t offset)
{
    struct call call;
    int error = begin(&call, "riomap", fd) ?: vb_rs_map(call.socket, buf, len, prot, &offset);

    return end(&call, error) == 0 ? offset : -1;
}

int riounmap(int fd, void *buf, size_t len)
{
    struct call call;
    int error = begin(&call, "riounmap", fd) ?: vb_rs_unmap(call.socket, buf, len);

    return end(&call, error);
}
