/* Address vectors: checking one, and the addresses at its two ends. */
#pragma once

#include "adapter/port.h"

/*
 * Returns 0, or having explained that `call` was given a bad address vector, EINVAL, or ENODATA for
 * a GID index that is empty.
 */
int vb_address_check(const struct vb_device *device, const struct ibv_ah_attr *address,
                     const char *call);

/*
 * Fails where Linux would find no MAC address for a RoCE destination, with its errno: EINVAL,
 * ENETUNREACH or ETIMEDOUT. It explains that. The address vector has passed vb_address_check(). It
 * may wait for a second, and holds no lock.
 */
int vb_address_resolve(const struct vb_device *device, const struct ibv_ah_attr *address,
                       const char *call);

bool vb_address_is_multicast(const struct ibv_ah_attr *address);

/* Whether its destination GID stands for a loopback address, which leads to no other host. */
bool vb_address_is_loopback(const struct ibv_ah_attr *address);

/* For a peer that was not found: adds to the clause if such a GID is the likely cause. */
void vb_address_blame_loopback(const struct ibv_ah_attr *address, char why[VB_SENTENCE_MAX]);

/* The address that it sends to. Where it has a GID, the GID decides. False if it is no host's. */
bool vb_address_destination(const struct vb_port *port, const struct ibv_ah_attr *address,
                            struct vb_host *destination);
