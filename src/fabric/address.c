#include "fabric/address.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>

#define SCHEME "fi_sockaddr"
#define IPV4_AT 12
/* Programs leave anything in the padding of an address that they make, so a nonce has a check. */
#define NONCE_CHECK UINT32_C(0x7662746d)

union socket_address {
    sa_family_t family;
    struct sockaddr_in four;
    struct sockaddr_in6 six;
};

static struct in6_addr mapped(struct in_addr four)
{
    struct in6_addr host = {.s6_addr = {[10] = 0xff, 0xff}};

    memcpy(&host.s6_addr[IPV4_AT], &four, sizeof(four));
    return host;
}

static struct in6_addr host_of(const union socket_address *socket)
{
    return socket->family == AF_INET ? mapped(socket->four.sin_addr) : socket->six.sin6_addr;
}

bool vb_fi_address_is_wildcard(const struct vb_fi_address *address)
{
    return IN6_IS_ADDR_UNSPECIFIED(&address->host) ||
           (IN6_IS_ADDR_V4MAPPED(&address->host) && !address->host.s6_addr32[3]);
}

bool vb_fi_address_is_loopback(const struct vb_fi_address *address)
{
    return IN6_IS_ADDR_LOOPBACK(&address->host) ||
           (IN6_IS_ADDR_V4MAPPED(&address->host) &&
            address->host.s6_addr[IPV4_AT] == IN_LOOPBACKNET);
}

static bool is_on_an_interface(const struct in6_addr *host)
{
    struct ifaddrs *interfaces;
    bool found = false;

    if (getifaddrs(&interfaces) != 0)
        return false;
    for (const struct ifaddrs *each = interfaces; each && !found; each = each->ifa_next) {
        if (each->ifa_addr && vb_fi_address_size(each->ifa_addr->sa_family)) {
            struct in6_addr other = host_of((const union socket_address *)each->ifa_addr);

            found = !memcmp(&other, host, sizeof(other));
        }
    }
    freeifaddrs(interfaces);
    return found;
}

struct vb_fi_address vb_fi_address_at(const struct in6_addr *host, uint16_t port)
{
    struct vb_fi_address address = {*host, 0, port,
                                    IN6_IS_ADDR_V4MAPPED(host) ? AF_INET : AF_INET6};

    address.is_here = vb_fi_address_is_wildcard(&address) || vb_fi_address_is_loopback(&address) ||
                      is_on_an_interface(host);
    return address;
}

struct vb_fi_address vb_fi_own_address(int family)
{
    struct in6_addr loopback = mapped((struct in_addr){htonl(INADDR_LOOPBACK)});
    struct vb_fi_address address = vb_fi_address_at(&loopback, 0);

    if (family != AF_UNSPEC && !vb_fi_address_convert(&address, family))
        return vb_fi_address_at(&loopback, 0);
    return address;
}

bool vb_fi_address_convert(struct vb_fi_address *address, int family)
{
    if (family == AF_INET && !IN6_IS_ADDR_V4MAPPED(&address->host))
        return false;
    address->family = (uint8_t)family;
    return true;
}

size_t vb_fi_address_size(int family)
{
    return family == AF_INET    ? sizeof(struct sockaddr_in)
           : family == AF_INET6 ? sizeof(struct sockaddr_in6)
                                : 0;
}

static uint32_t nonce_of(const union socket_address *socket)
{
    uint32_t words[2];

    if (socket->family == AF_INET6)
        return socket->six.sin6_flowinfo;
    memcpy(words, socket->four.sin_zero, sizeof(words));
    return (words[0] ^ words[1]) == NONCE_CHECK ? words[0] : 0;
}

bool vb_fi_address_read(const void *bytes, size_t size, struct vb_fi_address *address)
{
    union socket_address socket = {0};

    if (bytes && size >= sizeof(socket.family))
        memcpy(&socket.family, bytes, sizeof(socket.family));

    size_t needed = vb_fi_address_size(socket.family);

    if (!needed || size < needed)
        return false;
    memcpy(&socket, bytes, needed);

    struct in6_addr host = host_of(&socket);

    *address = vb_fi_address_at(&host, ntohs(socket.four.sin_port));
    address->nonce = nonce_of(&socket);
    address->family = (uint8_t)socket.family;
    return true;
}

