/* For those above the connection manager that have to know the link under a remote. */
#pragma once

#include "cm/wire.h"
#include "link/link.h"

struct vb_link *vb_cm_link_of(const struct vb_cm_remote *remote);
