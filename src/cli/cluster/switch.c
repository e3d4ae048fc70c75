#include "cli/cluster/switch.h"

#include <errno.h>
#include <net/if.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <linux/if.h>
#include <linux/veth.h>

#include "base/clock.h"
#include "base/cluster.h"
#include "cli/cluster/namespaces.h"
#include "cli/cluster/netlink.h"

/* The bridges' place among the hosts' numbers. */
#define GATEWAY 254
/* Above those of the tunnels that the kernel may put in every namespace. */
#define FIRST_OWN_INDEX 1000
#define CARRIER_TIMEOUT (10 * VB_SECOND)
#define CARRIER_POLL (200 * VB_MICROSECOND)
#define NEW (NLM_F_CREATE | NLM_F_EXCL)
#define IPV4_SETTINGS "/proc/sys/net/ipv4/"

_Static_assert(GATEWAY > VB_MAX_HOSTS, "the gateway is no host");

static int keepers_socket = -1;

int vb_switch_socket(void)
{
    return keepers_socket;
}

/* The index of a host's port in the keeper's namespace, or with GATEWAY of the bridge. */
static int index_of(unsigned host, unsigned rail)
{
    return (int)(FIRST_OWN_INDEX + host * VB_MAX_RAILS + rail);
}

static bool set_up(int socket, int index)
{
    struct ifinfomsg link = {.ifi_index = index, IFF_UP, IFF_UP};
    struct vb_nl_message message;

    vb_nl_begin(&message, RTM_SETLINK, 0, &link, sizeof(link));
    return vb_nl_submit(socket, &message);
}

static bool add_address(int socket, int index, unsigned host, unsigned rail, uint32_t flags)
{
    struct ifaddrmsg fixed = {AF_INET, VB_RAIL_PREFIX_LENGTH, .ifa_index = (uint32_t)index};
    struct vb_nl_message message;

    vb_nl_begin(&message, RTM_NEWADDR, NEW, &fixed, sizeof(fixed));
    vb_nl_add_u32(&message, IFA_LOCAL, vb_cluster_address(host, rail).s_addr);
    vb_nl_add_u32(&message, IFA_BROADCAST, vb_cluster_address(UINT8_MAX, rail).s_addr);
    vb_nl_add_u32(&message, IFA_FLAGS, flags);
    return vb_nl_submit(socket, &message);
}

static bool add_neighbour(int socket, int index, unsigned host, unsigned rail)
{
    struct ndmsg fixed = {AF_INET, .ndm_ifindex = index, NUD_PERMANENT};
    struct vb_mac mac = vb_cluster_mac(host, rail);
    struct vb_nl_message message;

    vb_nl_begin(&message, RTM_NEWNEIGH, NLM_F_CREATE | NLM_F_REPLACE, &fixed, sizeof(fixed));
    vb_nl_add_u32(&message, NDA_DST, vb_cluster_address(host, rail).s_addr);
    vb_nl_add(&message, NDA_LLADDR, &mac, sizeof(mac));
    return vb_nl_submit(socket, &message);
}

/* A `gateway` of 0 means that the destinations are on the link. */
static bool add_route(int socket, int index, in_addr_t destination, uint8_t bits, in_addr_t gateway)
{
    struct rtmsg fixed = {
        .rtm_family = AF_INET,
        .rtm_dst_len = bits,
        .rtm_table = RT_TABLE_MAIN,
        .rtm_protocol = RTPROT_BOOT,
        .rtm_scope = gateway ? RT_SCOPE_UNIVERSE : RT_SCOPE_LINK,
        .rtm_type = RTN_UNICAST,
        .rtm_flags = gateway ? RTNH_F_ONLINK : 0,
    };
    struct vb_nl_message message;

    vb_nl_begin(&message, RTM_NEWROUTE, NEW, &fixed, sizeof(fixed));
    vb_nl_add_u32(&message, RTA_DST, destination);
    vb_nl_add_u32(&message, RTA_OIF, (uint32_t)index);
    if (gateway)
        vb_nl_add_u32(&message, RTA_GATEWAY, gateway);
    return vb_nl_submit(socket, &message);
}

