#include "loader/paths/attributes.h"

#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <net/if.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_user_cm.h>
#include <stdlib.h>
#include <string.h>

#include "adapter/personality.h"
#include "base/report.h"
#include "loader/facts.h"
#include "loader/paths/counters.h"
#include "loader/paths/names.h"
#include "loader/paths/pci.h"

#define DEVICE "/infiniband/*/"
#define PORT DEVICE "ports/*/"
#define VERBS "/infiniband_verbs/"
#define CM "/misc/rdma_cm/"
#define SAY(text, ...) vb_append(text, VB_ATTRIBUTE_MAX, __VA_ARGS__)

static void say_in_groups(char *text, const void *data, size_t size)
{
    const uint8_t *bytes = data;

    for (size_t i = 0; i < size; i += 2)
        SAY(text, "%s%02x%02x", i ? ":" : "", bytes[i], bytes[i + 1]);
}

/* Widths and speeds are single bits, in these orders. */
static void say_rate(char *text, const struct ibv_port_attr *port)
{
    static const unsigned lanes[] = {1, 4, 8, 12, 2};
    static const struct {
        double gigabits;
        const char *name;
    } speeds[] = {{2.5, "SDR"}, {5, "DDR"},  {10, "QDR"}, {10, "FDR10"},
                  {14, "FDR"},  {25, "EDR"}, {50, "HDR"}, {100, "NDR"}};
    unsigned width = vb_log2_ceil(port->active_width);
    unsigned speed = vb_log2_ceil(port->active_speed);

    if (width < VB_COUNT(lanes) && speed < VB_COUNT(speeds))
        SAY(text, "%g Gb/sec (%uX %s)", lanes[width] * speeds[speed].gigabits, lanes[width],
            speeds[speed].name);
}

enum attribute {
    NODE_TYPE,
    NODE_GUID,
    SYSTEM_GUID,
    DESCRIPTION,
    FIRMWARE,
    BOARD,
    ADAPTER_TYPE,
    REVISION,
    NUMA_NODE,
    VERBS_ABI,
    DRIVER_ABI,
    CM_ABI,
    VERBS_NODE,
    CM_NODE,
    NAME,
    STATE,
    PHYSICAL_STATE,
    LINK_LAYER,
    RATE,
    LID,
    MANAGER_LID,
    MANAGER_LEVEL,
    LID_MASK,
    CAPABILITIES,
    PKEY,
    GID,
    GID_TYPE,
    GID_INTERFACE,
    ATTRIBUTE_COUNT,
};

/* One with no last name is a folder of numbered files. */
static const struct {
    const char *folder; /* a pattern, from the class on */
    const char *last_name;
} files[ATTRIBUTE_COUNT] = {
    [NODE_TYPE] = {DEVICE, "node_type"},
    [NODE_GUID] = {DEVICE, "node_guid"},
    [SYSTEM_GUID] = {DEVICE, "sys_image_guid"},
    [DESCRIPTION] = {DEVICE, "node_desc"},
    [FIRMWARE] = {DEVICE, "fw_ver"},
    [BOARD] = {DEVICE, "board_id"},
    [ADAPTER_TYPE] = {DEVICE, "hca_type"},
    [REVISION] = {DEVICE, "hw_rev"},
    [NUMA_NODE] = {DEVICE "device/", "numa_node"},
    [VERBS_ABI] = {VERBS, "abi_version"},
    [DRIVER_ABI] = {VERBS "*/", "abi_version"},
    [CM_ABI] = {CM, "abi_version"},
    [VERBS_NODE] = {VERBS "*/", "dev"},
    [CM_NODE] = {CM, "dev"},
    [NAME] = {VERBS "*/", "ibdev"},
    [STATE] = {PORT, "state"},
    [PHYSICAL_STATE] = {PORT, "phys_state"},
    [LINK_LAYER] = {PORT, "link_layer"},
    [RATE] = {PORT, "rate"},
    [LID] = {PORT, "lid"},
    [MANAGER_LID] = {PORT, "sm_lid"},
    [MANAGER_LEVEL] = {PORT, "sm_sl"},
    [LID_MASK] = {PORT, "lid_mask_count"},
    [CAPABILITIES] = {PORT, "cap_mask"},
    [PKEY] = {PORT "pkeys/"},
    [GID] = {PORT "gids/"},
    [GID_TYPE] = {PORT "gid_attrs/types/"},
    [GID_INTERFACE] = {PORT "gid_attrs/ndevs/"},
};

static void say_of_device(char *text, enum attribute attribute, const struct vb_facts *facts)
{
    const struct ibv_device_attr *device = &facts->attr;

    switch (attribute) {
    case NODE_TYPE:
        return SAY(text, "%d: %s", facts->device->node_type,
                   facts->device->node_type == IBV_NODE_CA ? "CA" : "unspecified");
    case NODE_GUID:
        return say_in_groups(text, &device->node_guid, sizeof(device->node_guid));
    case SYSTEM_GUID:
        return say_in_groups(text, &device->sys_image_guid, sizeof(device->sys_image_guid));
    case DESCRIPTION:
        return SAY(text, "Verbatim %s", facts->device->name);
    case FIRMWARE:
        return SAY(text, "%s", device->fw_ver);
    case BOARD:
        return SAY(text, "VBT_%010u", device->vendor_part_id);
    case ADAPTER_TYPE:
        return SAY(text, "%s%u", vb_personality()->part_prefix, device->vendor_part_id);
    case REVISION:
        return SAY(text, "%x", device->hw_ver);
    case NUMA_NODE:
        return SAY(text, "-1");
    case VERBS_ABI:
        return SAY(text, "%d", IB_USER_VERBS_ABI_VERSION);
    case DRIVER_ABI:
        return SAY(text, "1");
    case CM_ABI:
        return SAY(text, "%d", RDMA_USER_CM_ABI_VERSION);
    case VERBS_NODE:
    case CM_NODE:
        return SAY(text, "1:3"); /* /dev/null, which the nodes are */
    case NAME:
        return SAY(text, "%s", facts->device->name);
    default:
        return;
    }
}

