#include "link/host.h"

#include <arpa/inet.h>
#include <errno.h>
#include <pthread.h>

#include "base/cluster.h"
#include "base/fd.h"
#include "base/fork.h"
#include "base/settings.h"
#include "base/system.h"
#include "link/interfaces.h"

static struct vb_home home;
static pthread_once_t home_found = PTHREAD_ONCE_INIT;

bool vb_ends_share_subnet(const struct vb_ends *ends, const struct vb_host *netmask)
{
    for (size_t i = 0; i < sizeof(netmask->ip); i++) {
        if ((ends->local.ip[i] ^ ends->remote.ip[i]) & netmask->ip[i])
            return false;
    }
    return true;
}

struct vb_host vb_host_of_ipv4(const void *address)
{
    struct vb_host host = {{[10] = 0xff, 0xff}};

    memcpy(&host.ip[VB_HOST_IPV4_AT], address, sizeof(struct in_addr));
    return host;
}

bool vb_host_is_wildcard(const struct vb_host *host)
{
    struct vb_host any_ipv4 = vb_host_of_ipv4(&(struct in_addr){INADDR_ANY});

    return vb_host_equals(host, &any_ipv4) || vb_host_equals(host, &(struct vb_host){0});
}

bool vb_host_is_loopback(const struct vb_host *host)
{
    return vb_host_is_ipv4(host) ? host->ip[VB_HOST_IPV4_AT] == IN_LOOPBACKNET
                                 : memcmp(host, &in6addr_loopback, sizeof(*host)) == 0;
}

bool vb_host_import(const struct sockaddr *address, struct vb_host *host)
{
    const char *bytes = (const char *)address;

    if (address->sa_family == AF_INET)
        *host = vb_host_of_ipv4(bytes + offsetof(struct sockaddr_in, sin_addr));
    else if (address->sa_family == AF_INET6)
        memcpy(host, bytes + offsetof(struct sockaddr_in6, sin6_addr), sizeof(*host));
    return address->sa_family == AF_INET || address->sa_family == AF_INET6;
}

socklen_t vb_host_export(const struct vb_host *host, uint16_t port,
                         struct sockaddr_storage *address)
{
    struct sockaddr_in ipv4 = {.sin_family = AF_INET, .sin_port = htons(port)};
    struct sockaddr_in6 ipv6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)};

    if (vb_host_is_ipv4(host)) {
        memcpy(&ipv4.sin_addr, &host->ip[VB_HOST_IPV4_AT], sizeof(ipv4.sin_addr));
        memcpy(address, &ipv4, sizeof(ipv4));
        return sizeof(ipv4);
    }
    memcpy(&ipv6.sin6_addr, host, sizeof(*host));
    ipv6.sin6_scope_id =
        vb_host_is_link_local(host) || host->ip[0] == 0xff ? vb_home()->interface_index : 0;
    memcpy(address, &ipv6, sizeof(ipv6));
    return sizeof(ipv6);
}

struct vb_host_text vb_host_format(const struct vb_host *host)
{
    struct vb_host_text result;

    if (vb_host_is_ipv4(host))
        inet_ntop(AF_INET, &host->ip[VB_HOST_IPV4_AT], result.text, sizeof(result.text));
    else
        inet_ntop(AF_INET6, host, result.text, sizeof(result.text));
    return result;
}

bool vb_host_of_entry(const struct ifaddrs *entry, struct vb_host *host)
{
    return entry->ifa_addr && (entry->ifa_flags & IFF_UP) && vb_host_import(entry->ifa_addr, host);
}

static bool parse_address(const char *text, struct vb_host *host)
{
    struct in_addr ipv4;

    if (inet_pton(AF_INET, text, &ipv4) != 1)
        return inet_pton(AF_INET6, text, host) == 1;
    *host = vb_host_of_ipv4(&ipv4);
    return true;
}

/* How well an address would do as the host's own: 0 for not at all. */
static unsigned merit_of(const struct ifaddrs *entry, const struct vb_host *host,
                         const char *listen)
{
    struct vb_host wanted;

    if (listen && parse_address(listen, &wanted))
        return vb_host_equals(host, &wanted);
    if (listen ? strcmp(entry->ifa_name, listen) != 0 : (entry->ifa_flags & IFF_LOOPBACK) != 0)
        return 0;
    if (vb_host_is_ipv4(host))
        return 3;
    /* Programs expect an IPv4 GID, which loopback can be until other hosts are to reach it. */
    if (!listen && !vb_settings()->secret_file && !vb_settings()->speaks_roce)
        return 0;
    return vb_host_is_link_local(host) ? 1 : 2;
}

struct vb_host vb_host_netmask_of(const struct ifaddrs *entry)
{
    struct vb_host netmask = {0};

