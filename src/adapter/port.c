#include "adapter/port.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>

#include "adapter/netdev.h"
#include "adapter/personality.h"
#include "base/fork.h"
#include "link/interfaces.h"
#include "link/rtnetlink.h"
#include "packet/grh.h"

/*
 * The LID of the first slot is the host part of its address. Those of the others begin with this
 * bit, and then have the slot and fewer bits of the address.
 */
#define LATER_SLOT 0x8000
#define SLOT_SHIFT 9
#define FIRST_MULTICAST_LID 0xc000

_Static_assert(LATER_SLOT + (VB_MAX_PORTS << SLOT_SHIFT) <= FIRST_MULTICAST_LID, "unicast LIDs");

static struct vb_port slots[VB_MAX_PORTS];
static uint32_t count;

static pthread_once_t surveyed = PTHREAD_ONCE_INIT;

union ibv_gid vb_port_gid_value(const struct vb_port *port, uint32_t index)
{
    const struct vb_gid *gid = vb_gid_at(&port->gids, index);

    return gid ? gid->value : (union ibv_gid){0};
}

uint8_t vb_port_choose_gid(const struct vb_port *port, const union ibv_gid *gid, bool is_roce_v1)
{
    int exact = vb_gid_find(&port->gids, gid, is_roce_v1);

    for (uint32_t index = 0; exact < 0 && index < VB_GID_TABLE_MAX; index++) {
        const struct vb_gid *other = vb_gid_at(&port->gids, index);

        if (other && other->is_roce_v1 == is_roce_v1 &&
            vb_gid_is_ipv4(&other->value) == vb_gid_is_ipv4(gid))
            return (uint8_t)index;
    }
    return (uint8_t)VB_MAX(exact, 0);
}

static struct vb_port *find_port(const union ibv_gid *gid)
{
    for (struct vb_port *port = slots; port < slots + count; port++) {
        if (vb_gid_find(&port->gids, gid, false) >= 0)
            return port;
    }
    return NULL;
}

/* The bits of an address that a LID has. */
static uint16_t lid_mask(const struct vb_port *port, bool is_first_slot)
{
    const uint8_t *netmask = port->netmask.ip;

    return ~(netmask[14] << 8 | netmask[15]) & ((is_first_slot ? LATER_SLOT : 1 << SLOT_SHIFT) - 1);
}

uint16_t vb_port_lid_of(const struct vb_port *port, const struct vb_host *address)
{
    uint16_t bits = (address->ip[14] << 8 | address->ip[15]) & lid_mask(port, port->slot == 0);

    if (vb_personality()->is_roce || vb_personality()->has_only_gids)
        return 0;
    return port->slot ? LATER_SLOT | port->slot << SLOT_SHIFT | bits : VB_MAX(bits, 1);
}

bool vb_port_resolve_lid(const struct vb_port *port, uint16_t lid, struct vb_host *address)
{
    bool is_first_slot = lid < LATER_SLOT;
    uint16_t mask = lid_mask(port, is_first_slot);
    uint16_t bits = is_first_slot ? lid : lid % (1 << SLOT_SHIFT);

    *address = port->address;
    address->ip[14] = (address->ip[14] & ~(mask >> 8)) | bits >> 8;
    address->ip[15] = (address->ip[15] & ~mask) | (uint8_t)bits;
    return lid && lid < FIRST_MULTICAST_LID && !(bits & ~mask) && !vb_host_is_loopback(address) &&
           (is_first_slot || !vb_host_equals(address, &port->address));
}

static enum ibv_mtu chosen_mtu(void)
{
    enum vb_mtu_choice choice = vb_settings()->mtu;

    return choice == VB_MTU_AUTO || choice == VB_MTU_OF_INTERFACE ? VB_MAX_MTU
                                                                  : (enum ibv_mtu)choice;
}

static void fill_slot(uint32_t slot, struct vb_host address, struct vb_host netmask,
                      uint32_t interface_index)
{
    struct vb_port *port = &slots[slot];
    uint32_t per_device = vb_settings()->ports_per_device;

    *port = (struct vb_port){
        .device = vb_device_at(slot / per_device),
        .number = (uint8_t)(1 + slot % per_device),
        .slot = (uint8_t)slot,
        .tag = count > 1 ? (uint8_t)(slot + 1) : VB_ANY_PORT,
        .address = address,
        .netmask = netmask,
        .interface_index = interface_index,
        .active_mtu = chosen_mtu(),
        .guid = vb_gid_made_from(&address).global.interface_id,
    };
    port->lid = vb_port_lid_of(port, &address);
}

/* Programs expect a link-local GID and then an IPv4 one, so both are made from the address. */
static void add_own_gids(struct vb_port *port)
{
    struct vb_gid gid = {vb_gid_made_from(&port->address), port->netmask, port->interface_index,
                         .is_default = true};

    vb_gid_add(&port->gids, &gid);
    gid.value = vb_gid_of(&port->address);
    gid.is_default = false;
    vb_gid_add(&port->gids, &gid);
}

