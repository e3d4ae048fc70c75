#include "fabric/address.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>

#include "fabric/devices.h"

#define SCHEME "fi_sockaddr"
/* Programs leave anything in the padding of an address that they make, so a nonce has a check. */
#define NONCE_CHECK UINT32_C(0x7662746d)

union socket_address {
    sa_family_t family;
    struct sockaddr any;
    struct sockaddr_in four;
    struct sockaddr_in6 six;
};

struct vb_fi_address vb_fi_address_at(const struct vb_host *host, uint16_t port)
{
    return (struct vb_fi_address){*host, 0, port, vb_host_is_ipv4(host) ? AF_INET : AF_INET6,
                                  vb_host_is_wildcard(host) || vb_host_is_local(host)};
}

bool vb_fi_address_convert(struct vb_fi_address *address, int family)
{
    if (family == AF_INET && !vb_host_is_ipv4(&address->host))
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
    union socket_address socket = {.six = {0}};
    struct vb_host host;

    if (!bytes || size < sizeof(socket.family))
        return false;
    memcpy(&socket.family, bytes, sizeof(socket.family));

    size_t needed = vb_fi_address_size(socket.family);

    if (!needed || size < needed)
        return false;
    memcpy(&socket, bytes, needed);
    vb_host_import(&socket.any, &host);
    *address = vb_fi_address_at(&host, ntohs(socket.four.sin_port));
    address->nonce = nonce_of(&socket);
    address->family = (uint8_t)socket.family;
    return true;
}

bool vb_fi_address_write(const struct vb_fi_address *address, void *bytes, size_t *size)
{
    union socket_address socket = {.six = {address->family, htons(address->port)}};
    uint32_t padding[2] = {address->nonce, address->nonce ? address->nonce ^ NONCE_CHECK : 0};
    size_t room = bytes ? *size : 0;

    if (address->family == AF_INET) {
        memcpy(&socket.four.sin_addr, &address->host.ip[VB_HOST_IPV4_AT], sizeof(struct in_addr));
        memcpy(socket.four.sin_zero, padding, sizeof(padding));
    } else {
        memcpy(&socket.six.sin6_addr, &address->host, sizeof(address->host));
        socket.six.sin6_flowinfo = address->nonce;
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

    while (best->ai_family != preferred && best->ai_next)
        best = best->ai_next;
    best = best->ai_family == preferred ? best : found;

    bool valid = vb_fi_address_read(best->ai_addr, best->ai_addrlen, address);

    freeaddrinfo(found);
    if (valid && !node)
        address->host = vb_fi_own_address(vb_device_at(0), preferred).host;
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
        snprintf(text, VB_FI_ADDRESS_TEXT_MAX, SCHEME "_in://%s:%u", vb_host_text(&address->host),
                 address->port);
    return text;
}
