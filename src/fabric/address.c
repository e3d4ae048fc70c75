#include "fabric/address.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SCHEME "fi_sockaddr_in://"

vb_fi_name vb_fi_name_of(const struct sockaddr_in *address)
{
    uint64_t nonce;

    memcpy(&nonce, address->sin_zero, sizeof(nonce));
    return nonce << VB_FI_PORT_BITS | ntohs(address->sin_port);
}

struct sockaddr_in vb_fi_address_of(struct in_addr host, vb_fi_name name)
{
    struct sockaddr_in address = {AF_INET, htons(vb_fi_port(name)), host};
    uint64_t nonce = name >> VB_FI_PORT_BITS;

    memcpy(address.sin_zero, &nonce, sizeof(nonce));
    return address;
}

bool vb_fi_address_read(const void *bytes, size_t size, struct sockaddr_in *address)
{
    if (!bytes || size < sizeof(*address))
        return false;
    memcpy(address, bytes, sizeof(*address));
    return address->sin_family == AF_INET;
}

bool vb_fi_address_write(const struct sockaddr_in *address, void *bytes, size_t *size)
{
    size_t room = bytes ? *size : 0;

    if (room)
        memcpy(bytes, address, VB_MIN(room, sizeof(*address)));
    *size = sizeof(*address);
    return room >= sizeof(*address);
}

static bool look_up(const char *node, const char *service, bool numeric,
                    struct sockaddr_in *address)
{
    struct addrinfo hints = {.ai_family = AF_INET, .ai_flags = numeric ? AI_NUMERICHOST : 0};
    struct addrinfo *found;

    /* The C library would take a larger number modulo 65536. */
    if ((service && strtoul(service, NULL, 10) > UINT16_MAX) ||
        getaddrinfo(node ? node : "127.0.0.1", service, &hints, &found) != 0)
        return false;

    bool valid = vb_fi_address_read(found->ai_addr, found->ai_addrlen, address);

    freeaddrinfo(found);
    return valid;
}

bool vb_fi_address_resolve(const char *node, const char *service, bool numeric,
                           struct sockaddr_in *address)
{
    char host[VB_FI_ADDRESS_TEXT_MAX];

    if (!node || strncmp(node, SCHEME, strlen(SCHEME)) != 0)
        return look_up(node, service, numeric, address);
    if (snprintf(host, sizeof(host), "%s", node + strlen(SCHEME)) >= (int)sizeof(host))
        return false;

    char *port = strchr(host, ':');

    if (port)
        *port++ = '\0';
    return look_up(host, port ? port : service, numeric, address);
}

const char *vb_fi_address_text(const struct sockaddr_in *address, char text[VB_FI_ADDRESS_TEXT_MAX])
{
    char host[INET_ADDRSTRLEN];

    snprintf(text, VB_FI_ADDRESS_TEXT_MAX, SCHEME "%s:%u",
             inet_ntop(AF_INET, &address->sin_addr, host, sizeof(host)), ntohs(address->sin_port));
    return text;
}

bool vb_fi_is_this_host(struct in_addr host)
{
    struct ifaddrs *interfaces;
    bool found = host.s_addr == INADDR_ANY || ntohl(host.s_addr) >> 24 == IN_LOOPBACKNET;

    if (found || getifaddrs(&interfaces) != 0)
        return found;
    for (const struct ifaddrs *each = interfaces; each && !found; each = each->ifa_next) {
        found = each->ifa_addr && each->ifa_addr->sa_family == AF_INET &&
                ((const struct sockaddr_in *)each->ifa_addr)->sin_addr.s_addr == host.s_addr;
    }
    freeifaddrs(interfaces);
    return found;
}
