/* The calls of libc that tell of interfaces. A host without namespaces has lo and its rails. */
#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netpacket/packet.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>

#include <linux/sockios.h>

#include "base/cluster.h"
#include "loader/host/seeming.h"
#include "loader/interpose.h"

static bool is_pretending(void)
{
    return vb_is_on_cluster_host(VB_CLUSTER_LOOPBACK);
}

DEFINE(unsigned, if_nametoindex, const char *name)
{
    if (!is_pretending())
        return NEXT(if_nametoindex)(name);

    unsigned index = vb_seeming_index_of(name, IF_NAMESIZE);

    if (!index)
        errno = ENODEV;
    return index;
}

DEFINE(char *, if_indextoname, unsigned index, char *name)
{
    if (!is_pretending())
        return NEXT(if_indextoname)(index, name);
    if (index - 1 < vb_seeming_count())
        return memcpy(name, vb_seeming_at(index).name, IF_NAMESIZE);
    errno = ENXIO;
    return NULL;
}

/* Allocated as libc's if_freenameindex() expects. */
DEFINE(struct if_nameindex *, if_nameindex, void)
{
    if (!is_pretending())
        return NEXT(if_nameindex)();

    struct if_nameindex *all = calloc(vb_seeming_count() + 1, sizeof(*all));

    for (unsigned index = 1; all && index <= vb_seeming_count(); index++) {
        all[index - 1] = (struct if_nameindex){index, strdup(vb_seeming_at(index).name)};
        if (!all[index - 1].if_name) {
            while (--index)
                free(all[index - 1].if_name);
            free(all);
            return NULL;
        }
    }
    return all;
}

struct listed {
    struct ifaddrs link_entry;
    struct ifaddrs ip_entry;
    struct vb_seeming_interface interface;
    struct sockaddr_ll link;
};

static void fill_listed(struct listed *listed, unsigned index)
{
    struct vb_seeming_interface *interface = &listed->interface;

    *interface = vb_seeming_at(index);
    listed->link = (struct sockaddr_ll){AF_PACKET, .sll_ifindex = (int)index, interface->type,
                                        .sll_halen = sizeof(interface->mac)};
    memcpy(listed->link.sll_addr, &interface->mac, sizeof(interface->mac));
    listed->link_entry = (struct ifaddrs){&listed->ip_entry, interface->name, interface->flags,
                                          (struct sockaddr *)&listed->link};
    listed->ip_entry = (struct ifaddrs){
        index < vb_seeming_count() ? &listed[1].link_entry : NULL,
        interface->name,
        interface->flags,
        (struct sockaddr *)&interface->address,
        (struct sockaddr *)&interface->netmask,
        {(struct sockaddr *)&interface->broadcast},
    };
}

/* In one block, as libc's freeifaddrs() expects. */
DEFINE(int, getifaddrs, struct ifaddrs **first)
{
    if (!is_pretending())
        return NEXT(getifaddrs)(first);

    struct listed *all = calloc(vb_seeming_count(), sizeof(*all));

    if (!all)
        return -1;
    for (unsigned index = 1; index <= vb_seeming_count(); index++)
        fill_listed(&all[index - 1], index);
    *first = &all->link_entry;
    return 0;
}

static void list_addresses(struct ifconf *list)
{
    size_t room =
        list->ifc_req ? (size_t)VB_MAX(list->ifc_len, 0) / sizeof(struct ifreq) : SIZE_MAX;
    size_t count = VB_MIN(room, vb_seeming_count());

    for (unsigned i = 0; list->ifc_req && i < count; i++) {
        struct vb_seeming_interface interface = vb_seeming_at(i + 1);

        list->ifc_req[i] = (struct ifreq){0};
        memcpy(list->ifc_req[i].ifr_name, interface.name, sizeof(interface.name));
        memcpy(&list->ifc_req[i].ifr_addr, &interface.address, sizeof(interface.address));
    }
    list->ifc_len = (int)(count * sizeof(struct ifreq));
}

