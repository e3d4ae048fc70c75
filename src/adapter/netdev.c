#include "adapter/netdev.h"

#include <errno.h>

#include "adapter/personality.h"
#include "link/interfaces.h"
#include "link/rtnetlink.h"

/* The most that Linux allows for: a GRH, UDP, BTH, XRCETH, AtomicETH and the ICRC. */
#define ROCE_HEADERS (40 + 8 + 12 + 4 + 28 + 4)

static bool mtu_follows_interface(void)
{
    enum vb_mtu_choice choice = vb_settings()->mtu;

    return choice == VB_MTU_AUTO ? vb_personality()->mtu_follows_interface
                                 : choice == VB_MTU_OF_INTERFACE;
}

bool vb_netdevs_matter(void)
{
    return vb_personality()->is_roce || mtu_follows_interface();
}

/* One that cannot be asked about is taken to be in order, and its `mtu` is 0. */
static struct vb_interface interface_at(uint32_t index)
{
    struct vb_interface interface = {.is_up = true, .has_carrier = true};

    return vb_interface_query(index, &interface) == ENODEV ? (struct vb_interface){0} : interface;
}

static enum ibv_mtu mtu_within(uint32_t interface_mtu)
{
    enum ibv_mtu mtu = VB_MAX_MTU;

    while (mtu > IBV_MTU_256 && vb_mtu_bytes(mtu) + ROCE_HEADERS > interface_mtu)
        mtu--;
    return mtu;
}

static bool is_loopback(const struct vb_gid *gid)
{
    struct vb_host address = vb_gid_address(&gid->value);

    return vb_host_is_loopback(&address);
}

/* A lone port has the addresses of all the host's cables, and one of those failing is not its end.
 */
static bool has_another_cable(const struct vb_port *port)
{
    if (vb_port_count() > 1 || vb_home()->listening != VB_LISTEN_EVERYWHERE)
        return false;
    for (uint32_t index = 0; index < VB_GID_TABLE_MAX; index++) {
        const struct vb_gid *gid = vb_gid_at(&port->gids, index);

        if (!gid || gid->interface_index == port->interface_index || is_loopback(gid))
            continue;

        struct vb_host address = vb_gid_address(&gid->value);

        if (!vb_host_is_link_local(&address) && interface_at(gid->interface_index).has_carrier)
            return true;
    }
    return false;
}

void vb_netdev_inspect(struct vb_port *port)
{
    struct vb_interface interface = interface_at(port->interface_index);

    if (mtu_follows_interface() && interface.mtu)
        port->active_mtu = mtu_within(interface.mtu);
    if (!vb_personality()->is_roce || vb_host_is_loopback(&port->address) ||
        interface.has_carrier || has_another_cable(port))
        port->netdev = VB_NETDEV_WORKS;
    else
        port->netdev = interface.is_up ? VB_NETDEV_HAS_NO_CARRIER : VB_NETDEV_IS_DISABLED;
}

/* An interface that is down keeps its IPv4 addresses. */
static bool is_configured(const struct vb_gid *gid, const struct ifaddrs *all)
{
    for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
        struct vb_host address;

        if (!entry->ifa_addr || !vb_host_import(entry->ifa_addr, &address) ||
            memcmp(&address, &gid->value, sizeof(address)) != 0)
            continue;

        uint32_t index = vb_interface_index(entry->ifa_name);

        if (!index || index == gid->interface_index)
            return true;
    }
    return false;
}

/* Loopback addresses work here even while `lo` is down. */
static bool follows_interface(const struct vb_gid *gid)
{
    return !gid->is_default && !is_loopback(gid) && !vb_gid_is_automatic(&gid->value);
}

bool vb_netdev_drop_gids(struct vb_port *port, const struct ifaddrs *all)
{
    bool is_missed = false;

    for (uint32_t index = 0; index < VB_GID_TABLE_MAX; index++) {
        const struct vb_gid *gid = vb_gid_at(&port->gids, index);

        if (!gid || !follows_interface(gid) || is_configured(gid, all))
            continue;
        is_missed |= !gid->is_withdrawn;
        vb_gid_remove(&port->gids, index);
    }
    return is_missed;
}

bool vb_netdev_settle_gids(struct vb_port *port)
{
    bool has_changed = false;

    for (uint32_t index = 0; vb_personality()->is_roce && index < VB_GID_TABLE_MAX; index++) {
        struct vb_gid *gid = vb_gid_at(&port->gids, index);

        if (!gid || gid->is_default)
            continue;

        bool is_withdrawn =
            port->outages || (follows_interface(gid) && !interface_at(gid->interface_index).is_up);

        has_changed |= atomic_exchange(&gid->is_withdrawn, is_withdrawn) != is_withdrawn;
    }
    return has_changed;
}
