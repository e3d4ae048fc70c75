#include "link/tcp/route.h"

#include <errno.h>
#include <linux/rtnetlink.h>
#include <net/if.h>

#include "base/fd.h"
#include "base/system.h"

/* Where one of this host's addresses is. The index is 0 if no interface that is up has it. */
struct attachment {
    uint32_t interface_index;
    struct vb_host netmask;
};

static struct attachment attachment_of(const struct vb_host *local)
{
    struct ifaddrs *all = vb_host_list_addresses();
    struct attachment found = {0};
    struct vb_host address;

    for (const struct ifaddrs *entry = all; entry && !found.interface_index;
         entry = entry->ifa_next) {
        if (vb_host_of_entry(entry, &address) && vb_host_equals(&address, local))
            found = (struct attachment){if_nametoindex(entry->ifa_name), vb_host_netmask_of(entry)};
    }
    if (all)
        freeifaddrs(all);
    return found;
}

bool vb_route_is_listened_at(const struct vb_host *local)
{
    const struct vb_home *home = vb_home();

    if (home->listening == VB_LISTEN_EVERYWHERE || vb_host_equals(local, &home->address))
        return true;
    return home->listening == VB_LISTEN_ON_INTERFACE &&
           attachment_of(local).interface_index == home->interface_index;
}

static bool can_be_source(const struct vb_ends *ends)
{
    return !vb_host_is_wildcard(&ends->local) && !vb_host_is_loopback(&ends->local) &&
           vb_host_is_ipv4(&ends->local) == vb_host_is_ipv4(&ends->remote) &&
           (!vb_host_is_link_local(&ends->local) || vb_host_is_link_local(&ends->remote));
}

struct vb_host vb_route_source(const struct vb_ends *ends)
{
    struct vb_host source;

    if (can_be_source(ends))
        return ends->local;
    if (vb_host_source_for(&ends->remote, &source) != 0 ||
        (vb_home()->listening == VB_LISTEN_ON_INTERFACE && !vb_route_is_listened_at(&source)))
        return (struct vb_host){0};
    return source;
}

/* With --listen INTERFACE, its addresses are reached only through it, in both directions. */
static bool is_confined(const struct vb_host *local)
{
    return vb_home()->listening == VB_LISTEN_ON_INTERFACE &&
           (vb_host_is_wildcard(local) || vb_route_is_listened_at(local));
}

/* A link-local address means something only on one interface, which is the source's. */
static socklen_t export_scoped(const struct vb_host *host, uint16_t port,
                               const struct vb_host *local, struct sockaddr_storage *address)
{
    socklen_t length = vb_host_export(host, port, address);
    uint32_t scope = vb_host_is_link_local(host) ? attachment_of(local).interface_index : 0;

    if (scope)
        memcpy((char *)address + offsetof(struct sockaddr_in6, sin6_scope_id), &scope,
               sizeof(scope));
    return length;
}

static bool bind_source(int fd, const struct vb_host *local)
{
    const uint32_t *index = &vb_home()->interface_index;
    struct sockaddr_storage address;
    socklen_t length = export_scoped(local, 0, local, &address);

    if (is_confined(local) &&
        setsockopt(fd, SOL_SOCKET, SO_BINDTOIFINDEX, index, sizeof(*index)) != 0)
        return false;
    /* A port that bind(2) picked could not be shared among destinations. */
    setsockopt(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &(int){1}, sizeof(int));
    return vb_host_is_wildcard(local) || bind(fd, (struct sockaddr *)&address, length) == 0;
}

int vb_route_connect(int fd, const struct vb_ends *ends, uint16_t port)
{
    struct sockaddr_storage address;
    socklen_t length = export_scoped(&ends->remote, port, &ends->local, &address);

    if (bind_source(fd, &ends->local) && syscall(SYS_connect, fd, &address, length) == 0)
        return 0;
    return errno == EINPROGRESS ? 0 : errno;
}

struct route_message {
    struct nlmsghdr header;
    struct rtmsg route;
    char attributes[512];
};

static void add_address(struct route_message *message, uint16_t type, const struct vb_host *host)
{
    size_t start = vb_host_is_ipv4(host) ? VB_HOST_IPV4_AT : 0;
    size_t size = sizeof(*host) - start;
    struct rtattr attribute = {(uint16_t)RTA_LENGTH(size), type};
    char *end = (char *)message + message->header.nlmsg_len;

    memcpy(end, &attribute, sizeof(attribute));
    memcpy(end + sizeof(attribute), &host->ip[start], size);
    message->header.nlmsg_len += attribute.rta_len;
}

static uint32_t find_output_interface(const struct route_message *message, size_t length)
{
    struct rtattr attribute;
    uint32_t index = 0;

    for (size_t at = offsetof(struct route_message, attributes);
         !index && at + RTA_LENGTH(sizeof(index)) <= length; at += RTA_ALIGN(attribute.rta_len)) {
        memcpy(&attribute, (const char *)message + at, sizeof(attribute));
        if (attribute.rta_len < sizeof(attribute))
            break;
        if (attribute.rta_type == RTA_OIF)
            memcpy(&index, (const char *)message + at + sizeof(attribute), sizeof(index));
    }
    return index;
}

/* What `ip route get REMOTE from LOCAL` shows, or 0. The kernel answers before sendto returns. */
static uint32_t output_interface(const struct vb_ends *ends)
{
    bool is_ipv4 = vb_host_is_ipv4(&ends->remote);
    uint8_t bits = is_ipv4 ? 32 : 128;
    struct route_message message = {
        .header = {offsetof(struct route_message, attributes), RTM_GETROUTE, NLM_F_REQUEST},
        .route = {.rtm_family = is_ipv4 ? AF_INET : AF_INET6,
                  .rtm_dst_len = bits,
                  .rtm_src_len = bits},
    };
    int fd = vb_fd_make(syscall(SYS_socket, AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE));
    long length = -1;

    add_address(&message, RTA_DST, &ends->remote);
    add_address(&message, RTA_SRC, &ends->local);
    if (fd >= 0 && syscall(SYS_sendto, fd, &message, message.header.nlmsg_len, 0, NULL, 0) > 0)
        length = syscall(SYS_recvfrom, fd, &message, sizeof(message), MSG_DONTWAIT, NULL, NULL);
    vb_fd_close(fd);
    return length > 0 && message.header.nlmsg_type == RTM_NEWROUTE
               ? find_output_interface(&message, (size_t)length)
               : 0;
}

static bool is_one_subnet(const struct vb_ends *ends, const struct vb_host *netmask)
{
    for (size_t i = 0; i < sizeof(netmask->ip); i++) {
        if ((ends->local.ip[i] ^ ends->remote.ip[i]) & netmask->ip[i])
            return false;
    }
    return true;
}

void vb_route_check(const struct vb_ends *ends)
{
    if (vb_host_is_link_local(&ends->remote) || is_confined(&ends->local))
        return;

    struct attachment own = attachment_of(&ends->local);
    uint32_t used =
        own.interface_index && is_one_subnet(ends, &own.netmask) ? output_interface(ends) : 0;
    char used_name[IF_NAMESIZE];
    char own_name[IF_NAMESIZE];

    if (used && used != own.interface_index && if_indextoname(used, used_name) &&
        if_indextoname(own.interface_index, own_name))
        vb_explain("traffic from %s to %s leaves by %s, and not by %s, which has that address, so "
                   "the two do not fail apart: give each a subnet of its own, or route by source "
                   "address (ip rule)",
                   vb_host_text(&ends->local), vb_host_text(&ends->remote), used_name, own_name);
}
