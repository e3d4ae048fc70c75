#include "rdmacm/rsocket/address.h"

#include <errno.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>

#include "base/report.h"

#define MAPPED_PREFIX_SIZE 12

_Static_assert(offsetof(struct sockaddr_in, sin_port) == offsetof(struct sockaddr_in6, sin6_port),
               "the port of either family is read as sin_port");

static socklen_t size_of(int family)
{
    return family == AF_INET6 ? sizeof(struct sockaddr_in6) : sizeof(struct sockaddr_in);
}

union vb_rs_address vb_rs_address_from_ipv6(const struct in6_addr *ip, in_port_t port)
{
    union vb_rs_address address = {.ipv6 = {.sin6_family = AF_INET6, .sin6_port = port}};

    if (IN6_IS_ADDR_V4MAPPED(ip)) {
        address.ipv4.sin_family = AF_INET;
        memcpy(&address.ipv4.sin_addr, ip->s6_addr + MAPPED_PREFIX_SIZE, sizeof(struct in_addr));
    } else {
        address.ipv6.sin6_addr = *ip;
    }
    return address;
}

struct in6_addr vb_rs_address_as_ipv6(const union vb_rs_address *address)
{
    struct in6_addr ip = {.s6_addr = {[MAPPED_PREFIX_SIZE - 2] = 0xff, 0xff}};

    if (address->any.sa_family == AF_INET6)
        return address->ipv6.sin6_addr;
    memcpy(ip.s6_addr + MAPPED_PREFIX_SIZE, &address->ipv4.sin_addr, sizeof(struct in_addr));
    return ip;
}

union vb_rs_address vb_rs_address_of(const struct sockaddr *address)
{
    union vb_rs_address copy = {.ipv6 = {0}};

    memcpy(&copy, address, size_of(address->sa_family));
    if (copy.any.sa_family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&copy.ipv6.sin6_addr))
        return vb_rs_address_from_ipv6(&copy.ipv6.sin6_addr, copy.ipv6.sin6_port);
    return copy;
}

int vb_rs_address_import(const char *call, int family, const struct sockaddr *given,
                         socklen_t length, union vb_rs_address *address)
{
    if (!given)
        return vb_refuse(EFAULT, "%s was refused: the address is NULL", call);
    if (length >= sizeof(given->sa_family) && given->sa_family != family)
        return vb_refuse(EAFNOSUPPORT,
                         "%s was refused: the address has family %d, and the socket has %d", call,
                         given->sa_family, family);
    if (length < size_of(family))
        return vb_refuse(EINVAL, "%s was refused: the address has %u bytes, and needs %u", call,
                         length, size_of(family));
    *address = vb_rs_address_of(given);
    return 0;
}

void vb_rs_address_export(int family, const union vb_rs_address *address, struct sockaddr *place,
                          socklen_t *length)
{
    union vb_rs_address shown = *address;

    if (family == AF_INET6 && address->any.sa_family == AF_INET)
        shown.ipv6 = (struct sockaddr_in6){.sin6_port = address->ipv4.sin_port,
                                           .sin6_addr = vb_rs_address_as_ipv6(address)};
    shown.any.sa_family = (sa_family_t)family;
    if (place)
        memcpy(place, &shown, VB_MIN(*length, size_of(family)));
    *length = size_of(family);
}

bool vb_rs_address_is_wildcard(const union vb_rs_address *address)
{
    if (address->any.sa_family == AF_INET6)
        return IN6_IS_ADDR_UNSPECIFIED(&address->ipv6.sin6_addr);
    return address->ipv4.sin_addr.s_addr == htonl(INADDR_ANY);
}

int vb_rs_address_compare(const union vb_rs_address *first, const union vb_rs_address *second)
{
    struct in6_addr ips[] = {vb_rs_address_as_ipv6(first), vb_rs_address_as_ipv6(second)};

    return (first->ipv4.sin_port - second->ipv4.sin_port)
               ?: memcmp(ips[0].s6_addr, ips[1].s6_addr, sizeof(ips[0].s6_addr));
}

struct vb_rs_address_text vb_rs_address_text(const struct sockaddr *address)
{
    union vb_rs_address own = vb_rs_address_of(address);
    bool is_ipv6 = own.any.sa_family == AF_INET6;
    struct vb_rs_address_text result;
    char ip[INET6_ADDRSTRLEN];

    inet_ntop(is_ipv6 ? AF_INET6 : AF_INET,
              is_ipv6 ? (void *)&own.ipv6.sin6_addr : (void *)&own.ipv4.sin_addr, ip, sizeof(ip));
    snprintf(result.text, sizeof(result.text), is_ipv6 ? "[%s]:%hu" : "%s:%hu", ip,
             ntohs(own.ipv4.sin_port));
    return result;
}