/*
 * For the interfaces to come. A pair of addresses may be on two rails, which a filter on the
 * reverse path would drop, and IPv6 would keep an idle cluster soliciting routers.
 */
static bool prepare_namespace(char *why)
{
    vb_write_setting("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1", why);
    return vb_write_setting(IPV4_SETTINGS "conf/all/rp_filter", "0", why) &&
           vb_write_setting(IPV4_SETTINGS "conf/default/rp_filter", "0", why) &&
           vb_write_setting(IPV4_SETTINGS "conf/all/send_redirects", "0", why) &&
           vb_write_setting(IPV4_SETTINGS "conf/default/send_redirects", "0", why);
}

static bool add_bridge(unsigned rail)
{
    struct ifinfomsg link = {.ifi_index = index_of(GATEWAY, rail), IFF_UP, IFF_UP};
    struct vb_mac mac = vb_cluster_mac(GATEWAY, rail);
    struct vb_nl_message message;
    char name[32];

    snprintf(name, sizeof(name), "rail%u", rail);
    vb_nl_begin(&message, RTM_NEWLINK, NEW, &link, sizeof(link));
    vb_nl_add_text(&message, IFLA_IFNAME, name);
    vb_nl_add(&message, IFLA_ADDRESS, &mac, sizeof(mac));

    struct rtattr *info = vb_nl_add(&message, IFLA_LINKINFO, NULL, 0);

    vb_nl_add_text(&message, IFLA_INFO_KIND, "bridge");

    struct rtattr *data = vb_nl_add(&message, IFLA_INFO_DATA, NULL, 0);

    vb_nl_add(&message, IFLA_BR_MCAST_SNOOPING, &(uint8_t){0}, sizeof(uint8_t));
    vb_nl_end_nest(&message, data);
    vb_nl_end_nest(&message, info);
    return vb_nl_submit(keepers_socket, &message);
}

bool vb_switch_create(char why[VB_SENTENCE_MAX])
{
    keepers_socket = vb_nl_open();
    if (keepers_socket < 0)
        return vb_because(why, "netlink: %m");
    if (!prepare_namespace(why) || !vb_write_setting(IPV4_SETTINGS "ip_forward", "1", why))
        return false;
    for (unsigned rail = 0; rail < vb_cluster()->rail_count; rail++) {
        if (!add_bridge(rail) ||
            !add_address(keepers_socket, index_of(GATEWAY, rail), GATEWAY, rail, 0))
            return vb_because(why, "making a bridge: %m");
    }
    return true;
}

/* One end becomes a port of the rail's bridge, and the other this process's interface `name`. */
static bool add_veth_pair(int switch_socket, unsigned host, unsigned rail, const char *name)
{
    struct ifinfomsg port = {.ifi_index = index_of(host, rail), IFF_UP, IFF_UP};
    struct vb_mac mac = vb_cluster_mac(host, rail);
    struct vb_nl_message message;
    char port_name[48];

    snprintf(port_name, sizeof(port_name), "h%u-%s", host, name);
    vb_nl_begin(&message, RTM_NEWLINK, NEW, &port, sizeof(port));
    vb_nl_add_text(&message, IFLA_IFNAME, port_name);
    vb_nl_add_u32(&message, IFLA_MASTER, (uint32_t)index_of(GATEWAY, rail));

    struct rtattr *info = vb_nl_add(&message, IFLA_LINKINFO, NULL, 0);

    vb_nl_add_text(&message, IFLA_INFO_KIND, "veth");

    struct rtattr *data = vb_nl_add(&message, IFLA_INFO_DATA, NULL, 0);
    struct rtattr *peer =
        vb_nl_add(&message, VETH_INFO_PEER, &(struct ifinfomsg){0}, sizeof(struct ifinfomsg));

    vb_nl_add_text(&message, IFLA_IFNAME, name);
    vb_nl_add(&message, IFLA_ADDRESS, &mac, sizeof(mac));
    vb_nl_add_u32(&message, IFLA_NET_NS_PID, (uint32_t)getpid());
    vb_nl_end_nest(&message, peer);
    vb_nl_end_nest(&message, data);
    vb_nl_end_nest(&message, info);
    return vb_nl_submit(switch_socket, &message);
}

