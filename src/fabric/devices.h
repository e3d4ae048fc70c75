/* The provider has a domain for each device, whose endpoints go by that device's address. */
#pragma once

#include "adapter/device.h"
#include "fabric/address.h"

/* The device's own name, unless it is the only one. */
const char *vb_fi_domain_name(const struct vb_device *device);

/* The device of the domain with that name, which may be NULL. Any other name gives the first. */
const struct vb_device *vb_fi_device_named(const char *name);

/* Whether an endpoint on the device may have a source address of this host. */
bool vb_fi_device_has(const struct vb_device *device, const struct vb_fi_address *source);

/*
 * The device as others reach it, with port 0. AF_UNSPEC stands for the family that it has. Under
 * AF_INET a device that goes by an IPv6 address has only the loopback address.
 */
struct vb_fi_address vb_fi_own_address(const struct vb_device *device, int family);
