/* The calls of libc that netlink's users make. Each passes any other socket on. */
#include <errno.h>
#include <linux/netlink.h>

#include "base/cluster.h"
#include "loader/interpose.h"
#include "loader/netlink/nldev.h"
#include "loader/netlink/routing.h"
#include "loader/netlink/socket.h"

static int as_minus_one(int error)
{
    if (error)
        errno = error;
    return error ? -1 : 0;
}

DEFINE(int, socket, int family, int type, int protocol)
{
    if (family == AF_NETLINK && protocol == NETLINK_RDMA)
        return vb_netlink_open(type, vb_nldev_answer);
    if (family == AF_NETLINK && protocol == NETLINK_ROUTE &&
        vb_is_on_cluster_host(VB_CLUSTER_LOOPBACK))
        return vb_netlink_open(type, vb_routing_answer);
    return NEXT(socket)(family, type, protocol);
}

DEFINE(int, bind, int fd, const struct sockaddr *address, socklen_t length)
{
    struct vb_netlink *netlink = vb_netlink_find(fd);

    return netlink ? as_minus_one(vb_netlink_bind(netlink, address, length))
                   : NEXT(bind)(fd, address, length);
}

/* The kernel is the only one to talk to. */
DEFINE(int, connect, int fd, const struct sockaddr *address, socklen_t length)
{
    return vb_netlink_find(fd) ? 0 : NEXT(connect)(fd, address, length);
}

DEFINE(int, getsockname, int fd, struct sockaddr *address, socklen_t *length)
{
    const struct vb_netlink *netlink = vb_netlink_find(fd);

    if (!netlink || !address || !length)
        return NEXT(getsockname)(fd, address, length);
    vb_netlink_name(netlink, address, length);
    return 0;
}

/* Netlink's own options choose among groups and details of errors, and there are none of either. */
DEFINE(int, setsockopt, int fd, int level, int name, const void *value, socklen_t length)
{
    return level == SOL_NETLINK && vb_netlink_find(fd)
               ? 0
               : NEXT(setsockopt)(fd, level, name, value, length);
}

DEFINE(ssize_t, send, int fd, const void *data, size_t length, int flags)
{
    struct vb_netlink *netlink = vb_netlink_find(fd);

    return netlink ? vb_netlink_send(netlink, &(struct iovec){(void *)data, length}, 1)
                   : NEXT(send)(fd, data, length, flags);
}

DEFINE(ssize_t, sendto, int fd, const void *data, size_t length, int flags,
       const struct sockaddr *address, socklen_t address_length)
{
    struct vb_netlink *netlink = vb_netlink_find(fd);

    return netlink ? vb_netlink_send(netlink, &(struct iovec){(void *)data, length}, 1)
                   : NEXT(sendto)(fd, data, length, flags, address, address_length);
}

DEFINE(ssize_t, sendmsg, int fd, const struct msghdr *message, int flags)
{
    struct vb_netlink *netlink = vb_netlink_find(fd);

    return netlink ? vb_netlink_send(netlink, message->msg_iov, message->msg_iovlen)
                   : NEXT(sendmsg)(fd, message, flags);
}

static ssize_t receive(struct vb_netlink *netlink, void *data, size_t length, int flags,
                       struct sockaddr *address, socklen_t *address_length)
{
    struct msghdr message = {.msg_iov = &(struct iovec){data, length}, .msg_iovlen = 1};
    ssize_t received = vb_netlink_receive(netlink, &message, flags);

    if (received >= 0 && address && address_length)
        vb_netlink_name(NULL, address, address_length);
    return received;
}

DEFINE(ssize_t, recv, int fd, void *data, size_t length, int flags)
{
    struct vb_netlink *netlink = vb_netlink_find(fd);

    return netlink ? receive(netlink, data, length, flags, NULL, NULL)
                   : NEXT(recv)(fd, data, length, flags);
}

DEFINE(ssize_t, recvfrom, int fd, void *data, size_t length, int flags, struct sockaddr *address,
       socklen_t *address_length)
{
    struct vb_netlink *netlink = vb_netlink_find(fd);

    return netlink ? receive(netlink, data, length, flags, address, address_length)
                   : NEXT(recvfrom)(fd, data, length, flags, address, address_length);
}

DEFINE(ssize_t, recvmsg, int fd, struct msghdr *message, int flags)
{
    struct vb_netlink *netlink = vb_netlink_find(fd);

    return netlink ? vb_netlink_receive(netlink, message, flags)
                   : NEXT(recvmsg)(fd, message, flags);
}

DEFINE(ssize_t, __recv_chk, int fd, void *data, size_t length, size_t room, int flags)
{
    return length <= room ? our_recv(fd, data, length, flags)
                          : NEXT(__recv_chk)(fd, data, length, room, flags);
}

DEFINE(ssize_t, __recvfrom_chk, int fd, void *data, size_t length, size_t room, int flags,
       struct sockaddr *address, socklen_t *address_length)
{
    return length <= room
               ? our_recvfrom(fd, data, length, flags, address, address_length)
               : NEXT(__recvfrom_chk)(fd, data, length, room, flags, address, address_length);
}
