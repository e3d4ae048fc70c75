/*
 * How a pair of addresses becomes a socket's way out. The socket is bound to the source address,
 * and the kernel's routes choose the interface, by that address too if there are rules for it.
 *
 * Binding to the source's interface would also drop whatever comes in by another. The other host's
 * routes and ARP decide that, so connections would hang wherever they are not symmetric.
 */
#pragma once

#include "link/host.h"

/*
 * The address that the pair's traffic comes from. A wildcard, or an address that cannot reach the
 * remote one, gives way to the routes' choice. It is a wildcard if they have none.
 */
struct vb_host vb_route_source(const struct vb_ends *ends);

/* Binds a socket and starts to connect it. Returns 0 or an errno value. */
int vb_route_connect(int fd, const struct vb_ends *ends, uint16_t port);

/* Whether --listen lets another host dial this one at an address. */
bool vb_route_is_listened_at(const struct vb_host *local);

/* Explains if the pair is on the subnet of one interface, and its traffic leaves by another. */
void vb_route_check(const struct vb_ends *ends);
