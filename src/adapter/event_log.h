/* Asynchronous events, as lines of the log. */
#pragma once

#include "adapter/context.h"

void vb_log_object_event(const struct vb_object *object, enum ibv_event_type type);

/* For an event of the device, or of one of its ports. */
void vb_log_device_event(const struct vb_device *device, struct ibv_async_event event);
