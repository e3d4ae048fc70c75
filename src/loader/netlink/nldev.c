#include "loader/netlink/nldev.h"

#include <endian.h>
#include <errno.h>
#include <net/if.h>

#include "adapter/census.h"

typedef int answerer(struct vb_exchange *exchange, const struct vb_facts *facts);

size_t vb_nldev_begin(struct vb_exchange *exchange, const struct vb_facts *facts)
{
    size_t start = vb_reply_begin(exchange);

    vb_put_u32(exchange, RDMA_NLDEV_ATTR_DEV_INDEX, facts->device_index);
    vb_put_text(exchange, RDMA_NLDEV_ATTR_DEV_NAME, facts->device->name);
    return start;
}

static bool is_ethernet(const struct vb_facts *facts)
{
    return facts->port.link_layer == IBV_LINK_LAYER_ETHERNET;
}

static int describe_device(struct vb_exchange *exchange, const struct vb_facts *facts)
{
    struct vb_facts first_port = *facts;
    size_t start = vb_nldev_begin(exchange, facts);

    vb_facts_choose_port(&first_port, 1);
    vb_put_u32(exchange, RDMA_NLDEV_ATTR_PORT_INDEX, facts->attr.phys_port_cnt);
    vb_put_u64(exchange, RDMA_NLDEV_ATTR_CAP_FLAGS, facts->attr.device_cap_flags);
    vb_put_text(exchange, RDMA_NLDEV_ATTR_FW_VERSION, facts->attr.fw_ver);
    vb_put_u64(exchange, RDMA_NLDEV_ATTR_NODE_GUID, be64toh(facts->attr.node_guid));
    vb_put_u64(exchange, RDMA_NLDEV_ATTR_SYS_IMAGE_GUID, be64toh(facts->attr.sys_image_guid));
    vb_put_u8(exchange, RDMA_NLDEV_ATTR_DEV_NODE_TYPE, (uint8_t)facts->device->node_type);
    vb_put_text(exchange, RDMA_NLDEV_ATTR_DEV_PROTOCOL, is_ethernet(&first_port) ? "roce" : "ib");
    vb_reply_end(exchange, start);
    return 0;
}

static int describe_port(struct vb_exchange *exchange, const struct vb_facts *facts)
{
    size_t start = vb_nldev_begin(exchange, facts);
    struct ibv_gid_entry first;
    char interface[IF_NAMESIZE];

    vb_facts_gid(facts, 0, &first);
    vb_put_u32(exchange, RDMA_NLDEV_ATTR_PORT_INDEX, facts->port_number);
    if (!is_ethernet(facts)) {
        vb_put_u64(exchange, RDMA_NLDEV_ATTR_CAP_FLAGS, facts->port.port_cap_flags);
        vb_put_u64(exchange, RDMA_NLDEV_ATTR_SUBNET_PREFIX,
                   be64toh(first.gid.global.subnet_prefix));
        vb_put_u32(exchange, RDMA_NLDEV_ATTR_LID, facts->port.lid);
        vb_put_u32(exchange, RDMA_NLDEV_ATTR_SM_LID, facts->port.sm_lid);
        vb_put_u8(exchange, RDMA_NLDEV_ATTR_LMC, facts->port.lmc);
    }
    vb_put_u8(exchange, RDMA_NLDEV_ATTR_PORT_STATE, facts->port.state);
    vb_put_u8(exchange, RDMA_NLDEV_ATTR_PORT_PHYS_STATE, facts->port.phys_state);
    if (is_ethernet(facts) && if_indextoname(first.ndev_ifindex, interface)) {
        vb_put_u32(exchange, RDMA_NLDEV_ATTR_NDEV_INDEX, first.ndev_ifindex);
        vb_put_text(exchange, RDMA_NLDEV_ATTR_NDEV_NAME, interface);
    }
    vb_reply_end(exchange, start);
    return 0;
}

static int report_counters(struct vb_exchange *exchange, const struct vb_facts *facts)
{
    uint64_t totals[VB_COUNTER_COUNT];
    int error = vb_census_of_counters(facts->chosen, totals);

    if (error)
        return error;

    size_t start = vb_nldev_begin(exchange, facts);

    vb_put_u32(exchange, RDMA_NLDEV_ATTR_PORT_INDEX, facts->port_number);

    size_t table = vb_nest_begin(exchange, RDMA_NLDEV_ATTR_STAT_HWCOUNTERS);

    for (unsigned counter = 0; counter < VB_COUNTER_COUNT; counter++) {
        size_t entry = vb_nest_begin(exchange, RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY);

        vb_put_text(exchange, RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY_NAME, vb_counter_name(counter));
        vb_put_u64(exchange, RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY_VALUE, totals[counter]);
        vb_nest_end(exchange, entry);
    }
    vb_nest_end(exchange, table);
    vb_reply_end(exchange, start);
    return 0;
}

