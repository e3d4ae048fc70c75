/* The calls that send and receive. */
#include <limits.h>

#include "rdmacm/rsocket/stream.h"

/* Nothing is delayed and no SIGPIPE is raised, so several of these have nothing to change. */
#define SEND_FLAGS                                                                                 \
    (MSG_DONTWAIT | MSG_WAITALL | MSG_NOSIGNAL | MSG_MORE | MSG_EOR | MSG_DONTROUTE | MSG_CONFIRM)
#define RECEIVE_FLAGS (MSG_DONTWAIT | MSG_WAITALL | MSG_NOSIGNAL | MSG_PEEK | MSG_CMSG_CLOEXEC)

static int aim(struct vb_rs_transfer *transfer, const struct iovec *parts, size_t count)
{
    if (count > IOV_MAX)
        return vb_refuse(EINVAL, "%s was refused: it has %zd buffers, and the range is 0 to %d",
                         transfer->call, (ssize_t)count, IOV_MAX);
    transfer->bytes.part = parts;
    for (size_t i = 0; i < count; i++) {
        if (!parts || (!parts[i].iov_base && parts[i].iov_len))
            return vb_refuse(EFAULT, "%s was refused: buffer %zu is NULL", transfer->call, i);
        if (parts[i].iov_len > SSIZE_MAX - transfer->bytes.left)
            return vb_refuse(EINVAL, "%s was refused: its buffers have more than SSIZE_MAX bytes",
                             transfer->call);
        transfer->bytes.left += parts[i].iov_len;
    }
    return 0;
}

static int check_flags(const struct vb_rs_transfer *transfer, int known)
{
    if (vb_likely(!(transfer->flags & ~known)))
        return 0;
    return vb_refuse(EOPNOTSUPP, "%s was refused: this rsocket does not support the flags %#x",
                     transfer->call, transfer->flags & ~known);
}

/* The socket is in the same life afterwards, or else the result is EBADF. */
static int let_others_in(struct vb_rs_socket *socket)
{
    uint32_t life = socket->life;

    vb_rs_unlock(socket);
    vb_rs_lock(socket);
    return socket->life == life ? 0 : EBADF;
}

/* Goes on with a `step` that has given `error`, until it is done or may not wait. */
static int persist(struct vb_rs_socket *socket, struct vb_rs_transfer *transfer, int error,
                   int (*step)(struct vb_rs_socket *socket, struct vb_rs_transfer *transfer),
                   int events)
{
    const struct vb_rs_options *options = &socket->options;
    uint64_t deadline =
        vb_rs_deadline(socket, transfer->flags,
                       events & POLLIN ? options->receive_timeout : options->send_timeout);

    while (error == EAGAIN || error == EINPROGRESS) {
        error = error == EAGAIN ? vb_rs_await(socket, events, deadline) : let_others_in(socket);
        if (error)
            break;
        error = step(socket, transfer);
    }
    return transfer->bytes.done ? 0 : error;
}

static int run(struct vb_rs_socket *socket, struct vb_rs_transfer *transfer,
               int (*step)(struct vb_rs_socket *socket, struct vb_rs_transfer *transfer),
               int events)
{
    int error = step(socket, transfer);

    return error ? persist(socket, transfer, error, step, events) : 0;
}

static ssize_t send_message(const char *call, int fd, const struct msghdr *message, int flags)
{
    struct vb_rs_transfer transfer = {.call = call, .flags = flags};
    struct vb_rs_socket *socket;

    pthread_testcancel();

    int error = vb_rs_enter(call, fd, false, &socket);

    if (error)
        return vb_rs_result(error);
    error =
        check_flags(&transfer, SEND_FLAGS) ?: aim(&transfer, message->msg_iov, message->msg_iovlen);
    transfer.has_address = socket->type == SOCK_DGRAM && message->msg_name;
    if (!error && transfer.has_address)
        error = vb_rs_import_peer(socket, call, message->msg_name, message->msg_namelen,
                                  &transfer.address);
    if (!error)
        error = run(socket, &transfer, socket->kind->send, VB_RS_WRITABLE);
    vb_rs_unlock(socket);
    return error ? vb_rs_result(error) : (ssize_t)transfer.bytes.done;
}

ssize_t rsend(int fd, const void *buf, size_t len, int flags)
{
    struct msghdr message = {.msg_iov = &(struct iovec){(void *)buf, len}, .msg_iovlen = 1};

    return send_message("rsend", fd, &message, flags);
}

ssize_t rwrite(int fd, const void *buf, size_t count)
{
    struct msghdr message = {.msg_iov = &(struct iovec){(void *)buf, count}, .msg_iovlen = 1};

    return send_message("rwrite", fd, &message, 0);
}

