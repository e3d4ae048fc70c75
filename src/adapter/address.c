#include "adapter/address.h"

#include <errno.h>

#include "adapter/personality.h"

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
    if (!address->is_global && vb_address_is_multicast(address))
        return vb_refuse(EINVAL,
                         "%s was refused: multicast LID %#x needs a GRH with the group's GID", call,
                         address->dlid);
    if (address->is_global && address->grh.sgid_index >= port->gid_count)
        return vb_refuse(
            EINVAL,
            "%s was refused: the GID index (sgid_index) is %u, and the port has GIDs 0 "
            "to %u",
            call, address->grh.sgid_index, port->gid_count - 1);
    return 0;
}

struct vb_host vb_address_source(const struct vb_port *port, const struct ibv_ah_attr *address)
{
    return address->is_global ? vb_gid_address(&port->gids[address->grh.sgid_index].gid)
                              : port->address;
}

bool vb_address_destination(const struct vb_port *port, const struct ibv_ah_attr *address,
                            struct vb_host *destination)
{
    if (!address->is_global)
        return vb_port_resolve_lid(port, address->dlid, destination);
    *destination = vb_gid_address(&address->grh.dgid);
    return !vb_host_is_wildcard(destination);
}
