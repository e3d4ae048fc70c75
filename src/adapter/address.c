#include "adapter/address.h"

#include <errno.h>

#include "adapter/personality.h"
#include "link/rtnetlink.h"
#include "packet/grh.h"

#define FIRST_MULTICAST_LID 0xc000

bool vb_address_is_multicast(const struct ibv_ah_attr *address)
{
    static const uint8_t ipv4_mapped[] = {[10] = 0xff, 0xff};
    const uint8_t *gid = address->grh.dgid.raw;

    if (!address->is_global)
        return address->dlid >= FIRST_MULTICAST_LID && address->dlid != UINT16_MAX;
    return gid[0] == 0xff ||
           (!memcmp(gid, ipv4_mapped, sizeof(ipv4_mapped)) && gid[12] >> 4 == 0xe);
}

bool vb_address_is_loopback(const struct ibv_ah_attr *address)
{
    struct vb_host destination = vb_gid_address(&address->grh.dgid);

    return address->is_global && vb_host_is_loopback(&destination);
}

void vb_address_blame_loopback(const struct ibv_ah_attr *address, char why[VB_SENTENCE_MAX])
{
    if (vb_address_is_loopback(address))
        vb_append(why, VB_SENTENCE_MAX,
                  "; its GID, %s, stands for a loopback address, which leads to no other host",
                  vb_gid_text(&address->grh.dgid));
}

static int check_gid_index(const struct vb_port *port, uint32_t index, const char *call)
{
    char indices[VB_SENTENCE_MAX];
    char outage[VB_SENTENCE_MAX];

    if (vb_gid_in_use(&port->gids, index))
        return 0;
    if (vb_gid_at(&port->gids, index) && vb_port_is_down(port))
        return vb_refuse(ENODATA,
                         "%s was refused: the GID index (sgid_index) is %u, which is empty while "
                         "the port is down%s",
                         call, index, vb_port_describe_outage(port, outage));
    vb_gid_list_indices(&port->gids, indices);
    return vb_refuse(index < vb_gid_table_size() ? ENODATA : EINVAL,
                     "%s was refused: the GID index (sgid_index) is %u, and the port has GIDs %s",
                     call, index, indices);
}

int vb_address_check(const struct vb_device *device, const struct ibv_ah_attr *address,
                     const char *call)
{
    const struct vb_port *port = vb_port_of(device, address->port_num);

    if (!port)
        return vb_refuse(EINVAL, "%s was refused: ah_attr.port_num is %u, and %s", call,
                         address->port_num,
                         device->port_count == 1 ? "the only port is 1" : "the ports are 1 and 2");
    if (!address->is_global && vb_personality()->is_roce)
        return vb_refuse(EINVAL,
                         "%s was refused: RoCE needs a GRH, so set is_global and the GIDs in the "
                         "address vector",
                         call);
    if (vb_personality()->has_only_gids &&
        (!address->is_global || vb_address_is_multicast(address)))
        return vb_refuse(EINVAL,
                         "%s was refused: this adapter needs is_global and the GID of one port, "
                         "since it has neither LIDs nor multicast",
                         call);
    if (!address->is_global && vb_address_is_multicast(address))
        return vb_refuse(EINVAL,
                         "%s was refused: multicast LID %#x needs a GRH with the group's GID", call,
                         address->dlid);
    return address->is_global ? check_gid_index(port, address->grh.sgid_index, call) : 0;
}

static int refuse_families(const struct vb_port *port, const struct vb_gid *source,
                           const struct ibv_global_route *route, const char *call)
{
    uint32_t better = vb_port_choose_gid(port, &route->dgid, false);
    union ibv_gid found = vb_port_gid_value(port, better);
    const char *family = vb_gid_is_ipv4(&route->dgid) ? "IPv4" : "IPv6";
    char advice[VB_SENTENCE_MAX] = "";

    if (vb_gid_is_ipv4(&found) == vb_gid_is_ipv4(&route->dgid))
        vb_because(advice, "; GID %u of this port is RoCE v2 over %s", better, family);
    return vb_refuse(EINVAL,
                     "%s was refused: the source GID %s (sgid_index %u) and the destination GID %s "
                     "are of different families%s",
                     call, vb_gid_text(&source->value), route->sgid_index,
                     vb_gid_text(&route->dgid), advice);
}

static int find_neighbour(const struct vb_gid *source, const struct ibv_global_route *route,
                          const char *call)
{
    const struct vb_ends ends = {vb_gid_address(&source->value), vb_gid_address(&route->dgid)};
    struct vb_next_hop hop;

    if (vb_host_is_loopback(&ends.local))
        return vb_refuse(EINVAL,
                         "%s was refused: the source GID %s (sgid_index %u) stands for a loopback "
                         "address, and the destination GID %s is another host's",
                         call, vb_gid_text(&source->value), route->sgid_index,
                         vb_gid_text(&route->dgid));
    if (!vb_host_is_within_reach(&ends.remote))
        return vb_refuse(ETIMEDOUT,
                         "%s was refused: GID %s is not one of this host's, and to reach "
                         "another, %s",
                         call, vb_gid_text(&route->dgid), vb_reach_advice());

    int error = vb_next_hop_find(&ends, source->interface_index, &hop);

    if (error == ENETUNREACH || error == EHOSTUNREACH)
        return vb_refuse(error, "%s was refused: there is no route from %s to GID %s", call,
                         vb_host_text(&ends.local), vb_gid_text(&route->dgid));
    if (error || vb_next_hop_answers(&hop))
        return 0;
    return vb_refuse(ETIMEDOUT,
                     "%s was refused: GID %s has no MAC address, since nobody answered for %s "
                     "within a second",
                     call, vb_gid_text(&route->dgid), vb_host_text(&hop.address));
}

int vb_address_resolve(const struct vb_device *device, const struct ibv_ah_attr *address,
                       const char *call)
{
    const struct vb_port *port = vb_port_of(device, address->port_num);
    const struct ibv_global_route *route = &address->grh;
    const struct vb_gid *source = vb_gid_at(&port->gids, route->sgid_index);
    struct vb_host destination;

    if (!vb_personality()->is_roce || !source || vb_address_is_multicast(address))
        return 0;
    memcpy(&destination, &route->dgid, sizeof(destination));
    /* RoCE v1 reads the MAC address out of a link-local GID, without the IP stack. */
    if (source->is_roce_v1 && vb_host_is_link_local(&destination))
        return 0;
    if (vb_gid_is_ipv4(&source->value) != vb_gid_is_ipv4(&route->dgid))
        return refuse_families(port, source, route, call);
    if (vb_host_is_wildcard(&destination))
        return vb_refuse(ENETUNREACH,
                         "%s was refused: the destination GID (dgid) is %s, which is "
                         "nobody's",
                         call, vb_gid_text(&route->dgid));
    return vb_gid_is_local(&route->dgid) ? 0 : find_neighbour(source, route, call);
}

bool vb_address_destination(const struct vb_port *port, const struct ibv_ah_attr *address,
                            struct vb_host *destination)
{
    if (!address->is_global)
        return vb_port_resolve_lid(port, address->dlid, destination);
    *destination = vb_gid_address(&address->grh.dgid);
    return !vb_host_is_wildcard(destination);
}
