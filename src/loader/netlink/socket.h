/*
 * A stand-in for a netlink socket: a Unix datagram socket that is connected to itself.
 *
 * A request is answered as it is sent, and the replies go into the socket. So the kernel does the
 * waiting, the peeking and the truncating. Replies that do not fit follow as others are read.
 */
#pragma once

#include <sys/socket.h>

#include "loader/netlink/message.h"

struct vb_netlink;

/* Writes the replies to a request, but for the one that concludes it. Returns 0 or an errno value.
 */
typedef int vb_netlink_protocol(struct vb_exchange *exchange);

/* As socket(2). `type` may have SOCK_CLOEXEC and SOCK_NONBLOCK. */
int vb_netlink_open(int type, vb_netlink_protocol *protocol);

/* NULL for any other descriptor, at the cost of a load. It leaves errno alone. */
struct vb_netlink *vb_netlink_find(int fd);

/* Returns 0 or an errno value. */
int vb_netlink_bind(struct vb_netlink *netlink, const struct sockaddr *address, socklen_t length);

/* Writes the socket's own address, or with NULL the kernel's. */
void vb_netlink_name(const struct vb_netlink *netlink, struct sockaddr *address, socklen_t *length);

/* As sendmsg(2) and recvmsg(2). */
ssize_t vb_netlink_send(struct vb_netlink *netlink, const struct iovec *parts, size_t count);
ssize_t vb_netlink_receive(struct vb_netlink *netlink, struct msghdr *message, int flags);
