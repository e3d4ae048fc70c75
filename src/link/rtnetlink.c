#include "link/rtnetlink.h"

#include <errno.h>
#include <linux/if.h>
#include <linux/rtnetlink.h>

#include "base/clock.h"
#include "base/cluster.h"
#include "base/fd.h"
#include "base/system.h"

#define DISCARD_PORT 9
#define NEIGHBOUR_PATIENCE VB_SECOND
#define FIRST_NAP (50 * VB_MICROSECOND)
#define LONGEST_NAP (20 * VB_MILLISECOND)
#define HAS_ADDRESS (NUD_PERMANENT | NUD_NOARP | NUD_REACHABLE | NUD_PROBE | NUD_STALE | NUD_DELAY)

/* A request, and then its answer. What is needed of that comes early, so it may be cut short. */
struct message {
    struct nlmsghdr header;
    union {
        struct ifinfomsg link;
        struct rtmsg route;
        struct ndmsg neighbour;
        struct nlmsgerr failure;
        char bytes[1024];
    };
};

static int open_socket(void)
{
    return vb_fd_make(syscall(SYS_socket, AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE));
}

static void add_attribute(struct message *message, uint16_t type, const void *value, size_t size)
{
    struct rtattr attribute = {(uint16_t)RTA_LENGTH(size), type};
    char *end = (char *)message + message->header.nlmsg_len;

    memcpy(end, &attribute, sizeof(attribute));
    memcpy(end + sizeof(attribute), value, size);
    message->header.nlmsg_len += attribute.rta_len;
}

static uint8_t family_of(const struct vb_host *host)
{
    return vb_host_is_ipv4(host) ? AF_INET : AF_INET6;
}

/* Where the bytes that the kernel has for an address begin. */
static size_t start_of(const struct vb_host *host)
{
    return vb_host_is_ipv4(host) ? VB_HOST_IPV4_AT : 0;
}

static void add_address(struct message *message, uint16_t type, const struct vb_host *host)
{
    add_attribute(message, type, &host->ip[start_of(host)], sizeof(*host) - start_of(host));
}

/* Leaves `value` alone unless the attribute is there. They follow a body of `body_size` bytes. */
static void read_attribute(const struct message *message, size_t body_size, uint16_t type,
                           void *value, size_t size)
{
    struct rtattr attribute;

    for (size_t at = NLMSG_SPACE(body_size); at + RTA_LENGTH(size) <= message->header.nlmsg_len;
         at += RTA_ALIGN(attribute.rta_len)) {
        memcpy(&attribute, (const char *)message + at, sizeof(attribute));
        if (attribute.rta_len < sizeof(attribute))
            return;
        if (attribute.rta_type == type && attribute.rta_len == RTA_LENGTH(size))
            memcpy(value, (const char *)message + at + sizeof(attribute), size);
    }
}

/* The kernel answers before sendto returns. Returns 0 or an errno value. */
static int ask(struct message *message)
{
    int fd = open_socket();
    long length = -1;

    if (fd >= 0 && syscall(SYS_sendto, fd, message, message->header.nlmsg_len, 0, NULL, 0) > 0)
        length = syscall(SYS_recvfrom, fd, message, sizeof(*message), MSG_DONTWAIT, NULL, NULL);
    vb_fd_close(fd);
    if (length < (long)NLMSG_LENGTH(sizeof(message->failure.error)))
        return length < 0 ? errno : EPROTO;
    message->header.nlmsg_len = VB_MIN(message->header.nlmsg_len, (uint32_t)length);
    return message->header.nlmsg_type == NLMSG_ERROR ? -message->failure.error ?: EPROTO : 0;
}

/* The kernel knows nothing of the rails of a cluster that has no namespaces. */
static bool is_loopback_rail(uint32_t index)
{
    return vb_is_on_cluster_host(VB_CLUSTER_LOOPBACK) &&
           index - VB_FIRST_RAIL_INDEX < vb_cluster()->rail_count;
}

static int find_loopback_rail(const struct vb_host *destination, struct vb_next_hop *hop)
{
    unsigned host;
    unsigned rail;

    if (!vb_host_is_in_cluster(destination, &host, &rail))
        return ENETUNREACH;
    *hop = (struct vb_next_hop){VB_FIRST_RAIL_INDEX + rail, *destination};
    return 0;
}

int vb_interface_query(uint32_t index, struct vb_interface *interface)
{
    if (is_loopback_rail(index)) {
        *interface = (struct vb_interface){VB_RAIL_MTU, .is_up = true, .has_carrier = true};
        return 0;
    }

    struct message message = {
        .header = {NLMSG_LENGTH(sizeof(message.link)), RTM_GETLINK, NLM_F_REQUEST},
        .link.ifi_index = (int)index,
    };
    int error = ask(&message);

    if (error)
        return error;
    /* IFF_RUNNING follows the carrier too, but up to a second later. */
    *interface = (struct vb_interface){
        .is_up = message.link.ifi_flags & IFF_UP,
        .has_carrier = message.link.ifi_flags & IFF_LOWER_UP,
        .has_neighbours = !(message.link.ifi_flags & (IFF_NOARP | IFF_POINTOPOINT | IFF_LOOPBACK)),
    };
    read_attribute(&message, sizeof(message.link), IFLA_MTU, &interface->mtu,
                   sizeof(interface->mtu));
    return 0;
}

