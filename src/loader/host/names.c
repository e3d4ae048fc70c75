/*
 * The calls of libc that look hosts up. They answer for the cluster's in both kinds, since even
 * with an /etc/hosts of its own a host may ask the machine's nscd or systemd-resolved first.
 */
#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

#include "base/cluster.h"
#include "loader/interpose.h"

struct name {
    char text[sizeof("h4294967295-" VB_RAIL_NAME "4294967295")];
};

/* What a hostent points to. */
struct entry_parts {
    char *addresses[2];
    char *aliases[1];
    struct in_addr address;
    struct name name;
};

#define ENTRY_ROOM (sizeof(struct entry_parts) + _Alignof(struct entry_parts))

/* "h2" for the first rail, and "h2-eth1" for the second. Empty if no host has the address. */
static struct name name_of(struct in_addr address)
{
    struct name name = {""};
    unsigned host;
    unsigned rail;

    if (!vb_cluster_locate(address, &host, &rail))
        return name;
    if (rail)
        snprintf(name.text, sizeof(name.text), "h%u-" VB_RAIL_NAME "%u", host, rail);
    else
        snprintf(name.text, sizeof(name.text), "h%u", host);
    return name;
}

static bool look_up(const char *text, struct in_addr *address)
{
    struct name name;

    if (!text || strlen(text) >= sizeof(name.text))
        return false;
    snprintf(name.text, sizeof(name.text), "%.*s", (int)strcspn(text, "-"), text);

    unsigned host = vb_cluster_find_host(name.text);
    const char *suffix = text + strlen(name.text);

    for (unsigned rail = 0; host && rail < vb_cluster()->rail_count; rail++) {
        snprintf(name.text, sizeof(name.text), "-" VB_RAIL_NAME "%u", rail);
        *address = vb_cluster_address(host, rail);
        if (!*suffix || !strcasecmp(suffix, name.text))
            return true;
    }
    return false;
}

/* libc makes the list from the address's digits, so that its own freeaddrinfo() suits it. */
DEFINE(int, getaddrinfo, const char *node, const char *service, const struct addrinfo *hints,
       struct addrinfo **found)
{
    struct addrinfo wanted = hints ? *hints : (struct addrinfo){0};
    char digits[INET_ADDRSTRLEN];
    struct in_addr address;
    bool is_named = !(wanted.ai_flags & AI_NUMERICHOST) && look_up(node, &address);

    if (!is_named && !vb_is_on_cluster_host(VB_CLUSTER_LOOPBACK))
        return NEXT(getaddrinfo)(node, service, hints, found);
    /* A host has an IPv4 address, whatever the machine has. */
    if (wanted.ai_family == AF_INET || is_named)
        wanted.ai_flags &= ~AI_ADDRCONFIG;
    if (!is_named)
        return NEXT(getaddrinfo)(node, service, hints ? &wanted : NULL, found);

    int error = NEXT(getaddrinfo)(inet_ntop(AF_INET, &address, digits, sizeof(digits)), service,
                                  &wanted, found);
    char *name = !error && (*found)->ai_canonname ? strdup(name_of(address).text) : NULL;

    if (name) {
        free((*found)->ai_canonname);
        (*found)->ai_canonname = name;
    }
    return error;
}

static struct name name_at(const struct sockaddr *address, socklen_t length)
{
    struct sockaddr_in6 ipv6;
    struct sockaddr_in ipv4 = {0};

    if (address && length >= sizeof(ipv4) && address->sa_family == AF_INET)
        memcpy(&ipv4, address, sizeof(ipv4));
    if (address && length >= sizeof(ipv6) && address->sa_family == AF_INET6) {
        memcpy(&ipv6, address, sizeof(ipv6));
        if (IN6_IS_ADDR_V4MAPPED(&ipv6.sin6_addr))
            ipv4.sin_addr.s_addr = ipv6.sin6_addr.s6_addr32[3];
    }
    return name_of(ipv4.sin_addr);
}

DEFINE(int, getnameinfo, const struct sockaddr *address, socklen_t length, char *host,
       socklen_t host_size, char *service, socklen_t service_size, int flags)
{
    struct name name = name_at(address, length);

    if (!*name.text || !host || !host_size || (flags & NI_NUMERICHOST))
        return NEXT(getnameinfo)(address, length, host, host_size, service, service_size, flags);
    if (snprintf(host, host_size, "%s", name.text) >= (int)host_size)
        return EAI_OVERFLOW;
    if (!service || !service_size)
        return 0;
    return NEXT(getnameinfo)(address, length, NULL, 0, service, service_size, flags & ~NI_NAMEREQD);
}

