#include "loader/host/lanes.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "base/cluster.h"
#include "base/system.h"

/* After the rails. A host's only IPv6 address is ::1, so an IPv6-only wildcard is that too. */
enum lane {
    LANE_LOCALHOST = VB_MAX_RAILS,
    LANE_LOCALHOST6,
    LANE_WILDCARD,
    LANE_COUNT,
};

/* A port has a byte for each lane. None is cleared at a close, only by a later bind. */
enum mark {
    MARK_NONE,
    MARK_IPV4,
    MARK_IPV6, /* and IPv4 as well, in the wildcard's lane */
};

struct place {
    unsigned host;
    unsigned lane;
};

/* For an answer from a socket that is bound to the wildcard, to one that is too. */
static _Atomic uint8_t last_lane_to[VB_MAX_HOSTS + 1];

bool vb_lanes_import(const void *address, socklen_t length, union vb_ip_address *copy)
{
    if (!address || length < sizeof(copy->ipv4) || !vb_is_on_cluster_host(VB_CLUSTER_LOOPBACK))
        return false;
    *copy = (union vb_ip_address){.ipv6 = {0}};
    memcpy(copy, address, VB_MIN(length, sizeof(*copy)));
    return copy->any.sa_family == AF_INET ||
           (copy->any.sa_family == AF_INET6 && length >= sizeof(copy->ipv6));
}

static bool is_ipv6(const union vb_ip_address *address)
{
    return address->any.sa_family == AF_INET6;
}

/* Returns false unless it is an IPv4 address, or one that is mapped into IPv6. */
static bool get_ipv4(const union vb_ip_address *address, struct in_addr *ip)
{
    if (!is_ipv6(address))
        *ip = address->ipv4.sin_addr;
    else
        ip->s_addr = address->ipv6.sin6_addr.s6_addr32[3];
    return !is_ipv6(address) || IN6_IS_ADDR_V4MAPPED(&address->ipv6.sin6_addr);
}

static void set_ipv4(union vb_ip_address *address, struct in_addr ip)
{
    if (!is_ipv6(address))
        address->ipv4.sin_addr = ip;
    else
        address->ipv6.sin6_addr = (struct in6_addr){.s6_addr32 = {0, 0, htonl(0xffff), ip.s_addr}};
}

/* Both families have it in the same place. */
static uint16_t port_of(const union vb_ip_address *address)
{
    return ntohs(address->ipv4.sin_port);
}

/* Returns false for an address that is not the cluster's, and is left as it is. */
static bool parse_seeming(const union vb_ip_address *address, struct place *place)
{
    struct in_addr ip;

    place->host = vb_cluster()->host;
    if (!get_ipv4(address, &ip)) {
        bool is_wildcard = IN6_IS_ADDR_UNSPECIFIED(&address->ipv6.sin6_addr);

        place->lane = is_wildcard ? LANE_WILDCARD : LANE_LOCALHOST6;
        return is_wildcard || IN6_IS_ADDR_LOOPBACK(&address->ipv6.sin6_addr);
    }
    place->lane = ip.s_addr == htonl(INADDR_ANY) ? LANE_WILDCARD : LANE_LOCALHOST;
    return ip.s_addr == htonl(INADDR_ANY) || ip.s_addr == htonl(INADDR_LOOPBACK) ||
           vb_cluster_locate(ip, &place->host, &place->lane);
}

static void set_seeming(union vb_ip_address *address, struct place place)
{
    if (place.lane < VB_MAX_RAILS)
        set_ipv4(address, vb_cluster_address(place.host, place.lane));
    else if (is_ipv6(address) && place.lane != LANE_LOCALHOST)
        address->ipv6.sin6_addr = place.lane == LANE_WILDCARD ? in6addr_any : in6addr_loopback;
    else
        set_ipv4(address, (struct in_addr){
                              htonl(place.lane == LANE_WILDCARD ? INADDR_ANY : INADDR_LOOPBACK)});
}

static uint32_t real_network(void)
{
    return IN_LOOPBACKNET << 8 | vb_cluster()->loopback_block;
}

static bool parse_real(const union vb_ip_address *address, struct place *place)
{
    struct in_addr ip;

    if (!get_ipv4(address, &ip) || ntohl(ip.s_addr) >> 16 != real_network())
        return false;
    *place = (struct place){ntohl(ip.s_addr) & UINT8_MAX, ntohl(ip.s_addr) >> 8 & UINT8_MAX};
    return place->host - 1 < vb_cluster()->host_count && place->lane < LANE_COUNT;
}

static void set_real(union vb_ip_address *address, struct place place)
{
    set_ipv4(address, (struct in_addr){htonl(real_network() << 16 | place.lane << 8 | place.host)});
}

