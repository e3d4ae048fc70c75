#include "link/interfaces.h"

#include <errno.h>
#include <linux/rtnetlink.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>

#include "base/cluster.h"
#include "base/fd.h"
#include "base/system.h"

/* The kernel fills no datagram of a dump beyond this, for a reader that never offers more. */
#define DATAGRAM_MAX 8192

union ip_address {
    struct sockaddr any;
    struct sockaddr_in ipv4;
    struct sockaddr_in6 ipv6;
};

struct listed {
    struct ifaddrs entry;
    struct ifreq interface;
    union ip_address address;
    union ip_address netmask;
};

struct listing {
    struct listed *all; /* one block, as freeifaddrs() expects */
    size_t count;
    int fd; /* to ask about interfaces on */
};

/* On a cluster without namespaces the loader answers libc's calls, and opens nothing. */
static bool is_pretended(void)
{
    return vb_is_on_cluster_host(VB_CLUSTER_LOOPBACK);
}

static int open_any_socket(void)
{
    return vb_fd_make(syscall(SYS_socket, AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
}

static bool ask(unsigned long command, struct ifreq *request)
{
    int fd = open_any_socket();
    bool is_answered = fd >= 0 && syscall(SYS_ioctl, fd, command, request) == 0;

    vb_fd_close(fd);
    return is_answered;
}

uint32_t vb_interface_index(const char *name)
{
    struct ifreq request = {0};

    if (is_pretended())
        return if_nametoindex(name);
    if (snprintf(request.ifr_name, IF_NAMESIZE, "%s", name) >= IF_NAMESIZE) {
        errno = ENODEV;
        return 0;
    }
    return ask(SIOCGIFINDEX, &request) ? (uint32_t)request.ifr_ifindex : 0;
}

char *vb_interface_name(uint32_t index, char name[IF_NAMESIZE])
{
    struct ifreq request = {.ifr_ifindex = (int)index};

    if (is_pretended())
        return if_indextoname(index, name);
    return ask(SIOCGIFNAME, &request) ? memcpy(name, request.ifr_name, IF_NAMESIZE) : NULL;
}

static uint8_t *bytes_of(union ip_address *address)
{
    return address->any.sa_family == AF_INET ? (uint8_t *)&address->ipv4.sin_addr
                                             : address->ipv6.sin6_addr.s6_addr;
}

/* Returns false for what is no IP address, or is on an interface that has just gone. */
static bool read_address(struct nlmsghdr *header, int fd, struct listed *listed)
{
    struct ifaddrmsg *body = NLMSG_DATA(header);
    size_t size = body->ifa_family == AF_INET ? sizeof(struct in_addr) : sizeof(struct in6_addr);
    int left = (int)IFA_PAYLOAD(header);
    const void *address = NULL;

    *listed = (struct listed){.interface.ifr_ifindex = (int)body->ifa_index};
    if ((body->ifa_family != AF_INET && body->ifa_family != AF_INET6) ||
        syscall(SYS_ioctl, fd, SIOCGIFNAME, &listed->interface) != 0 ||
        syscall(SYS_ioctl, fd, SIOCGIFFLAGS, &listed->interface) != 0)
        return false;
    for (struct rtattr *each = IFA_RTA(body); RTA_OK(each, left); each = RTA_NEXT(each, left)) {
        /* Where both are given, IFA_ADDRESS is the far end of a point-to-point link. */
        if (each->rta_type == IFA_LOCAL || (each->rta_type == IFA_ADDRESS && !address))
            address = RTA_DATA(each);
        else if (each->rta_type == IFA_LABEL)
            snprintf(listed->interface.ifr_name, IF_NAMESIZE, "%s", (const char *)RTA_DATA(each));
    }
    if (!address)
        return false;
    listed->address.any.sa_family = listed->netmask.any.sa_family = body->ifa_family;
    memcpy(bytes_of(&listed->address), address, size);
    for (size_t bit = 0; bit < body->ifa_prefixlen && bit < 8 * size; bit++)
        bytes_of(&listed->netmask)[bit / 8] |= (uint8_t)(0x80 >> bit % 8);
    return true;
}

static bool add_address(struct listing *listing, struct nlmsghdr *header)
{
    struct listed *all = reallocarray(listing->all, listing->count + 1, sizeof(*all));

    if (!all)
        return false;
    listing->all = all;
    listing->count += read_address(header, listing->fd, &all[listing->count]);
    return true;
}

/* Reading one datagram has the kernel make the next, so this never waits. */
static bool read_dump(int netlink, struct listing *listing, struct nlmsghdr *datagram)
{
    for (;;) {
        long left =
            syscall(SYS_recvfrom, netlink, datagram, DATAGRAM_MAX, MSG_DONTWAIT, NULL, NULL);

        if (left <= 0)
            return false;
        for (struct nlmsghdr *each = datagram; NLMSG_OK(each, left);
             each = NLMSG_NEXT(each, left)) {
            if (each->nlmsg_type != RTM_NEWADDR)
                return each->nlmsg_type == NLMSG_DONE;
            if (!add_address(listing, each))
                return false;
        }
    }
}

static bool dump_addresses(struct listing *listing)
{
    const struct {
        struct nlmsghdr header;
        struct ifaddrmsg body;
    } request = {{sizeof(request), RTM_GETADDR, NLM_F_REQUEST | NLM_F_DUMP}};
    struct nlmsghdr *datagram = calloc(1, DATAGRAM_MAX);
    int netlink =
        vb_fd_make(syscall(SYS_socket, AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE));
    bool is_whole = datagram && netlink >= 0 &&
                    syscall(SYS_sendto, netlink, &request, sizeof(request), 0, NULL, 0) > 0 &&
                    read_dump(netlink, listing, datagram);

    vb_fd_close(netlink);
    free(datagram);
    return is_whole;
}

struct ifaddrs *vb_host_list_addresses(void)
{
    struct ifaddrs *first = NULL;

    if (is_pretended())
        return getifaddrs(&first) == 0 ? first : NULL;

    struct listing listing = {.fd = open_any_socket()};
    bool is_whole = listing.fd >= 0 && dump_addresses(&listing);

    vb_fd_close(listing.fd);
    if (!is_whole || !listing.count) {
        free(listing.all);
        /* An empty list is one entry without an address, so that it differs from a failure. */
        return is_whole ? calloc(1, sizeof(*first)) : NULL;
    }
    for (size_t i = listing.count; i--;) {
        struct listed *listed = &listing.all[i];

        listed->entry = (struct ifaddrs){first, listed->interface.ifr_name,
                                         (unsigned short)listed->interface.ifr_flags,
                                         &listed->address.any, &listed->netmask.any};
        first = &listed->entry;
    }
    return first;
}