/* The port that goes by an interface, among the first `end` slots, or NULL. */
static struct vb_port *find_interface(uint32_t interface_index, uint32_t end)
{
    for (struct vb_port *port = slots; port < slots + end; port++) {
        if (port->interface_index == interface_index && !vb_host_is_loopback(&port->address))
            return port;
    }
    return NULL;
}

/* Gives a slot to each interface with an address of slot 0's family. Returns the slots in use. */
static uint32_t fill_from_interfaces(const struct ifaddrs *all)
{
    uint32_t filled = 1;

    for (const struct ifaddrs *entry = all; entry && filled < VB_MAX_PORTS;
         entry = entry->ifa_next) {
        struct vb_host address;

        if (!vb_host_of_entry(entry, &address) || (entry->ifa_flags & IFF_LOOPBACK) ||
            vb_host_is_ipv4(&address) != vb_host_is_ipv4(&slots[0].address) ||
            vb_host_is_link_local(&address))
            continue;

        uint32_t interface_index = vb_interface_index(entry->ifa_name);

        if (!find_interface(interface_index, filled))
            fill_slot(filled++, address, vb_host_netmask_of(entry), interface_index);
    }
    return filled;
}

static void fill_from_loopback(uint32_t first)
{
    struct vb_host netmask = {0};
    uint32_t interface_index = vb_interface_index("lo");

    memset(netmask.ip, 0xff, VB_HOST_IPV4_AT + 1);
    for (uint32_t slot = first; slot < VB_MAX_PORTS; slot++)
        fill_slot(slot, vb_host_of_ipv4((uint8_t[]){IN_LOOPBACKNET, 0, 0, (uint8_t)(slot + 1)}),
                  netmask, interface_index);
}

/* With no `port`, it goes to that of its interface, or else to the first. */
static void add_gid(const struct vb_gid *gid, struct vb_port *port, uint32_t most_addresses)
{
    port = port ?: find_interface(gid->interface_index, count) ?: &slots[0];
    if (vb_gid_count_addresses(&port->gids) < most_addresses && !find_port(&gid->value))
        vb_gid_add(&port->gids, gid);
}

static bool is_missing(const struct ifaddrs *entry, struct vb_gid *gid)
{
    struct vb_host address;

    if (!vb_host_of_entry(entry, &address))
        return false;
    *gid = (struct vb_gid){vb_gid_of(&address), vb_host_netmask_of(entry)};
    if (find_port(&gid->value))
        return false;
    gid->interface_index = vb_interface_index(entry->ifa_name);
    return true;
}

static void add_gids(const struct ifaddrs *all, int family, bool loopback, uint32_t most_addresses)
{
    for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
        struct vb_gid gid;

        if (is_missing(entry, &gid) && entry->ifa_addr->sa_family == family &&
            !!(entry->ifa_flags & IFF_LOOPBACK) == loopback)
            add_gid(&gid, NULL, most_addresses);
    }
}

/* A port follows its own address, as to an interface that has been made anew. */
static struct vb_port *follow_address(const struct vb_gid *gid)
{
    for (struct vb_port *port = slots; port < slots + count; port++) {
        if (memcmp(&port->address, &gid->value, sizeof(port->address)) != 0)
            continue;
        port->interface_index = gid->interface_index;
        for (uint32_t index = 0; index < VB_GID_TABLE_MAX; index++) {
            struct vb_gid *own = vb_gid_at(&port->gids, index);

            if (own && own->is_default)
                own->interface_index = gid->interface_index;
        }
        return port;
    }
    return NULL;
}

void vb_ports_take_addresses(const struct ifaddrs *all)
{
    for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
        struct vb_gid gid;

        if (!is_missing(entry, &gid) || !gid.interface_index || vb_gid_is_automatic(&gid.value))
            continue;
        gid.is_withdrawn = true;
        add_gid(&gid, follow_address(&gid), VB_GID_ADDRESSES);
    }
}

/* The child may move to another network namespace, and its faults start over. */
static void forget_ports(void)
{
    surveyed = (pthread_once_t)PTHREAD_ONCE_INIT;
}

/* No program has seen the ports yet, so nothing that they start with is an event. */
static void take_in_netdevs(const struct ifaddrs *all)
{
    if (vb_personality()->is_roce)
        vb_ports_take_addresses(all);
    for (struct vb_port *port = slots; port < slots + count; port++) {
        vb_netdev_inspect(port);
        vb_netdev_settle_gids(port);
        port->is_down = port->netdev != VB_NETDEV_WORKS;
    }
}