int vb_interfaces_subscribe(void)
{
    const struct sockaddr_nl groups = {AF_NETLINK, .nl_groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR |
                                                                RTMGRP_IPV6_IFADDR};
    int fd = open_socket();

    if (fd < 0 || syscall(SYS_bind, fd, &groups, sizeof(groups)) == 0)
        return fd;
    vb_fd_close(fd);
    return -1;
}

/* ENOBUFS says that news was lost, which is news too. */
bool vb_interfaces_take_news(int socket)
{
    bool has_news = false;
    char unread;

    while (syscall(SYS_recvfrom, socket, &unread, sizeof(unread), MSG_DONTWAIT, NULL, NULL) >= 0 ||
           errno == ENOBUFS)
        has_news = true;
    return has_news;
}

int vb_next_hop_find(const struct vb_ends *ends, uint32_t scope, struct vb_next_hop *hop)
{
    if (vb_is_on_cluster_host(VB_CLUSTER_LOOPBACK) && !vb_host_is_loopback(&ends->remote))
        return find_loopback_rail(&ends->remote, hop);

    size_t start = start_of(&ends->remote);
    uint8_t bits = (uint8_t)(8 * (sizeof(ends->remote) - start));
    struct message message = {
        .header = {NLMSG_LENGTH(sizeof(message.route)), RTM_GETROUTE, NLM_F_REQUEST},
        .route = {.rtm_family = family_of(&ends->remote), .rtm_dst_len = bits},
    };

    add_address(&message, RTA_DST, &ends->remote);
    if (family_of(&ends->local) == family_of(&ends->remote)) {
        message.route.rtm_src_len = bits;
        add_address(&message, RTA_SRC, &ends->local);
    }
    if (vb_host_is_link_local(&ends->remote))
        add_attribute(&message, RTA_OIF, &scope, sizeof(scope));

    int error = ask(&message);

    if (error)
        return error;
    *hop = (struct vb_next_hop){.address = ends->remote};
    read_attribute(&message, sizeof(message.route), RTA_OIF, &hop->interface_index,
                   sizeof(hop->interface_index));
    read_attribute(&message, sizeof(message.route), RTA_GATEWAY, &hop->address.ip[start],
                   sizeof(hop->address) - start);
    return 0;
}

/* A kernel that cannot be asked, as before Linux 5.0, gets the benefit of the doubt. */
static bool is_resolved(const struct vb_next_hop *hop)
{
    struct message message = {
        .header = {NLMSG_LENGTH(sizeof(message.neighbour)), RTM_GETNEIGH, NLM_F_REQUEST},
        .neighbour = {.ndm_family = family_of(&hop->address),
                      .ndm_ifindex = (int)hop->interface_index},
    };

    add_address(&message, NDA_DST, &hop->address);

    int error = ask(&message);

    return error ? error != ENOENT : (message.neighbour.ndm_state & HAS_ADDRESS) != 0;
}

/* Only a packet makes the kernel look for a neighbour, unless the caller has CAP_NET_ADMIN. */
static bool provoke_resolution(const struct vb_next_hop *hop)
{
    struct sockaddr_storage address;
    socklen_t length = vb_host_export(&hop->address, DISCARD_PORT, &address);
    const uint32_t *index = &hop->interface_index;

    if (vb_host_is_link_local(&hop->address))
        memcpy((char *)&address + offsetof(struct sockaddr_in6, sin6_scope_id), index,
               sizeof(*index));

    int fd = vb_fd_make(syscall(SYS_socket, address.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    bool is_sent = fd >= 0 &&
                   setsockopt(fd, SOL_SOCKET, SO_BINDTOIFINDEX, index, sizeof(*index)) == 0 &&
                   syscall(SYS_sendto, fd, NULL, 0, MSG_DONTWAIT, &address, length) == 0;

    vb_fd_close(fd);
    return is_sent;
}

bool vb_next_hop_answers(const struct vb_next_hop *hop)
{
    uint64_t deadline = vb_now() + NEIGHBOUR_PATIENCE;
    struct vb_interface interface;

    if (is_resolved(hop) || vb_interface_query(hop->interface_index, &interface) != 0 ||
        !interface.has_neighbours || !provoke_resolution(hop))
        return true;
    for (uint64_t nap = FIRST_NAP; !is_resolved(hop); nap = VB_MIN(2 * nap, LONGEST_NAP)) {
        struct timespec length = vb_timespec(nap);

        if (vb_now() > deadline)
            return false;
        syscall(SYS_nanosleep, &length, NULL);
    }
    return true;
}