bool vb_fi_address_write(const struct vb_fi_address *address, void *bytes, size_t *size)
{
    union socket_address socket = {
        .six = {AF_INET6, htons(address->port), address->nonce, address->host}};
    uint32_t padding[2] = {address->nonce, address->nonce ? address->nonce ^ NONCE_CHECK : 0};
    size_t room = bytes ? *size : 0;

    if (address->family == AF_INET) {
        socket.four =
            (struct sockaddr_in){AF_INET, htons(address->port), {address->host.s6_addr32[3]}};
        memcpy(socket.four.sin_zero, padding, sizeof(padding));
    }
    *size = vb_fi_address_size(address->family);
    if (room)
        memcpy(bytes, &socket, VB_MIN(room, *size));
    return room >= *size;
}

static bool look_up(const char *node, const char *service, bool numeric, int preferred,
                    struct vb_fi_address *address)
{
    struct addrinfo hints = {.ai_flags = numeric ? AI_NUMERICHOST : 0};
    struct addrinfo *found;

    /* The C library would take a larger number modulo 65536. */
    if ((service && strtoul(service, NULL, 10) > UINT16_MAX) ||
        getaddrinfo(node ? node : "127.0.0.1", service, &hints, &found) != 0)
        return false;

    const struct addrinfo *best = found;

    while (best && best->ai_family != preferred)
        best = best->ai_next;
    best = best ? best : found;

    bool valid = vb_fi_address_read(best->ai_addr, best->ai_addrlen, address);

    freeaddrinfo(found);
    if (valid && !node)
        address->host = vb_fi_own_address(preferred).host;
    if (valid)
        vb_fi_address_convert(address, preferred);
    return valid;
}

bool vb_fi_address_resolve(const char *node, const char *service, bool numeric, int preferred,
                           struct vb_fi_address *address)
{
    const char *rest = node && !strncmp(node, SCHEME, strlen(SCHEME)) ? strstr(node, "://") : NULL;
    char text[VB_FI_ADDRESS_TEXT_MAX];

    if (!rest)
        return look_up(node, service, numeric, preferred, address);
    if (snprintf(text, sizeof(text), "%s", rest + strlen("://")) >= (int)sizeof(text))
        return false;

    bool bracketed = text[0] == '[';
    char *end = bracketed ? strchr(text, ']') : text;

    if (!end)
        return false;

    char *colon = strchr(end, ':');

    if (bracketed)
        *end = '\0';
    if (colon)
        *colon = '\0';
    return look_up(text + bracketed, colon ? colon + 1 : service, numeric, preferred, address);
}

static bool add_to_number(uint8_t *bytes, size_t length, uint64_t carry)
{
    while (length-- > 0) {
        carry += bytes[length];
        bytes[length] = (uint8_t)carry;
        carry >>= 8;
    }
    return carry == 0;
}

bool vb_fi_node_after(const char *node, uint32_t steps, char *later, size_t size)
{
    uint8_t bytes[sizeof(struct in6_addr)];
    int family = strchr(node, ':') ? AF_INET6 : AF_INET;
    int length = (int)strnlen(node, size);
    int stem = length;

    if (inet_pton(family, node, bytes) == 1)
        return add_to_number(bytes, family == AF_INET ? 4 : sizeof(bytes), steps) &&
               inet_ntop(family, bytes, later, (socklen_t)size);
    while (stem > 0 && length - stem < 18 && isdigit((unsigned char)node[stem - 1]))
        stem--;
    return stem < length && (size_t)snprintf(later, size, "%.*s%0*llu", stem, node, length - stem,
                                             strtoull(node + stem, NULL, 10) + steps) < size;
}

const char *vb_fi_address_text(const struct vb_fi_address *address,
                               char text[VB_FI_ADDRESS_TEXT_MAX])
{
    char host[INET6_ADDRSTRLEN];

    if (address->family == AF_INET6)
        snprintf(text, VB_FI_ADDRESS_TEXT_MAX, SCHEME "_in6://[%s]:%u",
                 inet_ntop(AF_INET6, &address->host, host, sizeof(host)), address->port);
    else
        snprintf(text, VB_FI_ADDRESS_TEXT_MAX, SCHEME "_in://%s:%u",
                 inet_ntop(AF_INET, &address->host.s6_addr[IPV4_AT], host, sizeof(host)),
                 address->port);
    return text;
}