static void say_of_port(char *text, enum attribute attribute, const struct vb_facts *facts)
{
    static const char *const physical_states[] = {[2] = "Polling", "Disabled", [5] = "LinkUp"};
    static const char *const link_layers[] = {"Unknown", "InfiniBand", "Ethernet"};
    const struct ibv_port_attr *port = &facts->port;

    switch (attribute) {
    case STATE:
        return SAY(text, "%d: %s", port->state, port->state == IBV_PORT_DOWN ? "DOWN" : "ACTIVE");
    case PHYSICAL_STATE:
        return SAY(text, "%u: %s", port->phys_state, physical_states[port->phys_state]);
    case LINK_LAYER:
        return SAY(text, "%s", link_layers[port->link_layer]);
    case RATE:
        return say_rate(text, port);
    case LID:
        return SAY(text, "0x%x", port->lid);
    case MANAGER_LID:
        return SAY(text, "0x%x", port->sm_lid);
    case MANAGER_LEVEL:
        return SAY(text, "%u", port->sm_sl);
    case LID_MASK:
        return SAY(text, "%u", port->lmc);
    case CAPABILITIES:
        return SAY(text, "0x%08x", port->port_cap_flags);
    default:
        return;
    }
}

static void say_of_entry(char *text, enum attribute attribute, const struct vb_facts *facts,
                         uint32_t index)
{
    struct ibv_gid_entry entry;
    bool is_in_use = vb_facts_gid(facts, index, &entry);
    char interface[IF_NAMESIZE];

    if (attribute == PKEY)
        SAY(text, "0x%04x", be16toh(facts->pkey));
    else if (attribute == GID)
        say_in_groups(text, &entry.gid, sizeof(entry.gid));
    else if (attribute == GID_TYPE && is_in_use)
        SAY(text, entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? "RoCE v2" : "IB/RoCE v1");
    else if (attribute == GID_INTERFACE && if_indextoname(entry.ndev_ifindex, interface))
        SAY(text, "%s", interface);
}

static bool is_called(enum attribute attribute, const char *last_name)
{
    if (files[attribute].last_name)
        return !strcmp(last_name, files[attribute].last_name);

    size_t digits = strspn(last_name, "0123456789");

    return digits >= 1 && digits <= 2 && last_name[digits] == '\0';
}

bool vb_attribute_may_be_called(const char *last_name)
{
    for (unsigned attribute = 0; attribute < ATTRIBUTE_COUNT; attribute++) {
        if (is_called(attribute, last_name))
            return true;
    }
    return vb_counter_file_exists(last_name) || vb_pci_file_exists(last_name);
}

/* ATTRIBUTE_COUNT if it is none. */
static enum attribute attribute_at(const char *path)
{
    for (unsigned attribute = 0; attribute < ATTRIBUTE_COUNT; attribute++) {
        char pattern[VB_ATTRIBUTE_MAX] = "";

        SAY(pattern, "%s*", files[attribute].folder);
        if (is_called(attribute, basename(path)) && fnmatch(pattern, path, FNM_PATHNAME) == 0)
            return attribute;
    }
    return ATTRIBUTE_COUNT;
}

/* Returns false if the process has no such device or port. */
static bool gather_facts(const char *path, struct vb_facts *facts)
{
    const char *ports = strstr(path, "/ports/");

    return vb_facts_of_device(vb_device_index_in(path), facts) &&
           (!ports ||
            vb_facts_choose_port(facts, (uint32_t)strtoul(ports + strlen("/ports/"), NULL, 10)));
}

static int say_count(char *text, const struct vb_facts *facts, const char *last_name)
{
    uint64_t count;
    int error = vb_counter_file_read(facts->chosen, last_name, &count);

    if (!error)
        SAY(text, "%" PRIu64, count);
    return error;
}

int vb_attribute_read(const char *path, char text[VB_ATTRIBUTE_MAX])
{
    const char *class = strstr(path, "/infiniband") ?: strstr(path, "/misc/");
    enum attribute attribute = class ? attribute_at(class) : ATTRIBUTE_COUNT;
    struct vb_facts facts;
    int error = 0;

    if (!gather_facts(path, &facts))
        return ENOENT;
    if (!class)
        vb_pci_file_read(path, text);
    else if (attribute < STATE)
        say_of_device(text, attribute, &facts);
    else if (attribute < PKEY)
        say_of_port(text, attribute, &facts);
    else if (attribute < ATTRIBUTE_COUNT)
        say_of_entry(text, attribute, &facts, (uint32_t)strtoul(basename(path), NULL, 10));
    else if (facts.chosen && vb_counter_file_exists(basename(path)))
        error = say_count(text, &facts, basename(path));
    if (error || !*text)
        return error ?: EINVAL;
    SAY(text, "\n");
    return 0;
}
