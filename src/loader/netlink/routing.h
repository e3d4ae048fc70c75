/*
 * The kernel's routing netlink, for a host without namespaces: its interfaces, addresses and
 * routes, which cannot be changed. `ip` reads them there, and MPI and UCX ask it whom they can
 * reach.
 */
#pragma once

#include "loader/netlink/message.h"

/* A vb_netlink_protocol. */
int vb_routing_answer(struct vb_exchange *exchange);
