/*
 * Devices that fail, are removed, and come back. Each function holds the progress lock, raises the
 * events itself, and does nothing if the device is so already.
 */
#pragma once

#include "adapter/device.h"

/* A fatal error: its queue pairs break and nothing can be made on it, but it is still listed. */
void vb_device_fail(struct vb_device *device);

/*
 * Fails it, and takes it out of the list, sysfs and netlink. Its open contexts are disassociated,
 * as Linux says: they stay dead, and their objects can only be destroyed.
 */
void vb_device_remove(struct vb_device *device);

/* Plugs a removed device in again, under its old name and addresses. */
void vb_device_restore(struct vb_device *device);

/* In the order in which they are called. */
enum vb_loss_stage {
    VB_LOSS_OF_QPS,      /* also after a fatal error */
    VB_LOSS_OF_CHANNELS, /* only after a removal */
    VB_LOSS_OF_IDS,      /* only after a removal */
    VB_LOSS_STAGE_COUNT,
};

/* Has a layer above told when a device is lost. It needs no lock. */
void vb_on_device_loss(enum vb_loss_stage stage, void (*lose)(const struct vb_device *device));
