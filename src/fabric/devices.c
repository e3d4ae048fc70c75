#include "fabric/devices.h"

#include "adapter/port.h"
#include "fabric/provider.h"

const char *vb_fi_domain_name(const struct vb_device *device)
{
    return vb_device_count() == 1 ? VB_FI_NAME : device->ibv.name;
}

const struct vb_device *vb_fi_device_named(const char *name)
{
    for (uint32_t index = 0; name && index < vb_device_count(); index++) {
        if (strcmp(name, vb_fi_domain_name(vb_device_at(index))) == 0)
            return vb_device_at(index);
    }
    return vb_device_at(0);
}

bool vb_fi_device_has(const struct vb_device *device, const struct vb_fi_address *source)
{
    return vb_host_is_wildcard(&source->host) || vb_port_for(&source->host)->device == device;
}

struct vb_fi_address vb_fi_own_address(const struct vb_device *device, int family)
{
    struct vb_host host = vb_port_of(device, 1)->address;

    if (family == AF_INET && !vb_host_is_ipv4(&host))
        host = vb_host_of_ipv4(&(struct in_addr){htonl(INADDR_LOOPBACK)});

    struct vb_fi_address address = vb_fi_address_at(&host, 0);

    if (family != AF_UNSPEC)
        address.family = (uint8_t)family;
    return address;
}
