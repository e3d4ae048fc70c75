#include "device/port.h"

#include <arpa/inet.h>
#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <pthread.h>
#include <string.h>

#include "base/report.h"
#include "base/settings.h"

#define FIRST_MULTICAST_LID 0xc000
#define LID_MASK 0x7fff

static struct vb_port port;

/* Returns false unless it is an IP address of an interface that is up. */
static bool gid_of(const struct ifaddrs *entry, union ibv_gid *gid)
{
    const struct sockaddr *address = entry->ifa_addr;

    if (!address || !(entry->ifa_flags & IFF_UP))
        return false;
    *gid = (union ibv_gid){.raw = {[10] = 0xff, [11] = 0xff}};
    if (address->sa_family == AF_INET)
        memcpy(&gid->raw[12], &((const struct sockaddr_in *)address)->sin_addr, 4);
    else if (address->sa_family == AF_INET6)
        memcpy(gid->raw, &((const struct sockaddr_in6 *)address)->sin6_addr, 16);
    return address->sa_family == AF_INET || address->sa_family == AF_INET6;
}

static int find_gid(const union ibv_gid *gid)
{
    for (uint32_t i = 0; i < port.gid_count; i++) {
        if (!memcmp(&port.gids[i].gid, gid, sizeof(*gid)))
            return (int)i;
    }
    return -1;
}

static void add_gid(const union ibv_gid *gid, const char *interface, uint32_t limit)
{
    if (port.gid_count < limit && find_gid(gid) < 0)
        port.gids[port.gid_count++] = (struct vb_port_gid){*gid, if_nametoindex(interface)};
}

static void add_gids(const struct ifaddrs *all, int family, bool loopback, uint32_t limit)
{
    for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
        union ibv_gid gid;

        if (gid_of(entry, &gid) && entry->ifa_addr->sa_family == family &&
            !!(entry->ifa_flags & IFF_LOOPBACK) == loopback)
            add_gid(&gid, entry->ifa_name, limit);
    }
}

static uint16_t lid_of(const struct ifaddrs *all, const union ibv_gid *primary)
{
    uint32_t host = (uint32_t)be64toh(primary->global.interface_id);

    for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
        union ibv_gid gid;

        if (gid_of(entry, &gid) && !memcmp(&gid, primary, sizeof(gid)) && entry->ifa_netmask &&
            entry->ifa_addr->sa_family == AF_INET)
            host &= ~ntohl(((const struct sockaddr_in *)entry->ifa_netmask)->sin_addr.s_addr);
    }
    return (uint16_t)VB_MAX(host & LID_MASK, 1);
}

/* Not a cancellation point, as getifaddrs(3) is: callers hold locks. */
static struct ifaddrs *list_addresses(void)
{
    struct ifaddrs *all = NULL;
    int cancelling;

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancelling);
    if (getifaddrs(&all) != 0)
        all = NULL;
    pthread_setcancelstate(cancelling, NULL);
    return all;
}

/* Programs expect a link-local GID and then an IPv4 one. The first is made from the second. */
static void survey(void)
{
    const union ibv_gid loopback = {.raw = {[10] = 0xff, 0xff, 127, 0, 0, 1}};
    struct ifaddrs *all = list_addresses();

    port.gid_count = 1;
    add_gids(all, AF_INET, false, VB_GID_TABLE_SIZE / 2);
    add_gid(&loopback, "lo", VB_GID_TABLE_SIZE);
    add_gids(all, AF_INET6, true, VB_GID_TABLE_SIZE);
    add_gids(all, AF_INET6, false, VB_GID_TABLE_SIZE);

    const struct vb_port_gid *primary = &port.gids[1];
    union ibv_gid link_local = {.raw = {0xfe, 0x80, [8] = 0x02, 'v', 'b', 't'}};

    memcpy(&link_local.raw[12], &primary->gid.raw[12], 4);
    port.gids[0] = (struct vb_port_gid){link_local, primary->interface_index};
    port.guid = link_local.global.interface_id;
    port.lid = vb_port_is_roce() ? 0 : lid_of(all, &primary->gid);
    if (all)
        freeifaddrs(all);
}

const struct vb_port *vb_port(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, survey);
    return &port;
}

bool vb_port_is_roce(void)
{
    return vb_settings()->device == VB_DEVICE_ROCE;
}

int vb_port_find_gid(const union ibv_gid *gid)
{
    vb_port();
    return find_gid(gid);
}

bool vb_port_is_local_gid(const union ibv_gid *gid)
{
    static const uint8_t ipv4_loopback[] = {[10] = 0xff, 0xff, 127};
    bool found = false;

    if (vb_port_find_gid(gid) >= 0 || !memcmp(gid, ipv4_loopback, sizeof(ipv4_loopback)) ||
        !memcmp(gid, &in6addr_loopback, sizeof(*gid)))
        return true;

    struct ifaddrs *all = list_addresses();

    for (const struct ifaddrs *entry = all; entry && !found; entry = entry->ifa_next) {
        union ibv_gid own;

        found = gid_of(entry, &own) && !memcmp(&own, gid, sizeof(own));
    }
    if (all)
        freeifaddrs(all);
    return found;
}

bool vb_port_reaches(const struct ibv_ah_attr *address)
{
    return address->is_global ? vb_port_is_local_gid(&address->grh.dgid)
                              : address->dlid == vb_port()->lid;
}

bool vb_port_is_multicast(const struct ibv_ah_attr *address)
{
    static const uint8_t ipv4_mapped[] = {[10] = 0xff, 0xff};
    const uint8_t *gid = address->grh.dgid.raw;

    if (!address->is_global)
        return address->dlid >= FIRST_MULTICAST_LID && address->dlid != UINT16_MAX;
    return gid[0] == 0xff ||
           (!memcmp(gid, ipv4_mapped, sizeof(ipv4_mapped)) && gid[12] >> 4 == 0xe);
}

int vb_port_check_address(const struct ibv_ah_attr *address, const char *call)
{
    if (address->port_num != VB_PORT_NUMBER)
        return vb_refuse(EINVAL, "%s was refused: ah_attr.port_num is %u, and the only port is %u",
                         call, address->port_num, VB_PORT_NUMBER);
    if (!address->is_global && vb_port_is_roce())
        return vb_refuse(EINVAL,
                         "%s was refused: RoCE needs a GRH, so set is_global and the GIDs in the "
                         "address vector",
                         call);
    if (!address->is_global && vb_port_is_multicast(address))
        return vb_refuse(EINVAL,
                         "%s was refused: multicast LID %#x needs a GRH with the group's GID", call,
                         address->dlid);
    if (address->is_global && address->grh.sgid_index >= vb_port()->gid_count)
        return vb_refuse(
            EINVAL,
            "%s was refused: the GID index (sgid_index) is %u, and the port has GIDs 0 "
            "to %u",
            call, address->grh.sgid_index, vb_port()->gid_count - 1);
    return 0;
}

void vb_port_describe_unreachable(const struct ibv_ah_attr *address, char why[VB_SENTENCE_MAX])
{
    char gid[INET6_ADDRSTRLEN];

    if (address->is_global)
        vb_fault(why, "its address is unreachable: GID %s is not one of this host's",
                 inet_ntop(AF_INET6, &address->grh.dgid, gid, sizeof(gid)));
    else
        vb_fault(why, "its address is unreachable: it has LID %#x (dlid), and this host LID %#x",
                 address->dlid, vb_port()->lid);
}
