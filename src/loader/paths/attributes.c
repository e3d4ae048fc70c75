#include "loader/paths/attributes.h"

#include <errno.h>
#include <inttypes.h>
#include <net/if.h>
#include <stdlib.h>
#include <string.h>

#include "base/report.h"
#include "base/run/holdings.h"
#include "device/context.h"
#include "device/counters.h"
#include "device/port.h"

#define COUNTERS "ports/1/hw_counters/"
#define SAY(text, ...) vb_append(text, VB_ATTRIBUTE_MAX, __VA_ARGS__)

/* The answers of the verbs themselves, so that the files cannot disagree with them. */
struct facts {
    struct ibv_device_attr device;
    struct ibv_port_attr port;
    /* At the index that the file is named after, if any. All zeros if the entry is not in use. */
    struct ibv_gid_entry gid;
    bool has_gid;
    __be16 pkey;
};

/* The queries need no open device, and opening one would cost `cat` a thread. */
static void gather(uint32_t index, struct facts *facts)
{
    struct ibv_context unopened = {.device = vb_device()};

    *facts = (struct facts){0};
    vb_own_work_begin();
    ibv_query_device(&unopened, &facts->device);
    (ibv_query_port)(&unopened, VB_PORT_NUMBER, (struct _compat_ibv_port_attr *)&facts->port);
    ibv_query_pkey(&unopened, VB_PORT_NUMBER, 0, &facts->pkey);
    facts->has_gid = ibv_query_gid_ex(&unopened, VB_PORT_NUMBER, index, &facts->gid, 0) == 0;
    vb_own_work_end();
}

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
    NUMA_NODE,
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
    const char *folder;
    const char *last_name;
} files[ATTRIBUTE_COUNT] = {
    [NODE_TYPE] = {"", "node_type"},
    [NODE_GUID] = {"", "node_guid"},
    [SYSTEM_GUID] = {"", "sys_image_guid"},
    [DESCRIPTION] = {"", "node_desc"},
    [FIRMWARE] = {"", "fw_ver"},
    [NUMA_NODE] = {"device/", "numa_node"},
    [STATE] = {"ports/1/", "state"},
    [PHYSICAL_STATE] = {"ports/1/", "phys_state"},
    [LINK_LAYER] = {"ports/1/", "link_layer"},
    [RATE] = {"ports/1/", "rate"},
    [LID] = {"ports/1/", "lid"},
    [MANAGER_LID] = {"ports/1/", "sm_lid"},
    [MANAGER_LEVEL] = {"ports/1/", "sm_sl"},
    [LID_MASK] = {"ports/1/", "lid_mask_count"},
    [CAPABILITIES] = {"ports/1/", "cap_mask"},
    [PKEY] = {"ports/1/pkeys/"},
    [GID] = {"ports/1/gids/"},
    [GID_TYPE] = {"ports/1/gid_attrs/types/"},
    [GID_INTERFACE] = {"ports/1/gid_attrs/ndevs/"},
};

static void say_of_device(char *text, enum attribute attribute, const struct facts *facts)
{
    const struct ibv_device_attr *device = &facts->device;

    switch (attribute) {
    case NODE_TYPE:
        return SAY(text, "%d: CA", IBV_NODE_CA);
    case NODE_GUID:
        return say_in_groups(text, &device->node_guid, sizeof(device->node_guid));
    case SYSTEM_GUID:
        return say_in_groups(text, &device->sys_image_guid, sizeof(device->sys_image_guid));
    case DESCRIPTION:
        return SAY(text, "Verbatim %s", vb_device()->name);
    case FIRMWARE:
        return SAY(text, "%s", device->fw_ver);
    case NUMA_NODE:
        return SAY(text, "-1");
    default:
        return;
    }
}

static void say_of_port(char *text, enum attribute attribute, const struct facts *facts)
{
    const struct ibv_port_attr *port = &facts->port;

    switch (attribute) {
    case STATE:
        return SAY(text, "%d: %s", port->state, port->state == IBV_PORT_DOWN ? "DOWN" : "ACTIVE");
    case PHYSICAL_STATE:
        return SAY(text, "%u: %s", port->phys_state,
                   port->state == IBV_PORT_DOWN ? "Polling" : "LinkUp");
    case LINK_LAYER:
        return SAY(text, port->link_layer == IBV_LINK_LAYER_ETHERNET ? "Ethernet" : "InfiniBand");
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

static void say_of_entry(char *text, enum attribute attribute, const struct facts *facts)
{
    char interface[IF_NAMESIZE];

    if (attribute == PKEY)
        SAY(text, "0x%04x", be16toh(facts->pkey));
    else if (attribute == GID)
        say_in_groups(text, &facts->gid.gid, sizeof(facts->gid.gid));
    else if (attribute == GID_TYPE && facts->has_gid)
        SAY(text, facts->gid.gid_type == IBV_GID_TYPE_ROCE_V2 ? "RoCE v2" : "IB/RoCE v1");
    else if (attribute == GID_INTERFACE && if_indextoname(facts->gid.ndev_ifindex, interface))
        SAY(text, "%s", interface);
}

static bool is_called(enum attribute attribute, const char *last_name)
{
    if (files[attribute].last_name)
        return !strcmp(last_name, files[attribute].last_name);

    size_t digits = strspn(last_name, "0123456789");

    return digits >= 1 && digits <= 2 && last_name[digits] == '\0';
}

/* VB_COUNTER_COUNT if there is none. */
static enum vb_counter counter_called(const char *last_name)
{
    unsigned counter = 0;

    while (counter < VB_COUNTER_COUNT && strcmp(last_name, vb_counter_name(counter)) != 0)
        counter++;
    return counter;
}

static void say_counter(char *text, enum vb_counter counter)
{
    if (counter < VB_COUNTER_COUNT)
        SAY(text, "%" PRIu64, vb_counter_read(counter));
}

bool vb_attribute_may_be_called(const char *last_name)
{
    for (unsigned attribute = 0; attribute < ATTRIBUTE_COUNT; attribute++) {
        if (is_called(attribute, last_name))
            return true;
    }
    return counter_called(last_name) < VB_COUNTER_COUNT;
}

int vb_attribute_read(const char *name, char text[VB_ATTRIBUTE_MAX])
{
    for (unsigned attribute = 0; attribute < ATTRIBUTE_COUNT; attribute++) {
        size_t skipped = strlen(files[attribute].folder);
        struct facts facts;

        if (strncmp(name, files[attribute].folder, skipped) != 0 ||
            !is_called(attribute, name + skipped))
            continue;
        gather((uint32_t)strtoul(name + skipped, NULL, 10), &facts);
        if (attribute < STATE)
            say_of_device(text, attribute, &facts);
        else if (attribute < PKEY)
            say_of_port(text, attribute, &facts);
        else
            say_of_entry(text, attribute, &facts);
    }
    if (!strncmp(name, COUNTERS, strlen(COUNTERS)))
        say_counter(text, counter_called(name + strlen(COUNTERS)));
    if (!*text)
        return EINVAL;
    SAY(text, "\n");
    return 0;
}