    if (entry->ifa_netmask)
        vb_host_import(entry->ifa_netmask, &netmask);
    if (entry->ifa_addr->sa_family == AF_INET)
        memset(netmask.ip, 0xff, VB_HOST_IPV4_AT);
    return netmask;
}

static void settle_at(const struct ifaddrs *entry, struct vb_home *found)
{
    vb_host_import(entry->ifa_addr, &found->address);
    found->netmask = vb_host_netmask_of(entry);
    found->interface_index = vb_interface_index(entry->ifa_name);
}

bool vb_home_find(const char *listen, struct vb_home *found, char why[VB_SENTENCE_MAX])
{
    struct ifaddrs *all = vb_host_list_addresses();
    struct vb_host host;
    unsigned best = 0;
    char quoted[80];

    *found = (struct vb_home){.address = vb_host_of_ipv4((uint8_t[]){IN_LOOPBACKNET, 0, 0, 1}),
                              .interface_index = vb_interface_index("lo")};
    memset(found->netmask.ip, 0xff, VB_HOST_IPV4_AT + 1);
    for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
        unsigned merit = vb_host_of_entry(entry, &host) ? merit_of(entry, &host, listen) : 0;

        if (merit > best)
            settle_at(entry, found);
        best = VB_MAX(best, merit);
    }
    if (all)
        freeifaddrs(all);
    if (!listen)
        return true;

    bool is_address = parse_address(listen, &host);

    vb_quote(listen, quoted, sizeof(quoted));
    if (best)
        found->listening = is_address ? VB_LISTEN_ON_ADDRESS : VB_LISTEN_ON_INTERFACE;
    else if (is_address)
        vb_because(why, "%s is not an address of this host", quoted);
    else if (vb_interface_index(listen))
        vb_because(why, "interface %s is down, or has no IP address", quoted);
    else
        vb_because(why, "%s is neither an IP address nor an interface of this host", quoted);
    return best != 0;
}

/* The child may move to another network namespace. */
static void forget_home(void)
{
    home_found = (pthread_once_t)PTHREAD_ONCE_INIT;
}

static void find_home(void)
{
    char why[VB_SENTENCE_MAX];

    vb_on_fork(forget_home);
    if (!vb_home_find(vb_settings()->listen, &home, why))
        vb_home_find(NULL, &home, why);
}

const struct vb_home *vb_home(void)
{
    pthread_once(&home_found, find_home);
    return &home;
}

bool vb_host_is_local(const struct vb_host *host)
{
    if (vb_host_is_loopback(host) || vb_host_equals(host, &vb_home()->address))
        return true;

    struct ifaddrs *all = vb_host_list_addresses();
    struct vb_host own;
    bool found = false;

    for (const struct ifaddrs *entry = all; entry && !found; entry = entry->ifa_next)
        found = vb_host_of_entry(entry, &own) && vb_host_equals(&own, host);
    if (all)
        freeifaddrs(all);
    return found;
}

bool vb_host_is_roce_peer(const struct vb_host *host)
{
    return vb_subnets_have(&vb_settings()->roce_peers, host->ip);
}

bool vb_host_is_within_reach(const struct vb_host *host)
{
    return vb_settings()->secret_file || vb_host_is_roce_peer(host);
}

const char *vb_reach_advice(void)
{
    return vb_settings()->speaks_roce ? "list it in --peers, or " VB_SECRET_ADVICE
                                      : VB_SECRET_ADVICE;
}

/* Not the bare system call: a cluster without namespaces has its addresses made real on the way. */
bool vb_host_connect(int fd, const struct sockaddr_storage *address, socklen_t length)
{
    int cancelling;

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancelling);

    bool is_connected = connect(fd, (const struct sockaddr *)address, length) == 0;

    pthread_setcancelstate(cancelling, NULL);
    return is_connected;
}

bool vb_host_is_in_cluster(const struct vb_host *host, unsigned *number, unsigned *rail)
{
    struct in_addr address;

    memcpy(&address, &host->ip[VB_HOST_IPV4_AT], sizeof(address));
    return vb_host_is_ipv4(host) && vb_cluster_locate(address, number, rail);
}

int vb_host_source_for(const struct vb_host *destination, struct vb_host *source)
{
    struct sockaddr_storage address;
    socklen_t length = vb_host_export(destination, vb_settings()->port, &address);
    /* Connecting a datagram socket consults the routes, and sends nothing. */
    int fd = vb_fd_make(socket(address.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    bool routed = fd >= 0 && vb_host_connect(fd, &address, length) &&
                  getsockname(fd, (struct sockaddr *)&address, &length) == 0;
    int error = routed ? 0 : errno;

    vb_fd_close(fd);
    if (routed)
        vb_host_import((struct sockaddr *)&address, source);
    if (routed && vb_home()->listening == VB_LISTEN_ON_ADDRESS &&
        vb_host_is_ipv4(&vb_home()->address) == vb_host_is_ipv4(destination))
        *source = vb_home()->address;
    return error;
}
