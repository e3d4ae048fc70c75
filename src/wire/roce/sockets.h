/* UDP sockets for IPv4 and IPv6 at once, and their envelopes. It needs no lock, and prints nothing.
 */
#pragma once

#include <sys/socket.h>

#include "packet/packet.h"

/* The most that one UDP datagram, and so one bundle of packets, can have. */
#define VB_BUNDLE_BYTES_MAX 65507
#define VB_BUNDLE_PACKETS_MAX 64
/* What a socket asks for. Without privilege it gets up to net.core.rmem_max and wmem_max. */
#define VB_UDP_BUFFER_BYTES (4 << 20)

/*
 * Gives a socket that is bound to an address and a port, or -1 and errno. With a NULL address it is
 * at every address of both families. Other sockets of this user may share a port that is not 0.
 */
int vb_udp_open(const struct vb_host *address, uint32_t interface, uint16_t port);

/* Whether anybody has a port at every address, with or without sharing it. */
bool vb_udp_port_is_taken(uint16_t port);

/* Returns 0 or an errno value. */
int vb_udp_join(int fd, const struct vb_host *group, uint32_t interface);

/* Has a socket take no datagrams, and report the errors that its own meet. Gives its port. */
uint16_t vb_udp_make_outlet(int fd);

/* How many bytes of the kernel's memory the datagrams that wait in it may take. */
uint32_t vb_udp_capacity(int fd);

/* Whether the kernel can cut a bundle into its packets (GSO). */
bool vb_udp_takes_bundles(int fd);

/* What a message to sendmmsg(2) points at. */
struct vb_udp_label {
    struct sockaddr_storage address;
    _Alignas(struct cmsghdr) char control[128];
};

/* Addresses a message. `segment` is the size of each packet of a bundle, or 0 for a single one. */
void vb_udp_address(struct msghdr *message, struct vb_udp_label *label,
                    const struct vb_envelope *envelope, uint16_t segment);

/* Takes a packet, or a bundle whose packets but the last have `segment` bytes. -1 if none waits. */
long vb_udp_receive(int fd, struct iovec buffer, struct vb_envelope *envelope, uint32_t *segment);

/* Takes the report of a datagram that did not reach `host`. Gives its errno value, or 0 for none.
 */
int vb_udp_take_error(int fd, struct vb_host *host);
