/* An IP address and a port, in the one form that the connection manager keeps and sends. */
#pragma once

#include <infiniband/verbs.h>
#include <netinet/in.h>

#include "base/compiler.h"

struct vb_cm_address {
    union ibv_gid ip; /* IPv4 is mapped into IPv6, as in a GID */
    uint32_t scope;
    uint16_t family; /* AF_INET or AF_INET6; 0 in an address that is not set */
    uint16_t port;
};

struct vb_cm_address_text {
    char text[INET6_ADDRSTRLEN + sizeof("[]:65535")];
};

/* For messages. The string lasts until the end of the statement. */
#define vb_cm_address_text(address) (vb_cm_address_format(address).text)

struct vb_cm_address_text vb_cm_address_format(const struct vb_cm_address *address);

/* Explains a refusal in the name of `call`. */
int vb_cm_address_import(const char *call, const struct sockaddr *given,
                         struct vb_cm_address *address);
void vb_cm_address_export(const struct vb_cm_address *address, struct sockaddr_storage *storage);

struct vb_cm_address vb_cm_wildcard(uint16_t family);
struct vb_cm_address vb_cm_loopback(uint16_t family);

bool vb_cm_is_ipv4(const union ibv_gid *ip);
bool vb_cm_is_wildcard(const struct vb_cm_address *address);
bool vb_cm_is_loopback(const struct vb_cm_address *address);
bool vb_cm_is_link_local(const struct vb_cm_address *address); /* of IPv6 */
bool vb_cm_is_multicast(const struct vb_cm_address *address);
bool vb_cm_same_ip(const struct vb_cm_address *a, const struct vb_cm_address *b);

/* A hash of the IP address, with a `seed`. */
uint64_t vb_cm_hash_ip(const struct vb_cm_address *address, uint64_t seed);