static int describe_system(struct vb_exchange *exchange)
{
    size_t start = vb_reply_begin(exchange);

    /* Exclusive: each network namespace has a device of its own. */
    vb_put_u8(exchange, RDMA_NLDEV_SYS_ATTR_NETNS_MODE, 0);
    vb_put_u8(exchange, RDMA_NLDEV_SYS_ATTR_COPY_ON_FORK, 1);
    vb_reply_end(exchange, start);
    return 0;
}

static bool find_device(const struct vb_exchange *exchange, struct vb_facts *facts)
{
    uint32_t index;

    return vb_request_u32(exchange, RDMA_NLDEV_ATTR_DEV_INDEX, &index) &&
           vb_facts_of_device(index, facts);
}

/* All of them in a dump, and otherwise the one that the request names. */
static int answer_for_devices(struct vb_exchange *exchange, answerer *answer)
{
    struct vb_facts facts;
    int error = 0;

    if (!vb_is_dump(exchange))
        return find_device(exchange, &facts) ? answer(exchange, &facts) : EINVAL;
    for (uint32_t index = 0; !error && index < vb_device_count(); index++)
        error = vb_facts_of_device(index, &facts) ? answer(exchange, &facts) : 0;
    return error;
}

/* All of the named device's in a dump, and otherwise the one that the request names. */
static int answer_for_ports(struct vb_exchange *exchange, answerer *answer)
{
    struct vb_facts facts;
    uint32_t number = 0;
    int error = 0;

    if (!find_device(exchange, &facts))
        return EINVAL;
    if (!vb_is_dump(exchange)) {
        vb_request_u32(exchange, RDMA_NLDEV_ATTR_PORT_INDEX, &number);
        return vb_facts_choose_port(&facts, number) ? answer(exchange, &facts) : EINVAL;
    }
    while (!error && vb_facts_choose_port(&facts, ++number))
        error = answer(exchange, &facts);
    return error;
}

static int list_resources(struct vb_exchange *exchange, enum vb_resource_kind kind)
{
    struct vb_facts facts;
    uint32_t number;

    if (!find_device(exchange, &facts) ||
        (vb_request_u32(exchange, RDMA_NLDEV_ATTR_PORT_INDEX, &number) &&
         !vb_facts_choose_port(&facts, number)))
        return EINVAL;
    return vb_nldev_list(exchange, &facts, kind);
}

int vb_nldev_answer(struct vb_exchange *exchange)
{
    uint32_t command = RDMA_NL_GET_OP(exchange->header.nlmsg_type);
    uint32_t unused;

    if (exchange->header.nlmsg_type - command != RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, 0))
        return EINVAL;
    switch (command) {
    case RDMA_NLDEV_CMD_GET:
        return answer_for_devices(exchange, describe_device);
    case RDMA_NLDEV_CMD_PORT_GET:
        return answer_for_ports(exchange, describe_port);
    case RDMA_NLDEV_CMD_SYS_GET:
        return describe_system(exchange);
    case RDMA_NLDEV_CMD_RES_GET:
        return answer_for_devices(exchange, vb_nldev_summarise);
    case RDMA_NLDEV_CMD_STAT_GET:
        /* No counter can be bound to a QP or a region. */
        return vb_request_u32(exchange, RDMA_NLDEV_ATTR_STAT_RES, &unused)
                   ? EOPNOTSUPP
                   : answer_for_ports(exchange, report_counters);
    case RDMA_NLDEV_CMD_SET:
    case RDMA_NLDEV_CMD_NEWLINK:
    case RDMA_NLDEV_CMD_DELLINK:
    case RDMA_NLDEV_CMD_SYS_SET:
        return vb_refuse(EOPNOTSUPP, "a change over RDMA netlink was refused: only Verbatim's "
                                     "options set up its device, and the kernel's are hidden");
    default:
        return vb_nldev_kind_of(command) ? list_resources(exchange, vb_nldev_kind_of(command))
                                         : EOPNOTSUPP;
    }
}
