/*
 * What the kernel's routing netlink says of interfaces, routes and neighbours. Nothing here prints,
 * or is a cancellation point.
 */
#pragma once

#include "link/host.h"

struct vb_interface {
    uint32_t mtu;
    bool is_up; /* as `ip link set` has it */
    bool has_carrier;
    bool has_neighbours; /* to find the link-layer addresses of, which a tunnel has not */
};

/* Returns 0, ENODEV if there is none with that index, or another errno value. */
int vb_interface_query(uint32_t index, struct vb_interface *interface);

/* Makes a socket that is readable once an interface or an address has changed. -1 with errno. */
int vb_interfaces_subscribe(void);

/* Empties such a socket, and returns whether anything had changed. */
bool vb_interfaces_take_news(int socket);

struct vb_next_hop {
    uint32_t interface_index;
    struct vb_host address; /* a gateway, or else the destination */
};

/*
 * What `ip route get REMOTE from LOCAL` shows. `scope` is the interface of a link-local
 * destination. Returns 0 or an errno value, such as ENETUNREACH.
 */
int vb_next_hop_find(const struct vb_ends *ends, uint32_t scope, struct vb_next_hop *hop);

/*
 * Has the kernel find the next hop's link-layer address (ARP, or neighbour discovery), and waits a
 * second at most. Returns false only if it is sure that nobody answered. Holds no lock.
 */
bool vb_next_hop_answers(const struct vb_next_hop *hop);
