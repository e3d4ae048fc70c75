/* What the verbs say of a device and a port, so that /sys and netlink cannot disagree with them. */
#pragma once

#include "adapter/abi.h"
#include "adapter/port.h"

struct vb_facts {
    struct ibv_device *device;
    uint32_t device_index;
    struct ibv_device_attr attr;

    /* The rest is zero until a port is chosen. */
    uint32_t port_number;
    const struct vb_port *chosen;
    struct ibv_port_attr port;
    __be16 pkey;
};

/* Returns false if there is no device with that index. They count from 0. */
bool vb_facts_of_device(uint32_t index, struct vb_facts *facts);

/* Adds the facts of one of the device's ports. Returns false if it has no such port. */
bool vb_facts_choose_port(struct vb_facts *facts, uint32_t number);

/* Returns false if that entry of the port's table is not in use, and then zeroes `gid`. */
bool vb_facts_gid(const struct vb_facts *facts, uint32_t index, struct ibv_gid_entry *gid);
