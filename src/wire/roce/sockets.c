#include "wire/roce/sockets.h"

#include <errno.h>
#include <linux/errqueue.h>
#include <linux/filter.h>
#include <netinet/udp.h>

#include "base/fd.h"
#include "base/system.h"

/* From <linux/in6.h>, which clashes with the C library's headers. */
#define FLOWINFO 11
#define FLOWINFO_SEND 33
#define MULTICAST_ALL 29
#define FLOW_LABEL_MASK 0xfffff

struct option {
    int level;
    int name;
    int value;
};

/* Those of the other family fail, as may those that only save time. */
static const struct option options[] = {
    {SOL_SOCKET, SO_RCVBUF, VB_UDP_BUFFER_BYTES},
    {SOL_SOCKET, SO_RCVBUFFORCE, VB_UDP_BUFFER_BYTES},
    {SOL_SOCKET, SO_SNDBUF, VB_UDP_BUFFER_BYTES},
    /* The ICRC covers the id of IPv4, which is 0 only with DF and on an unconnected socket. */
    {SOL_IP, IP_MTU_DISCOVER, IP_PMTUDISC_PROBE},
    {SOL_IP, IP_RECVTOS, 1},
    {SOL_IP, IP_RECVTTL, 1},
    {SOL_IP, IP_MULTICAST_ALL, 0},
    {SOL_IP, IP_MULTICAST_LOOP, 0},
    {SOL_IPV6, IPV6_V6ONLY, 0},
    {SOL_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_PROBE},
    {SOL_IPV6, IPV6_RECVPKTINFO, 1},
    {SOL_IPV6, IPV6_RECVHOPLIMIT, 1},
    {SOL_IPV6, FLOWINFO, 1},
    {SOL_IPV6, FLOWINFO_SEND, 1},
    {SOL_IPV6, MULTICAST_ALL, 0},
    {SOL_IPV6, IPV6_MULTICAST_LOOP, 0},
    {SOL_UDP, UDP_NO_CHECK6_RX, 1}, /* adapters send no UDP checksum */
    {SOL_UDP, UDP_GRO, 1},
};

static bool set(int fd, struct option option)
{
    return setsockopt(fd, option.level, option.name, &option.value, sizeof(option.value)) == 0;
}

static socklen_t export(const struct vb_host *host, uint32_t interface, uint16_t port,
                        struct sockaddr_storage *address)
{
    socklen_t length = vb_host_export(host, port, address);

    if (interface && address->ss_family == AF_INET6)
        ((struct sockaddr_in6 *)address)->sin6_scope_id = interface;
    return length;
}

static int open_at(const struct vb_host *host, uint32_t interface, uint16_t port)
{
    struct sockaddr_storage address;
    socklen_t length = export(host, interface, port, &address);
    int fd = vb_fd_make(socket(address.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));

    if (fd < 0)
        return -1;
    for (size_t i = 0; i < VB_COUNT(options); i++)
        set(fd, options[i]);
    set(fd, (struct option){SOL_IP, IP_PKTINFO, address.ss_family == AF_INET});
    /* Not SO_REUSEADDR, with which any user could take our packets. */
    set(fd, (struct option){SOL_SOCKET, SO_REUSEPORT, port != 0});
    if (bind(fd, (struct sockaddr *)&address, length) == 0)
        return fd;
    vb_fd_close(fd);
    return -1;
}

int vb_udp_open(const struct vb_host *address, uint32_t interface, uint16_t port)
{
    const struct vb_host any_ipv4 = vb_host_of_ipv4(&(struct in_addr){INADDR_ANY});
    int fd = open_at(address ?: &(struct vb_host){0}, interface, port);

    return fd < 0 && !address && errno == EAFNOSUPPORT ? open_at(&any_ipv4, 0, port) : fd;
}

/* Any host can bind to this group, and only a socket at the wildcard is in the way there. */
bool vb_udp_port_is_taken(uint16_t port)
{
    const struct sockaddr_in group = {AF_INET, htons(port), {htonl(INADDR_ALLHOSTS_GROUP)}};
    int fd = vb_fd_make(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    bool is_taken = fd >= 0 && bind(fd, (const struct sockaddr *)&group, sizeof(group)) != 0 &&
                    errno == EADDRINUSE;

    vb_fd_close(fd);
    return is_taken;
}

int vb_udp_join(int fd, const struct vb_host *group, uint32_t interface)
{
    struct group_req request = {.gr_interface = interface};

    export(group, interface, 0, &request.gr_group);
    return setsockopt(fd, vb_host_is_ipv4(group) ? SOL_IP : SOL_IPV6, MCAST_JOIN_GROUP, &request,
                      sizeof(request)) == 0
               ? 0
               : errno;
}

uint16_t vb_udp_make_outlet(int fd)
{
    const struct sock_fprog nothing = {1, (struct sock_filter[]){BPF_STMT(BPF_RET | BPF_K, 0)}};
    struct sockaddr_in6 address = {0};

    setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &nothing, sizeof(nothing));
    set(fd, (struct option){SOL_IP, IP_RECVERR, 1});
    set(fd, (struct option){SOL_IPV6, IPV6_RECVERR, 1});
    getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof(address)});
    return ntohs(address.sin6_port);
}

uint32_t vb_udp_capacity(int fd)
{
    int bytes = 0;

    getsockopt(fd, SOL_SOCKET, SO_RCVBUF, &bytes, &(socklen_t){sizeof(bytes)});
    return (uint32_t)bytes;
}

bool vb_udp_takes_bundles(int fd)
{
    int segment;

    return getsockopt(fd, SOL_UDP, UDP_SEGMENT, &segment, &(socklen_t){sizeof(segment)}) == 0;
}

