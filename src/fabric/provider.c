/* All of libverbatim-fi.so: the entry point that libfabric looks for. */
#include "fabric/provider.h"

#include <rdma/providers/fi_prov.h>

static int getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
                   const struct fi_info *hints, struct fi_info **info)
{
    static const struct vb_fi_allocator allocator = {fi_dupinfo, fi_freeinfo};

    return vb_fi_getinfo(&allocator, version, node, service, flags, hints, info);
}

FI_EXT_INI;

FI_EXT_INI
{
    static struct fi_provider provider = {
        .version = FI_VERSION(VB_VERSION_MAJOR, VB_VERSION_MINOR),
        .name = VB_FI_NAME,
        .getinfo = getinfo,
        .fabric = vb_fi_fabric_open,
    };

    /* libfabric passes over a provider that is older than the interface a program asks for. */
    provider.fi_version = fi_version();
    return &provider;
}
