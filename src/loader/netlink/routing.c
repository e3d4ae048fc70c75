#include "loader/netlink/routing.h"

#include <errno.h>
#include <net/if.h>

#include <linux/if.h>
#include <linux/rtnetlink.h>

#include "loader/host/seeming.h"

#define LOOPBACK_MTU 65536
#define LOOPBACK_PREFIX_LENGTH 8
/* The low bits of a type say whether it makes, deletes, gets or sets. */
#define TYPE_VERB_MASK 3

static bool is_loopback(const struct vb_seeming_interface *interface)
{
    return interface->index == VB_LOOPBACK_INDEX;
}

static void put_link(struct vb_exchange *exchange, unsigned index)
{
    struct vb_seeming_interface interface = vb_seeming_at(index);
    struct ifinfomsg link = {
        .ifi_type = interface.type,
        .ifi_index = (int)index,
        .ifi_flags = interface.flags | IFF_LOWER_UP,
    };
    size_t start = vb_reply_begin_with(exchange, RTM_NEWLINK, &link, sizeof(link));

    vb_put_text(exchange, IFLA_IFNAME, interface.name);
    vb_put_u32(exchange, IFLA_TXQLEN, 0);
    vb_put_u8(exchange, IFLA_OPERSTATE, is_loopback(&interface) ? IF_OPER_UNKNOWN : IF_OPER_UP);
    vb_put_u32(exchange, IFLA_MTU, is_loopback(&interface) ? LOOPBACK_MTU : VB_RAIL_MTU);
    vb_put(exchange, IFLA_ADDRESS, &interface.mac, sizeof(interface.mac));
    vb_reply_end(exchange, start);
}

static int get_links(struct vb_exchange *exchange)
{
    struct ifinfomsg wanted;
    size_t size;

    vb_request_take_fixed(exchange, &wanted, sizeof(wanted));
    for (unsigned index = 1; vb_is_dump(exchange) && index <= vb_seeming_count(); index++)
        put_link(exchange, index);
    if (vb_is_dump(exchange))
        return 0;

    const char *name = vb_request_find(exchange, IFLA_IFNAME, &size);
    unsigned index = name ? vb_seeming_index_of(name, size) : (unsigned)wanted.ifi_index;

    if (index - 1 >= vb_seeming_count())
        return ENODEV;
    put_link(exchange, index);
    return 0;
}

static void put_address(struct vb_exchange *exchange, unsigned index)
{
    struct vb_seeming_interface interface = vb_seeming_at(index);
    struct ifaddrmsg address = {
        .ifa_family = AF_INET,
        .ifa_prefixlen = is_loopback(&interface) ? LOOPBACK_PREFIX_LENGTH : VB_RAIL_PREFIX_LENGTH,
        .ifa_flags = IFA_F_PERMANENT,
        .ifa_scope = is_loopback(&interface) ? RT_SCOPE_HOST : RT_SCOPE_UNIVERSE,
        .ifa_index = index,
    };
    size_t start = vb_reply_begin_with(exchange, RTM_NEWADDR, &address, sizeof(address));

    vb_put_u32(exchange, IFA_ADDRESS, interface.address.sin_addr.s_addr);
    vb_put_u32(exchange, IFA_LOCAL, interface.address.sin_addr.s_addr);
    if (!is_loopback(&interface))
        vb_put_u32(exchange, IFA_BROADCAST, interface.broadcast.sin_addr.s_addr);
    vb_put_text(exchange, IFA_LABEL, interface.name);
    vb_reply_end(exchange, start);
}

static bool includes_ipv4(uint8_t family)
{
    return family == AF_UNSPEC || family == AF_INET;
}

static int get_addresses(struct vb_exchange *exchange)
{
    struct ifaddrmsg wanted;

    if (!vb_is_dump(exchange))
        return EOPNOTSUPP;
    vb_request_take_fixed(exchange, &wanted, sizeof(wanted));
    for (unsigned index = 1; includes_ipv4(wanted.ifa_family) && index <= vb_seeming_count();
         index++)
        put_address(exchange, index);
    return 0;
}

static void put_route(struct vb_exchange *exchange, in_addr_t destination, uint8_t bits,
                      unsigned index, in_addr_t source)
{
    bool is_local = index == VB_LOOPBACK_INDEX;
    struct rtmsg route = {
        .rtm_family = AF_INET,
        .rtm_dst_len = bits,
        .rtm_table = RT_TABLE_MAIN,
        .rtm_protocol = vb_is_dump(exchange) ? RTPROT_KERNEL : RTPROT_UNSPEC,
        .rtm_scope = vb_is_dump(exchange) ? RT_SCOPE_LINK : RT_SCOPE_UNIVERSE,
        .rtm_type = is_local ? RTN_LOCAL : RTN_UNICAST,
    };
    size_t start = vb_reply_begin_with(exchange, RTM_NEWROUTE, &route, sizeof(route));

    vb_put_u32(exchange, RTA_TABLE, RT_TABLE_MAIN);
    vb_put_u32(exchange, RTA_DST, destination);
    vb_put_u32(exchange, RTA_OIF, index);
    vb_put_u32(exchange, RTA_PREFSRC, source);
    vb_reply_end(exchange, start);
}

static void put_rail_route(struct vb_exchange *exchange, in_addr_t destination, uint8_t bits,
                           unsigned rail)
{
    put_route(exchange, destination, bits, VB_FIRST_RAIL_INDEX + rail,
              vb_cluster_address(vb_cluster()->host, rail).s_addr);
}

/* As `ip route get`. */
static int look_up_route(struct vb_exchange *exchange)
{
    struct in_addr destination;
    unsigned host;
    unsigned rail;

    if (!vb_request_u32(exchange, RTA_DST, &destination.s_addr))
        return ENETUNREACH;

    bool is_hosts = vb_cluster_locate(destination, &host, &rail);

    if (is_hosts && host != vb_cluster()->host)
        put_rail_route(exchange, destination.s_addr, 32, rail);
    else if (is_hosts || ntohl(destination.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET)
        put_route(exchange, destination.s_addr, 32, VB_LOOPBACK_INDEX, destination.s_addr);
    else
        return ENETUNREACH;
    return 0;
}

static int get_routes(struct vb_exchange *exchange)
{
    struct rtmsg wanted;

    vb_request_take_fixed(exchange, &wanted, sizeof(wanted));
    if (!vb_is_dump(exchange))
        return look_up_route(exchange);
    for (unsigned rail = 0; includes_ipv4(wanted.rtm_family) && rail < vb_cluster()->rail_count;
         rail++)
        put_rail_route(exchange, vb_cluster_address(0, rail).s_addr, VB_RAIL_PREFIX_LENGTH, rail);
    return 0;
}

int vb_routing_answer(struct vb_exchange *exchange)
{
    switch (exchange->header.nlmsg_type) {
    case RTM_GETLINK:
        return get_links(exchange);
    case RTM_GETADDR:
        return get_addresses(exchange);
    case RTM_GETROUTE:
        return get_routes(exchange);
    default:
        if ((exchange->header.nlmsg_type & TYPE_VERB_MASK) != (RTM_GETLINK & TYPE_VERB_MASK))
            return EPERM;
        /* There are no neighbours, rules or queueing disciplines to list. */
        return vb_is_dump(exchange) ? 0 : EOPNOTSUPP;
    }
}