static void survey(void)
{
    const struct vb_gid loopback = {.value.raw = {[10] = 0xff, 0xff, IN_LOOPBACKNET, 0, 0, 1},
                                    .interface_index = vb_interface_index("lo")};
    const struct vb_home *home = vb_home();
    struct ifaddrs *all = vb_host_list_addresses();

    vb_on_fork(forget_ports);
    count = vb_port_count();
    fill_slot(0, home->address, home->netmask, home->interface_index);
    fill_from_loopback(fill_from_interfaces(all));
    for (uint32_t slot = 0; slot < count; slot++)
        add_own_gids(&slots[slot]);
    add_gids(all, AF_INET, false, VB_GID_ADDRESSES / 2);
    add_gid(&loopback, NULL, VB_GID_ADDRESSES);
    add_gids(all, AF_INET6, true, VB_GID_ADDRESSES);
    add_gids(all, AF_INET6, false, VB_GID_ADDRESSES);
    if (vb_netdevs_matter())
        take_in_netdevs(all);
    if (all)
        freeifaddrs(all);
}

uint32_t vb_port_count(void)
{
    return vb_device_count() * vb_settings()->ports_per_device;
}

struct vb_port *vb_port_at(uint32_t slot)
{
    pthread_once(&surveyed, survey);
    return slot < count ? &slots[slot] : NULL;
}

struct vb_port *vb_port_of(const struct vb_device *device, uint32_t number)
{
    if (number < 1 || number > device->port_count)
        return NULL;
    return vb_port_at(device->index * device->port_count + number - 1);
}

int vb_port_check_number(const struct vb_device *device, uint32_t number, const char *call)
{
    if (vb_port_of(device, number))
        return 0;
    return vb_refuse(EINVAL, "%s was refused: there is no port %u, and %s", call, number,
                     device->port_count == 1 ? "the only port is 1" : "the ports are 1 and 2");
}

struct vb_port *vb_port_with_gid(const union ibv_gid *gid)
{
    pthread_once(&surveyed, survey);
    return find_port(gid);
}

void vb_port_learn_gid(const union ibv_gid *gid, struct vb_port *port)
{
    if (vb_port_with_gid(gid))
        return;

    struct ifaddrs *all = vb_host_list_addresses();

    for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
        struct vb_gid found;

        if (is_missing(entry, &found) && !memcmp(&found.value, gid, sizeof(*gid)))
            add_gid(&found, port, VB_GID_ADDRESSES);
    }
    if (all)
        freeifaddrs(all);
}

struct vb_port *vb_port_for(const struct vb_host *address)
{
    union ibv_gid gid = vb_gid_of(address);

    return vb_port_with_gid(&gid) ?: &slots[0];
}

uint8_t vb_port_tag_for(const struct vb_host *address)
{
    union ibv_gid gid = vb_gid_of(address);
    const struct vb_port *port = vb_port_with_gid(&gid);

    return port ? port->tag : VB_ANY_PORT;
}

int vb_slot_with_lid(uint16_t lid)
{
    uint32_t slot = lid < LATER_SLOT ? 0 : (uint32_t)(lid - LATER_SLOT) >> SLOT_SHIFT;

    pthread_once(&surveyed, survey);
    return slot < VB_MAX_PORTS && slots[slot].lid == lid ? (int)slot : -1;
}

bool vb_gid_is_local(const union ibv_gid *gid)
{
    struct vb_host address = vb_gid_address(gid);

    return vb_port_with_gid(gid) || vb_host_is_local(&address);
}

static const char *interface_name(const struct vb_port *port, char name[IF_NAMESIZE])
{
    return vb_interface_name(port->interface_index, name) ?: "which is gone";
}

const char *vb_port_describe_outage(const struct vb_port *port, char text[VB_SENTENCE_MAX])
{
    char name[IF_NAMESIZE];

    *text = '\0';
    if (port->device->is_lost)
        vb_because(text, ", since the device has %s",
                   port->device->is_removed ? "been removed" : "had a fatal error");
    else if (port->netdev != VB_NETDEV_WORKS)
        vb_because(text, ", since its interface, %s, %s", interface_name(port, name),
                   port->netdev == VB_NETDEV_IS_DISABLED ? "is down" : "has no carrier");
    return text;
}

uint32_t vb_port_datagram_room(const struct vb_port *port)
{
    const struct vb_personality *personality = vb_personality();

    return personality->has_srd && vb_port_mtu(port) == VB_MAX_MTU
               ? personality->limits.message
               : vb_mtu_bytes(vb_port_mtu(port));
}

const char *vb_port_describe_mtu(const struct vb_port *port, char text[VB_SENTENCE_MAX])
{
    char name[IF_NAMESIZE];
    struct vb_interface interface;

    vb_because(text, "the port's active_mtu is %u", vb_mtu_bytes(vb_port_mtu(port)));
    if (vb_port_mtu(port) != chosen_mtu() && !vb_interface_query(port->interface_index, &interface))
        vb_append(text, VB_SENTENCE_MAX, ", since its interface, %s, has an MTU of %u",
                  interface_name(port, name), interface.mtu);
    else if (vb_port_mtu(port) != VB_MAX_MTU)
        vb_append(text, VB_SENTENCE_MAX, " (--mtu)");
    return text;
}
