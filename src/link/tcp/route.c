#include "link/tcp/route.h"

#include <errno.h>

#include "base/system.h"
#include "link/interfaces.h"
#include "link/rtnetlink.h"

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
            found =
                (struct attachment){vb_interface_index(entry->ifa_name), vb_host_netmask_of(entry)};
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

    if (bind_source(fd, &ends->local) && vb_host_connect(fd, &address, length))
        return 0;
    return errno == EINPROGRESS ? 0 : errno;
}

void vb_route_check(const struct vb_ends *ends)
{
    if (vb_host_is_link_local(&ends->remote) || is_confined(&ends->local))
        return;

    struct attachment own = attachment_of(&ends->local);
    struct vb_next_hop hop;
    char used_name[IF_NAMESIZE];
    char own_name[IF_NAMESIZE];

    if (own.interface_index && vb_ends_share_subnet(ends, &own.netmask) &&
        vb_next_hop_find(ends, 0, &hop) == 0 && hop.interface_index != own.interface_index &&
        vb_interface_name(hop.interface_index, used_name) &&
        vb_interface_name(own.interface_index, own_name))
        vb_explain("traffic from %s to %s leaves by %s, and not by %s, which has that address, so "
                   "the two do not fail apart: give each a subnet of its own, or route by source "
                   "address (ip rule)",
                   vb_host_text(&ends->local), vb_host_text(&ends->remote), used_name, own_name);
}