/*
 * An interface drops all that it is given until a worker of the kernel has noticed its carrier. A
 * bridge that has never lacked one stays in the unknown state.
 */
static bool await_carrier(int socket, int index, bool is_bridge)
{
    struct ifinfomsg link = {.ifi_index = index};
    struct vb_nl_message message;

    for (uint64_t end = vb_now() + CARRIER_TIMEOUT; vb_now() < end; vb_sleep(CARRIER_POLL)) {
        vb_nl_begin(&message, RTM_GETLINK, 0, &link, sizeof(link));
        if (!vb_nl_submit(socket, &message))
            return false;

        const uint8_t *state = vb_nl_find(&message, sizeof(link), IFLA_OPERSTATE);

        if (state && (*state == IF_OPER_UP || (is_bridge && *state == IF_OPER_UNKNOWN)))
            return true;
    }
    errno = ETIMEDOUT;
    return false;
}

static bool plug_in_rail(int switch_socket, int socket, unsigned rail)
{
    unsigned host = vb_cluster()->host;
    int bridge = index_of(GATEWAY, rail);
    char name[32];

    snprintf(name, sizeof(name), VB_RAIL_NAME "%u", rail);
    if (!add_veth_pair(switch_socket, host, rail, name))
        return false;

    int index = (int)if_nametoindex(name);

    return set_up(socket, index) && await_carrier(socket, index, false) &&
           await_carrier(switch_socket, index_of(host, rail), false) &&
           await_carrier(switch_socket, bridge, true) &&
           add_address(socket, index, host, rail, IFA_F_NOPREFIXROUTE) &&
           add_route(socket, index, vb_cluster_address(0, rail).s_addr, VB_RAIL_PREFIX_LENGTH,
                     vb_cluster_address(GATEWAY, rail).s_addr) &&
           (rail || add_route(socket, index, htonl(INADDR_UNSPEC_GROUP), 4, 0)) &&
           add_neighbour(socket, index, GATEWAY, rail) &&
           add_neighbour(switch_socket, bridge, host, rail);
}

bool vb_switch_plug_in(int switch_socket, char why[VB_SENTENCE_MAX])
{
    if (!prepare_namespace(why))
        return false;

    int socket = vb_nl_open();
    bool done = socket >= 0 && set_up(socket, VB_LOOPBACK_INDEX);

    for (unsigned rail = 0; done && rail < vb_cluster()->rail_count; rail++)
        done = plug_in_rail(switch_socket, socket, rail);
    if (!done)
        vb_because(why, "making a veth interface: %m");
    if (socket >= 0)
        close(socket);
    return done;
}

void vb_switch_silence(unsigned host)
{
    for (unsigned rail = 0; rail < vb_cluster()->rail_count; rail++) {
        struct ifinfomsg port = {.ifi_index = index_of(host, rail)};
        struct vb_nl_message message;

        vb_nl_begin(&message, RTM_SETLINK, 0, &port, sizeof(port));
        vb_nl_add_u32(&message, IFLA_MASTER, 0);
        vb_nl_submit(keepers_socket, &message);
    }
}

void vb_switch_unplug(unsigned host)
{
    for (unsigned rail = 0; rail < vb_cluster()->rail_count; rail++) {
        struct ifinfomsg port = {.ifi_index = index_of(host, rail)};
        struct vb_nl_message message;

        vb_nl_begin(&message, RTM_DELLINK, 0, &port, sizeof(port));
        vb_nl_submit(keepers_socket, &message);
    }
}
