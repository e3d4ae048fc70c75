/* The calls of libc that take or give a socket's address. With namespaces they only pass it on. */
#include <errno.h>
#include <sys/socket.h>

#include "base/cluster.h"
#include "loader/host/lanes.h"
#include "loader/interpose.h"

static int fail(int error)
{
    errno = error;
    return -1;
}

static socklen_t length_of(const union vb_ip_address *address)
{
    return address->any.sa_family == AF_INET ? sizeof(address->ipv4) : sizeof(address->ipv6);
}

DEFINE(int, bind, int fd, const struct sockaddr *address, socklen_t length)
{
    union vb_ip_address real;

    if (!vb_lanes_import(address, length, &real))
        return NEXT(bind)(fd, address, length);

    int error = vb_lanes_prepare_bind(fd, &real);

    if (error)
        return fail(error);
    if (NEXT(bind)(fd, &real.any, length_of(&real)) != 0)
        return -1;
    vb_lanes_note_bind(fd);
    return 0;
}

DEFINE(int, connect, int fd, const struct sockaddr *address, socklen_t length)
{
    union vb_ip_address real;

    if (!vb_lanes_import(address, length, &real))
        return NEXT(connect)(fd, address, length);

    int error = vb_lanes_aim(fd, &real, true);

    return error ? fail(error) : NEXT(connect)(fd, &real.any, length_of(&real));
}

DEFINE(ssize_t, sendto, int fd, const void *data, size_t size, int flags,
       const struct sockaddr *address, socklen_t length)
{
    union vb_ip_address real;

    if (!vb_lanes_import(address, length, &real))
        return NEXT(sendto)(fd, data, size, flags, address, length);

    int error = vb_lanes_aim(fd, &real, flags & MSG_FASTOPEN);

    return error ? fail(error) : NEXT(sendto)(fd, data, size, flags, &real.any, length_of(&real));
}

DEFINE(ssize_t, sendmsg, int fd, const struct msghdr *message, int flags)
{
    union vb_ip_address real;

    if (!message || !vb_lanes_import(message->msg_name, message->msg_namelen, &real))
        return NEXT(sendmsg)(fd, message, flags);

    struct msghdr copy = *message;
    int error = vb_lanes_aim(fd, &real, flags & MSG_FASTOPEN);

    copy.msg_name = &real;
    copy.msg_namelen = length_of(&real);
    return error ? fail(error) : NEXT(sendmsg)(fd, &copy, flags);
}

DEFINE(int, sendmmsg, int fd, struct mmsghdr *messages, unsigned count, int flags)
{
    unsigned sent = 0;

    if (!count || !vb_is_on_cluster_host(VB_CLUSTER_LOOPBACK))
        return NEXT(sendmmsg)(fd, messages, count, flags);
    for (ssize_t size;
         sent < count && (size = our_sendmsg(fd, &messages[sent].msg_hdr, flags)) >= 0;)
        messages[sent++].msg_len = (unsigned)size;
    return sent ? (int)sent : -1;
}

/* The kernel gives an address's whole length, even if it had to cut the address short. */
static socklen_t room_for(const void *address, const socklen_t *length)
{
    return address && length ? *length : 0;
}

static void reveal_peer(int fd, void *address, socklen_t room, const socklen_t *length)
{
    if (room)
        vb_lanes_reveal_peer(fd, address, VB_MIN(room, *length));
}

DEFINE(int, getsockname, int fd, struct sockaddr *address, socklen_t *length)
{
    socklen_t room = room_for(address, length);
    int result = NEXT(getsockname)(fd, address, length);

    if (result == 0 && room)
        vb_lanes_reveal_own(fd, address, VB_MIN(room, *length));
    return result;
}

DEFINE(int, getpeername, int fd, struct sockaddr *address, socklen_t *length)
{
    socklen_t room = room_for(address, length);
    int result = NEXT(getpeername)(fd, address, length);

    if (result == 0)
        reveal_peer(fd, address, room, length);
    return result;
}

DEFINE(int, accept, int listener, struct sockaddr *address, socklen_t *length)
{
    socklen_t room = room_for(address, length);
    int fd = NEXT(accept)(listener, address, length);

    if (fd >= 0)
        reveal_peer(fd, address, room, length);
    return fd;
}

DEFINE(int, accept4, int listener, struct sockaddr *address, socklen_t *length, int flags)
{
    socklen_t room = room_for(address, length);
    int fd = NEXT(accept4)(listener, address, length, flags);

    if (fd >= 0)
        reveal_peer(fd, address, room, length);
    return fd;
}

DEFINE(ssize_t, recvfrom, int fd, void *data, size_t size, int flags, struct sockaddr *address,
       socklen_t *length)
{
    socklen_t room = room_for(address, length);
    ssize_t received = NEXT(recvfrom)(fd, data, size, flags, address, length);

    if (received >= 0)
        reveal_peer(fd, address, room, length);
    return received;
}

DEFINE(ssize_t, __recvfrom_chk, int fd, void *data, size_t size, size_t room, int flags,
       struct sockaddr *address, socklen_t *length)
{
    return size <= room ? our_recvfrom(fd, data, size, flags, address, length)
                        : NEXT(__recvfrom_chk)(fd, data, size, room, flags, address, length);
}

DEFINE(ssize_t, recvmsg, int fd, struct msghdr *message, int flags)
{
    socklen_t room = message ? room_for(message->msg_name, &message->msg_namelen) : 0;
    ssize_t received = NEXT(recvmsg)(fd, message, flags);

    if (received >= 0 && room)
        reveal_peer(fd, message->msg_name, room, &message->msg_namelen);
    return received;
}

DEFINE(int, recvmmsg, int fd, struct mmsghdr *messages, unsigned count, int flags,
       struct timespec *timeout)
{
    socklen_t least_room = sizeof(union vb_ip_address);

    for (unsigned i = 0; messages && i < count; i++) {
        if (messages[i].msg_hdr.msg_name)
            least_room = VB_MIN(least_room, messages[i].msg_hdr.msg_namelen);
    }

    int received = NEXT(recvmmsg)(fd, messages, count, flags, timeout);

    for (int i = 0; messages && i < received; i++)
        reveal_peer(fd, messages[i].msg_hdr.msg_name, least_room, &messages[i].msg_hdr.msg_namelen);
    return received;
}
