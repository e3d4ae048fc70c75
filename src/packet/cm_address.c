#include "packet/cm_address.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/random.h"
#include "base/report.h"

#define IPV4_OFFSET 12

static const uint8_t ipv4_prefix[IPV4_OFFSET] = {[10] = 0xff, [11] = 0xff};

bool vb_cm_is_ipv4(const union ibv_gid *ip)
{
    return memcmp(ip->raw, ipv4_prefix, sizeof(ipv4_prefix)) == 0;
}

static struct vb_cm_address from_ipv4(in_addr_t ip)
{
    struct vb_cm_address address = {.family = AF_INET};

    memcpy(address.ip.raw, ipv4_prefix, sizeof(ipv4_prefix));
    memcpy(address.ip.raw + IPV4_OFFSET, &ip, sizeof(ip));
    return address;
}

static struct vb_cm_address from_ipv6(const struct in6_addr *ip)
{
    struct vb_cm_address address = {.family = AF_INET6};

    memcpy(address.ip.raw, ip, sizeof(*ip));
    return address;
}

struct vb_cm_address_text vb_cm_address_format(const struct vb_cm_address *address)
{
    struct vb_cm_address_text result;
    char ip[INET6_ADDRSTRLEN];
    bool is_ipv4 = address->family == AF_INET;

    inet_ntop(is_ipv4 ? AF_INET : AF_INET6, address->ip.raw + (is_ipv4 ? IPV4_OFFSET : 0), ip,
              sizeof(ip));
    if (address->port == 0)
        snprintf(result.text, sizeof(result.text), "%s", ip);
    else
        snprintf(result.text, sizeof(result.text), is_ipv4 ? "%s:%u" : "[%s]:%u", ip,
                 address->port);
    return result;
}

int vb_cm_address_import(const char *call, const struct sockaddr *given,
                         struct vb_cm_address *address)
{
    if (!given)
        return vb_refuse(EINVAL, "%s was refused: the address is NULL", call);
    if (given->sa_family == AF_INET) {
        struct sockaddr_in ipv4;

        memcpy(&ipv4, given, sizeof(ipv4));
        *address = from_ipv4(ipv4.sin_addr.s_addr);
        address->port = ntohs(ipv4.sin_port);
        return 0;
    }
    if (given->sa_family == AF_INET6) {
        struct sockaddr_in6 ipv6;

        memcpy(&ipv6, given, sizeof(ipv6));
        *address = from_ipv6(&ipv6.sin6_addr);
        address->port = ntohs(ipv6.sin6_port);
        address->scope = ipv6.sin6_scope_id;
        return 0;
    }
    return vb_refuse(given->sa_family == AF_IB ? EOPNOTSUPP : EINVAL,
                     "%s was refused: the address has family %u%s, and only AF_INET and AF_INET6 "
                     "are supported",
                     call, given->sa_family, given->sa_family == AF_IB ? " (AF_IB)" : "");
}

void vb_cm_address_export(const struct vb_cm_address *address, struct sockaddr_storage *storage)
{
    memset(storage, 0, sizeof(*storage));
    if (address->family == AF_INET) {
        struct sockaddr_in ipv4 = {.sin_family = AF_INET, .sin_port = htons(address->port)};

        memcpy(&ipv4.sin_addr, address->ip.raw + IPV4_OFFSET, sizeof(ipv4.sin_addr));
        memcpy(storage, &ipv4, sizeof(ipv4));
    } else if (address->family == AF_INET6) {
        struct sockaddr_in6 ipv6 = {
            .sin6_family = AF_INET6,
            .sin6_port = htons(address->port),
            .sin6_scope_id = address->scope,
        };

        memcpy(&ipv6.sin6_addr, address->ip.raw, sizeof(ipv6.sin6_addr));
        memcpy(storage, &ipv6, sizeof(ipv6));
    }
}

struct vb_cm_address vb_cm_wildcard(uint16_t family)
{
    return family == AF_INET ? from_ipv4(htonl(INADDR_ANY)) : from_ipv6(&in6addr_any);
}

struct vb_cm_address vb_cm_loopback(uint16_t family)
{
    return family == AF_INET ? from_ipv4(htonl(INADDR_LOOPBACK)) : from_ipv6(&in6addr_loopback);
}

bool vb_cm_same_ip(const struct vb_cm_address *a, const struct vb_cm_address *b)
{
    return memcmp(a->ip.raw, b->ip.raw, sizeof(a->ip.raw)) == 0;
}

uint64_t vb_cm_hash_ip(const struct vb_cm_address *address, uint64_t seed)
{
    return vb_mix(vb_mix(seed, be64toh(address->ip.global.subnet_prefix)),
                  be64toh(address->ip.global.interface_id));
}

bool vb_cm_is_wildcard(const struct vb_cm_address *address)
{
    struct vb_cm_address wildcard = vb_cm_wildcard(address->family);

    return vb_cm_same_ip(address, &wildcard);
}

bool vb_cm_is_loopback(const struct vb_cm_address *address)
{
    if (vb_cm_is_ipv4(&address->ip))
        return address->ip.raw[IPV4_OFFSET] == IN_LOOPBACKNET;
    return memcmp(address->ip.raw, &in6addr_loopback, sizeof(in6addr_loopback)) == 0;
}

bool vb_cm_is_link_local(const struct vb_cm_address *address)
{
    return address->ip.raw[0] == 0xfe && (address->ip.raw[1] & 0xc0) == 0x80;
}

bool vb_cm_is_multicast(const struct vb_cm_address *address)
{
    if (vb_cm_is_ipv4(&address->ip))
        return (address->ip.raw[IPV4_OFFSET] & 0xf0) == 0xe0;
    return address->ip.raw[0] == 0xff;
}