ssize_t rwritev(int fd, const struct iovec *iov, int iovcnt)
{
    struct msghdr message = {.msg_iov = (struct iovec *)iov, .msg_iovlen = (size_t)iovcnt};

    return send_message("rwritev", fd, &message, 0);
}

ssize_t rsendto(int fd, const void *buf, size_t len, int flags, const struct sockaddr *dest_addr,
                socklen_t addrlen)
{
    struct msghdr message = {(void *)dest_addr, addrlen, &(struct iovec){(void *)buf, len}, 1};

    return send_message("rsendto", fd, &message, flags);
}

ssize_t rsendmsg(int fd, const struct msghdr *msg, int flags)
{
    if (!msg)
        return vb_rs_result(vb_refuse(EFAULT, "rsendmsg was refused: msg is NULL"));
    if (msg->msg_controllen)
        return vb_rs_result(
            vb_refuse(EOPNOTSUPP, "rsendmsg was refused: an rsocket carries no control messages"));
    return send_message("rsendmsg", fd, msg, flags);
}

size_t riowrite(int fd, const void *buf, size_t count, off_t offset, int flags)
{
    struct vb_rs_transfer transfer = {
        .call = "riowrite", .flags = flags, .offset = (uint64_t)offset};
    struct iovec part = {(void *)buf, count};
    struct vb_rs_socket *socket;
    int error = vb_rs_enter(transfer.call, fd, false, &socket);

    if (error)
        return (size_t)vb_rs_result(error);
    error = check_flags(&transfer, SEND_FLAGS) ?: aim(&transfer, &part, 1);
    if (!error)
        error = run(socket, &transfer, vb_rs_write_mapped, VB_RS_CAN_POST);
    vb_rs_unlock(socket);
    return error ? (size_t)vb_rs_result(error) : transfer.bytes.done;
}

static void describe(const struct vb_rs_transfer *transfer, int family, struct msghdr *message)
{
    if (message->msg_name && transfer->has_address)
        vb_rs_address_export(family, &transfer->address, message->msg_name, &message->msg_namelen);
    else
        message->msg_namelen = 0;
    message->msg_controllen = 0;
    message->msg_flags = transfer->excess ? MSG_TRUNC : 0;
}

static ssize_t receive_message(const char *call, int fd, struct msghdr *message, int flags)
{
    struct vb_rs_transfer transfer = {.call = call, .flags = flags};
    struct vb_rs_socket *socket;

    pthread_testcancel();

    int error = vb_rs_enter(call, fd, false, &socket);

    if (error)
        return vb_rs_result(error);
    error = check_flags(&transfer, RECEIVE_FLAGS | (socket->type == SOCK_DGRAM ? MSG_TRUNC : 0))
                ?: aim(&transfer, message->msg_iov, message->msg_iovlen);
    if (!error)
        error = run(socket, &transfer, socket->kind->receive, VB_RS_READABLE);
    if (!error)
        describe(&transfer, socket->family, message);
    vb_rs_unlock(socket);
    if (error)
        return vb_rs_result(error);
    return (ssize_t)(transfer.bytes.done + (flags & MSG_TRUNC ? transfer.excess : 0));
}

ssize_t rrecv(int fd, void *buf, size_t len, int flags)
{
    struct msghdr message = {.msg_iov = &(struct iovec){buf, len}, .msg_iovlen = 1};

    return receive_message("rrecv", fd, &message, flags);
}

ssize_t rread(int fd, void *buf, size_t count)
{
    struct msghdr message = {.msg_iov = &(struct iovec){buf, count}, .msg_iovlen = 1};

    return receive_message("rread", fd, &message, 0);
}

ssize_t rreadv(int fd, const struct iovec *iov, int iovcnt)
{
    struct msghdr message = {.msg_iov = (struct iovec *)iov, .msg_iovlen = (size_t)iovcnt};

    return receive_message("rreadv", fd, &message, 0);
}

ssize_t rrecvfrom(int fd, void *buf, size_t len, int flags, struct sockaddr *src_addr,
                  socklen_t *addrlen)
{
    if (src_addr && !addrlen)
        return vb_rs_result(vb_refuse(EFAULT, "rrecvfrom was refused: addrlen is NULL"));

    struct msghdr message = {src_addr, src_addr ? *addrlen : 0, &(struct iovec){buf, len}, 1};
    ssize_t result = receive_message("rrecvfrom", fd, &message, flags);

    if (result >= 0 && src_addr)
        *addrlen = message.msg_namelen;
    return result;
}

ssize_t rrecvmsg(int fd, struct msghdr *msg, int flags)
{
    if (!msg)
        return vb_rs_result(vb_refuse(EFAULT, "rrecvmsg was refused: msg is NULL"));
    return receive_message("rrecvmsg", fd, msg, flags);
}
