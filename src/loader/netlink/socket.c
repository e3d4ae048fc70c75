#include "loader/netlink/socket.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "base/random.h"
#include "base/system.h"
#include "loader/interpose.h"

#define LONGEST_REQUEST (32 * VB_KIB)

struct vb_netlink {
    struct vb_netlink *next;
    int fd;
    /* Of the socket, or 0 once the descriptor has been found to be something else. */
    _Atomic ino_t inode;
    _Atomic uint32_t port_id;
    vb_netlink_protocol *protocol;
    pthread_mutex_t mutex;
    struct vb_replies replies;
    size_t delivered; /* how many of their bytes have gone into the socket */
};

/*
 * One for each descriptor number that has ever been such a socket. We are not told of a close, so
 * none is freed, and the next socket with that number takes it over.
 */
static _Atomic(struct vb_netlink *) all;

static int fail(int error)
{
    errno = error;
    return -1;
}

static ino_t inode_of(int fd)
{
    struct stat status;
    int saved_errno = errno;
    ino_t inode = fstat(fd, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;

    errno = saved_errno;
    return inode;
}

static struct vb_netlink *place_of(int fd)
{
    struct vb_netlink *netlink = vb_load_acquire(&all); /* pairs with add_place() */

    while (netlink && netlink->fd != fd)
        netlink = netlink->next;
    return netlink;
}

static struct vb_netlink *add_place(int fd)
{
    struct vb_netlink *made = calloc(1, sizeof(*made));

    if (!made)
        return NULL;
    made->fd = fd;
    while (!atomic_compare_exchange_weak(&all, &made->next, made))
        continue;
    return made;
}

struct vb_netlink *vb_netlink_find(int fd)
{
    struct vb_netlink *netlink = place_of(fd);
    ino_t inode = netlink ? netlink->inode : 0;

    if (vb_likely(!inode))
        return NULL;
    if (inode_of(fd) == inode)
        return netlink;
    atomic_compare_exchange_strong(&netlink->inode, &inode, 0);
    return NULL;
}

static void forget_replies(struct vb_netlink *netlink)
{
    free(netlink->replies.bytes);
    netlink->replies = (struct vb_replies){0};
    netlink->delivered = 0;
}

/* Then nobody else can send to it. */
static bool connect_to_itself(int fd)
{
    struct sockaddr_un address = {AF_UNIX};
    int length = snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1,
                          "verbatim/netlink/%" PRIx64, vb_random());
    size_t size = offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length;

    return syscall(SYS_bind, fd, &address, size) == 0 &&
           syscall(SYS_connect, fd, &address, size) == 0;
}

int vb_netlink_open(int type, vb_netlink_protocol *protocol)
{
    int flags = type & (SOCK_CLOEXEC | SOCK_NONBLOCK);

    if (type - flags != SOCK_RAW && type - flags != SOCK_DGRAM)
        return fail(ESOCKTNOSUPPORT);

    int fd = socket(AF_UNIX, SOCK_DGRAM | flags, 0);

    if (fd < 0)
        return -1;

    struct vb_netlink *netlink = connect_to_itself(fd) ? place_of(fd) ?: add_place(fd) : NULL;

    if (!netlink) {
        int error = errno;

        vb_close(fd);
        return fail(error);
    }
    forget_replies(netlink);
    netlink->mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    netlink->protocol = protocol;
    netlink->port_id = (uint32_t)getpid();
    netlink->inode = inode_of(fd);
    return fd;
}

/* It may join groups, in which nothing ever happens. */
int vb_netlink_bind(struct vb_netlink *netlink, const struct sockaddr *address, socklen_t length)
{
    struct sockaddr_nl wanted;

    if (!address || length < sizeof(wanted) || address->sa_family != AF_NETLINK)
        return EINVAL;
    memcpy(&wanted, address, sizeof(wanted));
    if (wanted.nl_pid)
        netlink->port_id = wanted.nl_pid;
    return 0;
}