/* Returns 0 or an errno value. */
static int describe_rail(unsigned long command, const struct vb_seeming_interface *rail,
                         struct ifreq *request)
{
    switch (command) {
    case SIOCGIFINDEX:
        request->ifr_ifindex = (int)rail->index;
        return 0;
    case SIOCGIFFLAGS:
        request->ifr_flags = (short)rail->flags;
        return 0;
    case SIOCGIFADDR:
    case SIOCGIFDSTADDR:
        memcpy(&request->ifr_addr, &rail->address, sizeof(rail->address));
        return 0;
    case SIOCGIFNETMASK:
        memcpy(&request->ifr_netmask, &rail->netmask, sizeof(rail->netmask));
        return 0;
    case SIOCGIFBRDADDR:
        memcpy(&request->ifr_broadaddr, &rail->broadcast, sizeof(rail->broadcast));
        return 0;
    case SIOCGIFHWADDR:
        request->ifr_hwaddr = (struct sockaddr){rail->type};
        memcpy(request->ifr_hwaddr.sa_data, &rail->mac, sizeof(rail->mac));
        return 0;
    case SIOCGIFMTU:
        request->ifr_mtu = VB_RAIL_MTU;
        return 0;
    case SIOCGIFMETRIC:
    case SIOCGIFTXQLEN:
        request->ifr_qlen = 0;
        return 0;
    default:
        return EOPNOTSUPP;
    }
}

/* Those that take a struct ifreq. None may reach a machine's interface that has a rail's name. */
static bool is_about_interface(unsigned long command)
{
    return (command >= SIOCGIFNAME && command <= SIOCSMIIREG) || command == SIOCGIFMAP ||
           command == SIOCSIFMAP;
}

DEFINE(int, ioctl, int fd, unsigned long command, ...)
{
    va_list rest;

    va_start(rest, command);

    struct ifreq *request = va_arg(rest, void *);

    va_end(rest);
    if (!is_about_interface(command) || !request || !is_pretending())
        return NEXT(ioctl)(fd, command, request);
    if (command == SIOCGIFCONF) {
        list_addresses((struct ifconf *)request);
        return 0;
    }

    unsigned index = command == SIOCGIFNAME ? (unsigned)request->ifr_ifindex
                                            : vb_seeming_index_of(request->ifr_name, IF_NAMESIZE);

    if (index == VB_LOOPBACK_INDEX)
        return NEXT(ioctl)(fd, command, request);
    if (index - 1 >= vb_seeming_count()) {
        errno = ENODEV;
        return -1;
    }

    struct vb_seeming_interface rail = vb_seeming_at(index);
    int error = command == SIOCGIFNAME ? 0 : describe_rail(command, &rail, request);

    memcpy(request->ifr_name, rail.name, sizeof(rail.name));
    errno = error ?: errno;
    return error ? -1 : 0;
}

static bool is_rail(unsigned index)
{
    return index - VB_FIRST_RAIL_INDEX < vb_cluster()->rail_count;
}

/* Whether the option's value has a rail's index at `offset`. */
static bool has_rail_at(size_t offset, const void *value, socklen_t length)
{
    uint32_t index;

    if (length < offset + sizeof(index))
        return false;
    memcpy(&index, (const char *)value + offset, sizeof(index));
    return is_rail(index);
}

/* What is really under every rail is the loopback interface. */
DEFINE(int, setsockopt, int fd, int level, int name, const void *value, socklen_t length)
{
    struct group_req membership;

    if (!value || !is_pretending())
        return NEXT(setsockopt)(fd, level, name, value, length);
    if (level == SOL_SOCKET &&
        ((name == SO_BINDTODEVICE && is_rail(vb_seeming_index_of(value, length))) ||
         (name == SO_BINDTOIFINDEX && has_rail_at(0, value, length))))
        return NEXT(setsockopt)(fd, level, SO_BINDTODEVICE, VB_LOOPBACK_NAME,
                                sizeof(VB_LOOPBACK_NAME));
    if (level != IPPROTO_IP || (name != MCAST_JOIN_GROUP && name != MCAST_LEAVE_GROUP) ||
        length < sizeof(membership) ||
        !has_rail_at(offsetof(struct group_req, gr_interface), value, length))
        return NEXT(setsockopt)(fd, level, name, value, length);
    memcpy(&membership, value, sizeof(membership));
    membership.gr_interface = VB_LOOPBACK_INDEX;
    return NEXT(setsockopt)(fd, level, name, &membership, sizeof(membership));
}