/* `call` is SYS_getsockname or SYS_getpeername. */
static bool ask_address(long call, int fd, union vb_ip_address *address)
{
    *address = (union vb_ip_address){.ipv6 = {0}};
    return syscall(call, fd, address, &(socklen_t){sizeof(*address)}) == 0 &&
           (address->any.sa_family == AF_INET || is_ipv6(address));
}

static int get_option(int fd, int level, int name)
{
    int value = 0;

    syscall(SYS_getsockopt, fd, level, name, &value, &(socklen_t){sizeof(value)});
    return value;
}

static void set_option(int fd, int level, int name, int value)
{
    syscall(SYS_setsockopt, fd, level, name, &value, sizeof(value));
}

static bool is_stream(int fd)
{
    return get_option(fd, SOL_SOCKET, SO_TYPE) == SOCK_STREAM;
}

/* The file is opened each time, since programs close descriptors that they did not open. */
static int open_marks(unsigned host, int mode)
{
    return (int)syscall(SYS_openat, AT_FDCWD, vb_cluster_path(host, VB_PORTS_FILE),
                        mode | O_CLOEXEC);
}

static uint64_t offset_of_marks(int fd, uint16_t port)
{
    return (2 * (uint64_t)port + is_stream(fd)) * LANE_COUNT;
}

/* Of a port for sockets of the same type as `fd`. */
static void read_marks(int fd, unsigned host, uint16_t port, uint8_t marks[LANE_COUNT])
{
    int file = open_marks(host, O_RDONLY);

    memset(marks, MARK_NONE, LANE_COUNT);
    if (file < 0)
        return;
    vb_read_at(file, marks, LANE_COUNT, offset_of_marks(fd, port));
    vb_close(file);
}

static void write_mark(int fd, uint16_t port, unsigned lane, enum mark mark)
{
    int file = open_marks(vb_cluster()->host, O_WRONLY);

    if (file < 0)
        return;
    vb_write_at(file, &(uint8_t){mark}, 1, offset_of_marks(fd, port) + lane);
    vb_close(file);
}

/*
 * Whether a socket of the same type as `fd` would be refused a port in one of this host's lanes.
 * `as_it_is` gives it the same options for sharing. Without, it finds any socket that is in use.
 */
static bool is_taken(int fd, unsigned lane, uint16_t port, bool as_it_is)
{
    union vb_ip_address address = {.ipv4 = {AF_INET, htons(port)}};
    int probe = (int)syscall(SYS_socket, AF_INET,
                             (is_stream(fd) ? SOCK_STREAM : SOCK_DGRAM) | SOCK_CLOEXEC, 0);

    if (probe < 0)
        return false;
    set_real(&address, (struct place){vb_cluster()->host, lane});
    set_option(probe, SOL_SOCKET, SO_REUSEADDR,
               as_it_is ? get_option(fd, SOL_SOCKET, SO_REUSEADDR) : is_stream(fd));
    set_option(probe, SOL_SOCKET, SO_REUSEPORT,
               as_it_is && get_option(fd, SOL_SOCKET, SO_REUSEPORT));

    bool is_refused =
        syscall(SYS_bind, probe, &address, sizeof(address.ipv4)) != 0 && errno == EADDRINUSE;

    vb_close(probe);
    return is_refused;
}

static enum mark mark_of(const union vb_ip_address *address)
{
    return is_ipv6(address) ? MARK_IPV6 : MARK_IPV4;
}

static bool wildcard_covers(enum mark wildcard, unsigned lane)
{
    return lane != LANE_WILDCARD && (lane == LANE_LOCALHOST6 ? wildcard == MARK_IPV6 : wildcard);
}

/* The kernel sees no conflict between the wildcard and an address, since they are two addresses. */
static bool is_in_conflict(int fd, const union vb_ip_address *address, unsigned own_lane)
{
    uint8_t marks[LANE_COUNT];

    read_marks(fd, vb_cluster()->host, port_of(address), marks);
    if (own_lane != LANE_WILDCARD)
        return wildcard_covers(marks[LANE_WILDCARD], own_lane) &&
               is_taken(fd, LANE_WILDCARD, port_of(address), true);
    for (unsigned lane = 0; lane < LANE_COUNT; lane++) {
        if (marks[lane] && wildcard_covers(mark_of(address), lane) &&
            is_taken(fd, lane, port_of(address), true))
            return true;
    }
    return false;
}

/* An address of the cluster's range that no host has. It must never reach the machine's network. */
static bool is_vacant(const union vb_ip_address *address)
{
    struct in_addr ip;

    return get_ipv4(address, &ip) && vb_cluster_spans(ip);
}