static void add_control(struct msghdr *message, int level, int type, const void *data, size_t size)
{
    struct cmsghdr *header = (void *)((char *)message->msg_control + message->msg_controllen);

    *header = (struct cmsghdr){CMSG_LEN(size), level, type};
    memcpy(CMSG_DATA(header), data, size);
    message->msg_controllen += CMSG_SPACE(size);
}

void vb_udp_address(struct msghdr *message, struct vb_udp_label *label,
                    const struct vb_envelope *envelope, uint16_t segment)
{
    bool is_ipv4 = vb_host_is_ipv4(&envelope->to);
    int level = is_ipv4 ? SOL_IP : SOL_IPV6;
    struct in_pktinfo ipv4 = {(int)envelope->interface};
    struct in6_pktinfo ipv6 = {.ipi6_ifindex = envelope->interface};

    message->msg_name = &label->address;
    message->msg_namelen =
        export(&envelope->to, envelope->interface, VB_ROCE_PORT, &label->address);
    message->msg_control = memset(label->control, 0, sizeof(label->control));
    message->msg_controllen = 0;
    if (is_ipv4) {
        memcpy(&ipv4.ipi_spec_dst, &envelope->from.ip[VB_HOST_IPV4_AT], sizeof(ipv4.ipi_spec_dst));
        add_control(message, level, IP_PKTINFO, &ipv4, sizeof(ipv4));
    } else {
        memcpy(&ipv6.ipi6_addr, &envelope->from, sizeof(ipv6.ipi6_addr));
        add_control(message, level, IPV6_PKTINFO, &ipv6, sizeof(ipv6));
        ((struct sockaddr_in6 *)&label->address)->sin6_flowinfo = htonl(envelope->flow_label);
    }
    if (envelope->traffic_class)
        add_control(message, level, is_ipv4 ? IP_TOS : IPV6_TCLASS, &(int){envelope->traffic_class},
                    sizeof(int));
    if (envelope->hop_limit)
        add_control(message, level, is_ipv4 ? IP_TTL : IPV6_HOPLIMIT, &(int){envelope->hop_limit},
                    sizeof(int));
    if (segment)
        add_control(message, SOL_UDP, UDP_SEGMENT, &segment, sizeof(segment));
}

static bool is(const struct cmsghdr *header, int level, int type)
{
    return header->cmsg_level == level && header->cmsg_type == type;
}

static void read_control(const struct cmsghdr *header, struct vb_envelope *envelope,
                         uint32_t *segment)
{
    const void *data = CMSG_DATA(header);

    if (is(header, SOL_IPV6, IPV6_PKTINFO)) {
        memcpy(&envelope->to, data, sizeof(envelope->to));
        envelope->interface = ((const struct in6_pktinfo *)data)->ipi6_ifindex;
    } else if (is(header, SOL_IP, IP_PKTINFO)) {
        envelope->to = vb_host_of_ipv4(&((const struct in_pktinfo *)data)->ipi_addr);
        envelope->interface = (uint32_t)((const struct in_pktinfo *)data)->ipi_ifindex;
    } else if (is(header, SOL_IP, IP_TOS)) {
        envelope->traffic_class = *(const uint8_t *)data;
    } else if (is(header, SOL_IPV6, FLOWINFO)) {
        envelope->traffic_class = (uint8_t)(vb_get(data, 4) >> 20);
        envelope->flow_label = vb_get(data, 4) & FLOW_LABEL_MASK;
    } else if (is(header, SOL_IP, IP_TTL) || is(header, SOL_IPV6, IPV6_HOPLIMIT)) {
        envelope->hop_limit = (uint8_t)((const int *)data)[0];
    } else if (is(header, SOL_UDP, UDP_GRO)) {
        *segment = *(const uint32_t *)data;
    }
}

struct arrival {
    struct sockaddr_in6 address;
    _Alignas(struct cmsghdr) char control[256];
    struct msghdr message;
};

static long receive(int fd, struct iovec *buffer, int flags, struct arrival *arrival)
{
    arrival->message = (struct msghdr){&arrival->address, sizeof(arrival->address), buffer, 1,
                                       arrival->control,  sizeof(arrival->control)};
    return syscall(SYS_recvmsg, fd, &arrival->message, flags | MSG_DONTWAIT);
}

long vb_udp_receive(int fd, struct iovec buffer, struct vb_envelope *envelope, uint32_t *segment)
{
    struct arrival arrival;
    long length = receive(fd, &buffer, 0, &arrival);

    if (length < 0)
        return -1;
    *envelope = (struct vb_envelope){.source_port = ntohs(arrival.address.sin6_port)};
    *segment = (uint32_t)length;
    vb_host_import((struct sockaddr *)&arrival.address, &envelope->from);
    for (struct cmsghdr *header = CMSG_FIRSTHDR(&arrival.message); header;
         header = CMSG_NXTHDR(&arrival.message, header))
        read_control(header, envelope, segment);
    return length;
}

int vb_udp_take_error(int fd, struct vb_host *host)
{
    struct arrival arrival = {0};

    if (receive(fd, &(struct iovec){0}, MSG_ERRQUEUE, &arrival) < 0) {
        /* A report that found no room has still left its error, at which epoll would spin. */
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &(int){0}, &(socklen_t){sizeof(int)});
        return 0;
    }
    *host = (struct vb_host){0};
    vb_host_import((struct sockaddr *)&arrival.address, host);
    for (struct cmsghdr *header = CMSG_FIRSTHDR(&arrival.message); header;
         header = CMSG_NXTHDR(&arrival.message, header)) {
        if (is(header, SOL_IP, IP_RECVERR) || is(header, SOL_IPV6, IPV6_RECVERR))
            return (int)((const struct sock_extended_err *)CMSG_DATA(header))->ee_errno;
    }
    return EIO;
}
