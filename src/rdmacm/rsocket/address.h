/* Addresses. One of IPv4 is kept as such, and mapped only for a program with an IPv6 socket. */
#pragma once

#include <arpa/inet.h>
#include <stdbool.h>

union vb_rs_address {
    struct sockaddr any;
    struct sockaddr_in ipv4;
    struct sockaddr_in6 ipv6;
};

struct vb_rs_address_text {
    char text[INET6_ADDRSTRLEN + sizeof("[]:65535")];
};

/* Checks what a program gave for a socket of that family. */
int vb_rs_address_import(const char *call, int family, const struct sockaddr *given,
                         socklen_t length, union vb_rs_address *address);

/* As getsockname(2) does: it is cut to fit, and `*length` becomes its whole size. */
void vb_rs_address_export(int family, const union vb_rs_address *address, struct sockaddr *place,
                          socklen_t *length);

/* For one that the connection manager has given. */
union vb_rs_address vb_rs_address_of(const struct sockaddr *address);

union vb_rs_address vb_rs_address_from_ipv6(const struct in6_addr *ip, in_port_t port);
struct in6_addr vb_rs_address_as_ipv6(const union vb_rs_address *address);
bool vb_rs_address_is_wildcard(const union vb_rs_address *address);

/* An order of IP addresses and ports. */
int vb_rs_address_compare(const union vb_rs_address *first, const union vb_rs_address *second);

struct vb_rs_address_text vb_rs_address_text(const struct sockaddr *address);
