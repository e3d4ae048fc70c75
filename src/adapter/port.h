/*
 * Ports, and the addresses that each goes by.
 *
 * A host has a row of slots, each with an address and a LID: first its interfaces, and then
 * loopback addresses. A process gives them to its ports in order. So all the processes of a host
 * agree on what an address means, however many devices each has.
 */
#pragma once

#include "adapter/device.h"
#include "link/host.h"

#define VB_MAX_PORTS (VB_MAX_DEVICES * VB_MAX_PORTS_PER_DEVICE)
#define VB_DEFAULT_PKEY 0xffff
#define VB_PORT_MTU IBV_MTU_4096
#define VB_PORT_MTU_BYTES 4096U
#define VB_GID_TABLE_SIZE 16

/*
 * A tag names a port of this host in frames and records: it is the slot plus 1. A process with a
 * single port has all the host's addresses on it, and uses this one.
 */
#define VB_ANY_PORT 0

static inline bool vb_tags_match(uint8_t one, uint8_t other)
{
    return one == other || one == VB_ANY_PORT || other == VB_ANY_PORT;
}

/* A GID is an IPv6 address, or an IPv4 address mapped into one. */
struct vb_port_gid {
    union ibv_gid gid;
    uint32_t interface_index;
};

struct vb_port {
    struct vb_device *device;
    uint8_t number; /* on its device, from 1 */
    uint8_t slot;
    uint8_t tag;
    uint16_t lid;
    _Atomic uint32_t outages; /* injected faults that hold it down */
    _Atomic uint32_t qkey_violations;
    __be64 guid;
    struct vb_host address;
    struct vb_host netmask;
    uint32_t interface_index;
    _Atomic uint32_t gid_count; /* it only grows, and after the entry is written */
    struct vb_port_gid gids[VB_GID_TABLE_SIZE];
};

uint32_t vb_port_count(void);

/* Ports have the addresses that the host had at the first call. NULL past the last slot in use. */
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
    return vb_load_relaxed(&port->outages) || vb_load_relaxed(&port->device->is_lost);
}

/* The index of a GID in the port's table, or -1. */
int vb_port_find_gid(const struct vb_port *port, const union ibv_gid *gid);

/* The port whose table has a GID, or NULL. */
struct vb_port *vb_port_with_gid(const union ibv_gid *gid);

/*
 * Adds an address that the host has gained since the tables were made, if it is in none and there
 * is room: to `port`, or with NULL to the port of its interface. Holds the progress lock.
 */
void vb_port_learn_gid(const union ibv_gid *gid, struct vb_port *port);

/* The port that has an address of this host. Slot 0 has those that are in no table. */
struct vb_port *vb_port_for(const struct vb_host *address);

/* The tag of the port that has an address of this host, or VB_ANY_PORT if it is in no table. */
uint8_t vb_port_tag_for(const struct vb_host *address);

/* The slot of this host that has a LID, or -1. */
int vb_slot_with_lid(uint16_t lid);

/* Whether a GID is in a table, is a loopback address, or is one that the host has gained. */
bool vb_gid_is_local(const union ibv_gid *gid);

/* The address that a GID stands for. */
struct vb_host vb_gid_address(const union ibv_gid *gid);

/* The address that a LID stands for in the port's subnet. False if it is no other host's. */
bool vb_port_resolve_lid(const struct vb_port *port, uint16_t lid, struct vb_host *address);

/* The LID of another host's port, if that is in the same slot and subnet. */
uint16_t vb_port_lid_of(const struct vb_port *port, const struct vb_host *address);
