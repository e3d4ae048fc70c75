#include "loader/host/seeming.h"

#include <net/if_arp.h>
#include <stdio.h>
#include <string.h>

unsigned vb_seeming_count(void)
{
    return 1 + vb_cluster()->rail_count;
}

static struct sockaddr_in ipv4(in_addr_t address)
{
    return (struct sockaddr_in){AF_INET, .sin_addr = {address}};
}

struct vb_seeming_interface vb_seeming_at(unsigned index)
{
    if (index == VB_LOOPBACK_INDEX)
        return (struct vb_seeming_interface){
            index,
            VB_LOOPBACK_NAME,
            IFF_UP | IFF_RUNNING | IFF_LOOPBACK,
            ARPHRD_LOOPBACK,
            .address = ipv4(htonl(INADDR_LOOPBACK)),
            ipv4(htonl(IN_CLASSA_NET)),
            ipv4(htonl(INADDR_ANY)),
        };

    unsigned rail = index - VB_FIRST_RAIL_INDEX;
    struct vb_seeming_interface interface = {
        index,
        "",
        IFF_UP | IFF_RUNNING | IFF_BROADCAST | IFF_MULTICAST,
        ARPHRD_ETHER,
        vb_cluster_mac(vb_cluster()->host, rail),
        ipv4(vb_cluster_address(vb_cluster()->host, rail).s_addr),
        ipv4(htonl(UINT32_MAX << (32 - VB_RAIL_PREFIX_LENGTH))),
        ipv4(vb_cluster_address(UINT8_MAX, rail).s_addr),
    };

    snprintf(interface.name, sizeof(interface.name), VB_RAIL_NAME "%u", rail);
    return interface;
}

unsigned vb_seeming_index_of(const char *name, size_t length)
{
    length = strnlen(name, length);
    for (unsigned index = 1; index <= vb_seeming_count(); index++) {
        struct vb_seeming_interface interface = vb_seeming_at(index);

        if (strlen(interface.name) == length && !memcmp(interface.name, name, length))
            return index;
    }
    return 0;
}
