/*
 * Carries the addresses of a cluster that has no namespaces over the machine's loopback interface.
 *
 * Whatever a socket of host H can be bound to is a *lane*: a rail, localhost, or the wildcard. Its
 * real address is 127.BLOCK.LANE.H, so every host has all ports to itself. A caller cannot tell
 * from a destination whether the socket there is bound to the wildcard, so each bind(2) leaves a
 * mark in a file of its host.
 */
#pragma once

#include <netinet/in.h>

#include "base/compiler.h"

union vb_ip_address {
    struct sockaddr any;
    struct sockaddr_in ipv4;
    struct sockaddr_in6 ipv6;
};

/* Returns false unless this is such a host, and the address a whole one of IPv4 or IPv6. */
bool vb_lanes_import(const void *address, socklen_t length, union vb_ip_address *copy);

/* Makes an address to bind to real. Returns 0 or the errno value that bind(2) is to fail with. */
int vb_lanes_prepare_bind(int fd, union vb_ip_address *address);

/* After a bind(2) that has succeeded. */
void vb_lanes_note_bind(int fd);

/* Makes a destination real, and binds the socket if it is not bound. Returns 0 or an errno value.
 */
int vb_lanes_aim(int fd, union vb_ip_address *destination, bool connects);

/* Turns what getsockname(2) gave into what the host's programs know it as. */
void vb_lanes_reveal_own(int fd, void *address, socklen_t length);

/* Turns the address of a socket's peer, or of a datagram's sender, into what they know it as. */
void vb_lanes_reveal_peer(int fd, void *address, socklen_t length);
