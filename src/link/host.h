/* Hosts, which are network namespaces and are known by their IP addresses. */
#pragma once

#include <ifaddrs.h>
#include <netinet/in.h>
#include <string.h>

#include "base/report.h"

/* An IPv6 address, or an IPv4 address mapped into one. */
struct vb_host {
    uint8_t ip[16];
};

#define VB_HOST_IPV4_AT 12

static inline bool vb_host_equals(const struct vb_host *one, const struct vb_host *other)
{
    return memcmp(one, other, sizeof(*one)) == 0;
}

/* The two addresses that traffic goes by. A wildcard as `local` leaves that to the kernel. */
struct vb_ends {
    struct vb_host local;
    struct vb_host remote;
};

bool vb_ends_share_subnet(const struct vb_ends *ends, const struct vb_host *netmask);

static inline bool vb_host_is_ipv4(const struct vb_host *host)
{
    return memcmp(host->ip, &(struct vb_host){{[10] = 0xff, 0xff}}, VB_HOST_IPV4_AT) == 0;
}

static inline bool vb_host_is_link_local(const struct vb_host *host)
{
    return host->ip[0] == 0xfe && (host->ip[1] & 0xc0) == 0x80;
}

bool vb_host_is_loopback(const struct vb_host *host);
bool vb_host_is_wildcard(const struct vb_host *host);
struct vb_host vb_host_of_ipv4(const void *address);

/* Returns false unless the address is of AF_INET or AF_INET6. */
bool vb_host_import(const struct sockaddr *address, struct vb_host *host);

/* Gives the length. A link-local address or a group gets the interface of the host's own. */
socklen_t vb_host_export(const struct vb_host *host, uint16_t port,
                         struct sockaddr_storage *address);

struct vb_host_text {
    char text[INET6_ADDRSTRLEN];
};

/* For messages. The string lasts until the end of the statement. */
#define vb_host_text(host) (vb_host_format(host).text)

struct vb_host_text vb_host_format(const struct vb_host *host);

/* The address that this host goes by. */
struct vb_home {
    struct vb_host address;
    struct vb_host netmask;
    uint32_t interface_index;
    enum {
        VB_LISTEN_EVERYWHERE,
        VB_LISTEN_ON_INTERFACE,
        VB_LISTEN_ON_ADDRESS
    } listening;
};

/* Looks for what --listen names, or with NULL for the default. On failure `why` gets a clause. */
bool vb_home_find(const char *listen, struct vb_home *home, char why[VB_SENTENCE_MAX]);

/* As it was at the first call in this process. If the setting is wrong it is the default. */
const struct vb_home *vb_home(void);

static inline struct vb_host vb_host_own(void)
{
    return vb_home()->address;
}

/* Whether an address is one of this host's at present. It may have to ask the kernel. */
bool vb_host_is_local(const struct vb_host *host);

/* Whether --peers lists it. */
bool vb_host_is_roce_peer(const struct vb_host *host);

/* Whether another host may be spoken to at all: by RoCE, or with the secret. */
bool vb_host_is_within_reach(const struct vb_host *host);

/* As connect(2), but no cancellation point. False and errno on failure. */
bool vb_host_connect(int fd, const struct sockaddr_storage *address, socklen_t length);

/* As vb_cluster_locate(). */
bool vb_host_is_in_cluster(const struct vb_host *host, unsigned *number, unsigned *rail);

/* Which of this host's addresses the routes pick for another. Returns 0 or an errno value. */
int vb_host_source_for(const struct vb_host *destination, struct vb_host *source);

/* Returns false unless the entry is an IP address of an interface that is up. */
bool vb_host_of_entry(const struct ifaddrs *entry, struct vb_host *host);

/* The netmask of such an entry. That of IPv4 covers the prefix that maps it too. */
struct vb_host vb_host_netmask_of(const struct ifaddrs *entry);

/* What to tell a user who aims at another host without the secret. */
#define VB_SECRET_ADVICE "run both ends with one --key, which verbatim keygen makes"

/* The same, for traffic that RoCE could carry too. */
const char *vb_reach_advice(void);