void vb_netlink_name(const struct vb_netlink *netlink, struct sockaddr *address, socklen_t *length)
{
    struct sockaddr_nl name = {AF_NETLINK, .nl_pid = netlink ? netlink->port_id : 0};

    memcpy(address, &name, VB_MIN(*length, sizeof(name)));
    *length = sizeof(name);
}

/* Holds the mutex. */
static void deliver(struct vb_netlink *netlink)
{
    while (netlink->delivered < netlink->replies.length) {
        const struct nlmsghdr *reply = (void *)(netlink->replies.bytes + netlink->delivered);

        if (syscall(SYS_sendto, netlink->fd, reply, reply->nlmsg_len, MSG_DONTWAIT, NULL, 0) < 0)
            return;
        netlink->delivered += reply->nlmsg_len;
    }
    forget_replies(netlink);
}

/* Holds the mutex. As in the kernel, a message that does not fit ends the batch in silence. */
static void answer_each(struct vb_netlink *netlink, const char *requests, size_t length)
{
    struct vb_exchange exchange = {.port_id = netlink->port_id, .replies = &netlink->replies};
    const struct nlmsghdr *header = &exchange.header;

    for (size_t at = 0; at + sizeof(*header) <= length;
         at += vb_round_up(header->nlmsg_len, NLMSG_ALIGNTO)) {
        memcpy(&exchange.header, requests + at, sizeof(*header));
        if (header->nlmsg_len < sizeof(*header) || header->nlmsg_len > length - at)
            return;
        exchange.attributes = requests + at + sizeof(*header);
        exchange.attributes_length = header->nlmsg_len - sizeof(*header);

        bool is_request =
            (header->nlmsg_flags & NLM_F_REQUEST) && header->nlmsg_type >= NLMSG_MIN_TYPE;

        vb_reply_conclude(&exchange, is_request ? netlink->protocol(&exchange) : 0);
    }
}

static int answer(struct vb_netlink *netlink, const char *requests, size_t length)
{
    int cancelling;

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancelling);
    pthread_mutex_lock(&netlink->mutex);
    answer_each(netlink, requests, length);

    int error = netlink->replies.is_cut_short ? ENOBUFS : 0;

    if (error)
        forget_replies(netlink);
    deliver(netlink);
    pthread_mutex_unlock(&netlink->mutex);
    pthread_setcancelstate(cancelling, NULL);
    return error;
}

ssize_t vb_netlink_send(struct vb_netlink *netlink, const struct iovec *parts, size_t count)
{
    int saved_errno = errno;
    size_t length = 0;

    for (size_t i = 0; i < count; i++) {
        if (parts[i].iov_len > LONGEST_REQUEST - length)
            return fail(EMSGSIZE);
        length += parts[i].iov_len;
    }

    char *requests = malloc(length + 1);
    char *end = requests;

    if (!requests)
        return fail(ENOBUFS);
    for (size_t i = 0; i < count; i++)
        end = parts[i].iov_len ? mempcpy(end, parts[i].iov_base, parts[i].iov_len) : end;

    int error = answer(netlink, requests, length);

    free(requests);
    errno = saved_errno;
    return error ? fail(error) : (ssize_t)length;
}

DECLARE(ssize_t, recvmsg, int fd, struct msghdr *message, int flags);

ssize_t vb_netlink_receive(struct vb_netlink *netlink, struct msghdr *message, int flags)
{
    struct msghdr bare = {.msg_iov = message->msg_iov, .msg_iovlen = message->msg_iovlen};
    ssize_t length = NEXT(recvmsg)(netlink->fd, &bare, flags);
    int saved_errno = errno;

    if (length < 0)
        return -1;
    if (message->msg_name)
        vb_netlink_name(NULL, message->msg_name, &message->msg_namelen);
    message->msg_controllen = 0;
    message->msg_flags = bare.msg_flags;
    pthread_mutex_lock(&netlink->mutex);
    deliver(netlink);
    pthread_mutex_unlock(&netlink->mutex);
    errno = saved_errno;
    return length;
}
