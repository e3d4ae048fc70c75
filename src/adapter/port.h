/*
 * Ports, and the addresses that each goes by.
 *
 * A host has a row of slots, each with an address and a LID: first its interfaces, and then
 * loopback addresses. A process gives them to its ports in order. So all the processes of a host
 * agree on what an address means, however many devices each has.
 */
#pragma once

#include "adapter/device.h"
#include "adapter/gids.h"
#include "packet/bth.h"

#define VB_MAX_PORTS (VB_MAX_DEVICES * VB_MAX_PORTS_PER_DEVICE)
#define VB_DEFAULT_PKEY 0xffff
#define VB_MAX_MTU IBV_MTU_4096
#define VB_MAX_MTU_BYTES 4096U

/*
 * A tag names a port of this host in frames and records: it is the slot plus 1. A process with a
 * single port has all the host's addresses on it, and uses this one.
 */
#define VB_ANY_PORT 0

static inline bool vb_tags_match(uint8_t one, uint8_t other)
{
    return one == other || one == VB_ANY_PORT || other == VB_ANY_PORT;
}

/* What a RoCE port's interface does to it. */
enum vb_netdev_state {
    VB_NETDEV_WORKS,
    VB_NETDEV_HAS_NO_CARRIER,
    VB_NETDEV_IS_DISABLED,
};

struct vb_port {
    struct vb_device *device;
    uint8_t number; /* on its device, from 1 */
    uint8_t slot;
    uint8_t tag;
    uint16_t lid;
    atomic_bool is_down;        /* by its outages or its netdev */
    _Atomic uint8_t active_mtu; /* an enum ibv_mtu */
    _Atomic enum vb_netdev_state netdev;
    _Atomic uint32_t outages; /* injected faults that hold it down */
    _Atomic uint32_t qkey_violations;
    __be64 guid;
    struct vb_host address;
    struct vb_host netmask;
    _Atomic uint32_t interface_index;
    struct vb_gid_table gids;
};

uint32_t vb_port_count(void);

/* Slots have the addresses that the host had at the first call. NULL past the last slot in use. */
struct vb_port *vb_port_at(uint32_t slot);

/* NULL if the device has no port of that number. */
struct vb_port *vb_port_of(const struct vb_device *device, uint32_t number);

/* Returns 0, or EINVAL having explained that `call` named a port that the device lacks. */
int vb_port_check_number(const struct vb_device *device, uint32_t number, const char *call);

/* A device has the GUID of its first port. */
static inline __be64 vb_node_guid(const struct vb_device *device)
{
    return vb_port_of(device, 1)->guid;
}

VB_INLINE bool vb_port_is_down(const struct vb_port *port)
{
    return vb_load_relaxed(&port->is_down) || vb_load_relaxed(&port->device->is_lost);
}

/* Completes "the port is down" with the cause, unless that is a fault of the port. Returns `text`.
 */
const char *vb_port_describe_outage(const struct vb_port *port, char text[VB_SENTENCE_MAX]);

/* Its active_mtu. */
VB_INLINE enum ibv_mtu vb_port_mtu(const struct vb_port *port)
{
    return vb_load_relaxed(&port->active_mtu);
}

/* Whether a message's packets fit. An interface's MTU can shrink under a connection. */
VB_INLINE bool vb_port_carries(const struct vb_port *port, uint32_t path_mtu, uint64_t length)
{
    return path_mtu <= vb_port_mtu(port) || length <= vb_mtu_bytes(vb_port_mtu(port));
}

/* The most that a datagram holds. An Elastic Fabric Adapter's is more than its active_mtu. */
uint32_t vb_port_datagram_room(const struct vb_port *port);

/* Says what its active_mtu is, and why. Returns `text`. */
const char *vb_port_describe_mtu(const struct vb_port *port, char text[VB_SENTENCE_MAX]);

/* The GID at an index, even if it is withdrawn. It is zero if the index is empty. */
union ibv_gid vb_port_gid_value(const struct vb_port *port, uint32_t index);

/*
 * The index to send from as `gid`, with that version of RoCE. The table has few entries and the
 * host many addresses, all of 127/8 for one, so it may be that of another GID of the same family.
 */
uint8_t vb_port_choose_gid(const struct vb_port *port, const union ibv_gid *gid, bool is_roce_v1);

/* The port whose table has a GID, or NULL. */
struct vb_port *vb_port_with_gid(const union ibv_gid *gid);

/*
 * Adds an address that the host has gained since the tables were made, if it is in none and there
 * is room: to `port`, or with NULL to the port of its interface. Holds the progress lock.
 */
void vb_port_learn_gid(const union ibv_gid *gid, struct vb_port *port);

/*
 * Gives the ports the addresses in `all` that they lack, as GIDs that are still withdrawn. Holds
 * the progress lock.
 */
void vb_ports_take_addresses(const struct ifaddrs *all);

/* The port that has an address of this host. Slot 0 has those that are in no table. */
struct vb_port *vb_port_for(const struct vb_host *address);

/* The tag of the port that has an address of this host, or VB_ANY_PORT if it is in no table. */
uint8_t vb_port_tag_for(const struct vb_host *address);

/* The slot of this host that has a LID, or -1. */
int vb_slot_with_lid(uint16_t lid);

/* Whether a GID is in a table, is a loopback address, or is one that the host has gained. */
bool vb_gid_is_local(const union ibv_gid *gid);

/* The address that a LID stands for in the port's subnet. False if it is no other host's. */
bool vb_port_resolve_lid(const struct vb_port *port, uint16_t lid, struct vb_host *address);

/* The LID of another host's port, if that is in the same slot and subnet. */
uint16_t vb_port_lid_of(const struct vb_port *port, const struct vb_host *address);
