#include "device/port.h"

#include <errno.h>
#include <net/if.h>
#include <pthread.h>
#include <string.h>

#include "base/fork.h"
#include "base/settings.h"

#define FIRST_MULTICAST_LID 0xc000
#define LID_MASK 0x7fff

static struct vb_port port;

static pthread_once_t surveyed = PTHREAD_ONCE_INIT;

/* A link-local GID that is made from an IPv4 address has that after these bytes. */
static const uint8_t made_link_local[VB_HOST_IPV4_AT] = {0xfe, 0x80, [8] = 0x02, 'v', 'b', 't'};

static union ibv_gid gid_of(const struct vb_host *host)
{
    union ibv_gid gid;

    memcpy(&gid, host, sizeof(gid));
    return gid;
}

static int find_gid(const union ibv_gid *gid)
{
    for (uint32_t i = 0; i < port.gid_count; i++) {
        if (!memcmp(&port.gids[i].gid, gid, sizeof(*gid)))
            return (int)i;
    }
    return -1;
}

static void add_gid(union ibv_gid gid, const char *interface, uint32_t limit)
{
    if (port.gid_count < limit && find_gid(&gid) < 0)
        port.gids[port.gid_count++] = (struct vb_port_gid){gid, if_nametoindex(interface)};
}

static void add_gids(const struct ifaddrs *all, int family, bool loopback, uint32_t limit)
{
    for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
        struct vb_host host;

        if (vb_host_of_entry(entry, &host) && entry->ifa_addr->sa_family == family &&
            !!(entry->ifa_flags & IFF_LOOPBACK) == loopback)
            add_gid(gid_of(&host), entry->ifa_name, limit);
    }
}

/* The bits of an address that its LID has. */
static uint16_t lid_mask(void)
{
    const uint8_t *netmask = vb_home()->netmask.ip;

    return ~(netmask[14] << 8 | netmask[15]) & LID_MASK;
}

uint16_t vb_port_lid_of(const struct vb_host *host)
{
    return vb_port_is_roce() ? 0 : VB_MAX((host->ip[14] << 8 | host->ip[15]) & lid_mask(), 1);
}

/* The child may move to another network namespace. */
static void forget_port(void)
{
    surveyed = (pthread_once_t)PTHREAD_ONCE_INIT;
}

/* Programs expect a link-local GID and then an IPv4 one. The first is made from the second. */
static void survey(void)
{
    const union ibv_gid loopback = {.raw = {[10] = 0xff, 0xff, 127, 0, 0, 1}};
    const struct vb_home *home = vb_home();
    struct ifaddrs *all = vb_host_list_addresses();

    vb_on_fork(forget_port);
    port.gids[0] = port.gids[1] =
        (struct vb_port_gid){gid_of(&home->address), home->interface_index};
    port.gid_count = 2;
    /* An IPv6 address does not fit in another, and then the first two are the same. */
    if (vb_host_is_ipv4(&home->address))
        memcpy(&port.gids[0].gid, made_link_local, sizeof(made_link_local));
    add_gids(all, AF_INET, false, VB_GID_TABLE_SIZE / 2);
    add_gid(loopback, "lo", VB_GID_TABLE_SIZE);
    add_gids(all, AF_INET6, true, VB_GID_TABLE_SIZE);
    add_gids(all, AF_INET6, false, VB_GID_TABLE_SIZE);
    port.guid = port.gids[0].gid.global.interface_id;
    port.lid = vb_port_lid_of(&home->address);
    if (all)
        freeifaddrs(all);
}

const struct vb_port *vb_port(void)
{
    pthread_once(&surveyed, survey);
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

struct vb_host vb_port_host_of_gid(const union ibv_gid *gid)
{
    struct vb_host host;

    memcpy(&host, gid, sizeof(host));
    return memcmp(gid, made_link_local, sizeof(made_link_local)) == 0
               ? vb_host_of_ipv4(&gid->raw[VB_HOST_IPV4_AT])
               : host;
}

bool vb_port_is_local_gid(const union ibv_gid *gid)
{
    struct vb_host host = vb_port_host_of_gid(gid);

    return vb_port_find_gid(gid) >= 0 || vb_host_is_local(&host);
}

bool vb_port_host_of(const struct ibv_ah_attr *address, struct vb_host *host)
{
    if (address->is_global) {
        *host = vb_port_host_of_gid(&address->grh.dgid);
        return !vb_host_is_wildcard(host);
    }
    *host = vb_home()->address;
    host->ip[14] = (host->ip[14] & ~(lid_mask() >> 8)) | address->dlid >> 8;
    host->ip[15] = (host->ip[15] & ~lid_mask()) | (uint8_t)address->dlid;
    return address->dlid && !(address->dlid & ~lid_mask()) && !vb_host_is_loopback(host);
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
