/* Address vectors: checking one, and the addresses at its two ends. */
#pragma once

#include "adapter/port.h"

/* Returns 0, or EINVAL having explained that `call` was given a bad address vector. */
int vb_address_check(const struct vb_device *device, const struct ibv_ah_attr *address,
                     const char *call);

bool vb_address_is_multicast(const struct ibv_ah_attr *address);

/* The address that it sends from. `port` is the one that it names. */
struct vb_host vb_address_source(const struct vb_port *port, const struct ibv_ah_attr *address);

/* The address that it sends to. Where it has a GID, the GID decides. False if it is no host's. */
bool vb_address_destination(const struct vb_port *port, const struct ibv_ah_attr *address,
                            struct vb_host *destination);