/* Ends as the reentrant calls do. */
static int fill_entry(struct in_addr address, int family, struct hostent *entry, char *buffer,
                      size_t size, struct hostent **found, int *error)
{
    *found = NULL;
    *error = family == AF_INET ? NETDB_INTERNAL : NO_DATA;
    if (family != AF_INET)
        return 0;
    if (size < ENTRY_ROOM)
        return errno = ERANGE;

    struct entry_parts *parts =
        (void *)(buffer + -(uintptr_t)buffer % _Alignof(struct entry_parts));

    *parts = (struct entry_parts){{(char *)&parts->address}, {NULL}, address, name_of(address)};
    *entry = (struct hostent){parts->name.text, parts->aliases, AF_INET, sizeof(address),
                              parts->addresses};
    *found = entry;
    *error = NETDB_SUCCESS;
    return 0;
}

static struct hostent *fill_own_entry(struct in_addr address, int family)
{
    static VB_THREAD_LOCAL struct hostent entry;
    static VB_THREAD_LOCAL char buffer[ENTRY_ROOM];
    struct hostent *found;

    fill_entry(address, family, &entry, buffer, sizeof(buffer), &found, &h_errno);
    return found;
}

DEFINE(struct hostent *, gethostbyname, const char *name)
{
    struct in_addr address;

    return look_up(name, &address) ? fill_own_entry(address, AF_INET) : NEXT(gethostbyname)(name);
}

DEFINE(struct hostent *, gethostbyname2, const char *name, int family)
{
    struct in_addr address;

    return look_up(name, &address) ? fill_own_entry(address, family)
                                   : NEXT(gethostbyname2)(name, family);
}

DEFINE(int, gethostbyname_r, const char *name, struct hostent *entry, char *buffer, size_t size,
       struct hostent **found, int *error)
{
    struct in_addr address;

    return look_up(name, &address) ? fill_entry(address, AF_INET, entry, buffer, size, found, error)
                                   : NEXT(gethostbyname_r)(name, entry, buffer, size, found, error);
}

DEFINE(int, gethostbyname2_r, const char *name, int family, struct hostent *entry, char *buffer,
       size_t size, struct hostent **found, int *error)
{
    struct in_addr address;

    return look_up(name, &address)
               ? fill_entry(address, family, entry, buffer, size, found, error)
               : NEXT(gethostbyname2_r)(name, family, entry, buffer, size, found, error);
}

static bool is_hosts_address(const void *bytes, socklen_t length, int family,
                             struct in_addr *address)
{
    if (!bytes || family != AF_INET || length != sizeof(*address))
        return false;
    memcpy(address, bytes, sizeof(*address));
    return *name_of(*address).text;
}

DEFINE(struct hostent *, gethostbyaddr, const void *bytes, socklen_t length, int family)
{
    struct in_addr address;

    return is_hosts_address(bytes, length, family, &address)
               ? fill_own_entry(address, family)
               : NEXT(gethostbyaddr)(bytes, length, family);
}

DEFINE(int, gethostbyaddr_r, const void *bytes, socklen_t length, int family, struct hostent *entry,
       char *buffer, size_t size, struct hostent **found, int *error)
{
    struct in_addr address;

    return is_hosts_address(bytes, length, family, &address)
               ? fill_entry(address, family, entry, buffer, size, found, error)
               : NEXT(gethostbyaddr_r)(bytes, length, family, entry, buffer, size, found, error);
}

static struct name own_name(void)
{
    return name_of(vb_cluster_address(vb_cluster()->host, 0));
}

DEFINE(int, gethostname, char *name, size_t size)
{
    if (!vb_is_on_cluster_host(VB_CLUSTER_LOOPBACK))
        return NEXT(gethostname)(name, size);
    if ((size_t)snprintf(name, size, "%s", own_name().text) < size)
        return 0;
    errno = ENAMETOOLONG;
    return -1;
}

DEFINE(int, __gethostname_chk, char *name, size_t size, size_t room)
{
    return size <= room ? our_gethostname(name, size) : NEXT(__gethostname_chk)(name, size, room);
}

DEFINE(int, uname, struct utsname *system)
{
    int result = NEXT(uname)(system);

    if (result == 0 && vb_is_on_cluster_host(VB_CLUSTER_LOOPBACK))
        snprintf(system->nodename, sizeof(system->nodename), "%s", own_name().text);
    return result;
}
