/* For code that knows only the first device's first port. It goes once none is left. */
#pragma once

#include "adapter/address.h"
#include "adapter/personality.h"

#define VB_PORT_NUMBER 1
#define vb_port() vb_port_at(0)
#define vb_first_device() (&vb_device_at(0)->ibv)