int vb_lanes_prepare_bind(int fd, union vb_ip_address *address)
{
    int saved_errno = errno;
    struct place place;

    if (!parse_seeming(address, &place))
        return is_vacant(address) ? EADDRNOTAVAIL : 0;
    if (place.host != vb_cluster()->host)
        return EADDRNOTAVAIL;
    if (place.lane == LANE_WILDCARD && is_ipv6(address) &&
        get_option(fd, IPPROTO_IPV6, IPV6_V6ONLY))
        place.lane = LANE_LOCALHOST6;
    if (port_of(address) && is_in_conflict(fd, address, place.lane))
        return EADDRINUSE;
    if (place.lane == LANE_LOCALHOST6)
        set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    set_real(address, place);
    errno = saved_errno;
    return 0;
}

/* The marks of sockets that are gone would lead callers past the wildcard. */
static void clear_stale_marks(int fd, uint16_t port)
{
    uint8_t marks[LANE_COUNT];

    read_marks(fd, vb_cluster()->host, port, marks);
    for (unsigned lane = 0; lane < LANE_WILDCARD; lane++) {
        if (marks[lane] && !is_taken(fd, lane, port, false))
            write_mark(fd, port, lane, MARK_NONE);
    }
}

void vb_lanes_note_bind(int fd)
{
    union vb_ip_address own;
    int saved_errno = errno;
    struct place place;

    if (ask_address(SYS_getsockname, fd, &own) && parse_real(&own, &place) && port_of(&own)) {
        if (place.lane == LANE_WILDCARD)
            clear_stale_marks(fd, port_of(&own));
        write_mark(fd, port_of(&own), place.lane, mark_of(&own));
    }
    errno = saved_errno;
}

/* The kernel would pick 127.0.0.1, and the peer could not tell which host that is. */
static void bind_if_unbound(int fd, unsigned lane)
{
    union vb_ip_address own;
    struct place place;

    if (!ask_address(SYS_getsockname, fd, &own) || port_of(&own) || !parse_seeming(&own, &place) ||
        place.lane != LANE_WILDCARD)
        return;
    /* As without a bind, connections to different peers may share a port. */
    if (is_stream(fd))
        set_option(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
    set_real(&own, (struct place){vb_cluster()->host, lane});
    if (syscall(SYS_bind, fd, &own, sizeof(own)) == 0)
        vb_lanes_note_bind(fd);
}

int vb_lanes_aim(int fd, union vb_ip_address *destination, bool connects)
{
    uint8_t marks[LANE_COUNT];
    int saved_errno = errno;
    struct in_addr ip;
    struct place place;

    if (!parse_seeming(destination, &place))
        return is_vacant(destination) ? EHOSTUNREACH : 0;
    if (place.lane == LANE_WILDCARD)
        place.lane = get_ipv4(destination, &ip) ? LANE_LOCALHOST : LANE_LOCALHOST6;
    if (place.lane == LANE_LOCALHOST6)
        set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    bind_if_unbound(fd, connects ? place.lane : LANE_WILDCARD);
    vb_store_relaxed(&last_lane_to[place.host], (uint8_t)place.lane);
    read_marks(fd, place.host, port_of(destination), marks);
    if (!marks[place.lane] && wildcard_covers(marks[LANE_WILDCARD], place.lane))
        place.lane = LANE_WILDCARD;
    set_real(destination, place);
    errno = saved_errno;
    return 0;
}

/* An end that is bound to the wildcard seems to be in the lane of the other end. */
static unsigned lane_between(const union vb_ip_address *other_end, unsigned peer_host)
{
    struct place other;

    if (parse_real(other_end, &other) && other.lane != LANE_WILDCARD)
        return other.lane;
    return vb_load_relaxed(&last_lane_to[peer_host]);
}

void vb_lanes_reveal_own(int fd, void *address, socklen_t length)
{
    union vb_ip_address own;
    union vb_ip_address peer;
    int saved_errno = errno;
    struct place place;
    struct place far;

    if (!vb_lanes_import(address, length, &own) || !parse_real(&own, &place))
        return;
    if (place.lane == LANE_WILDCARD && ask_address(SYS_getpeername, fd, &peer))
        place.lane = parse_real(&peer, &far) ? lane_between(&peer, far.host) : 0;
    set_seeming(&own, place);
    memcpy(address, &own, VB_MIN(length, sizeof(own)));
    errno = saved_errno;
}

void vb_lanes_reveal_peer(int fd, void *address, socklen_t length)
{
    union vb_ip_address own;
    union vb_ip_address peer;
    struct place place;

    if (!vb_lanes_import(address, length, &peer) || !parse_real(&peer, &place))
        return;
    if (place.lane == LANE_WILDCARD)
        place.lane = ask_address(SYS_getsockname, fd, &own) ? lane_between(&own, place.host) : 0;
    set_seeming(&peer, place);
    memcpy(address, &peer, VB_MIN(length, sizeof(peer)));
}
