/*
 * What the host's interfaces make of a port: its link, its MTU and which GIDs it has. These raise
 * no event. They hold the progress lock, or come before anyone can see the port.
 */
#pragma once

#include "adapter/port.h"

/* Whether the settings have ports depend on their interfaces at all. */
bool vb_netdevs_matter(void);

/* Sets the port's `netdev` and `active_mtu` from what its interfaces are like now. */
void vb_netdev_inspect(struct vb_port *port);

/* Removes the GIDs whose addresses are not in `all`. Returns whether programs will miss any. */
bool vb_netdev_drop_gids(struct vb_port *port, const struct ifaddrs *all);

/*
 * Withdraws the GIDs of interfaces that are down, or all if a fault holds the port down, and
 * restores the others. Returns whether programs will notice.
 */
bool vb_netdev_settle_gids(struct vb_port *port);
