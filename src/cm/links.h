/* The wire that carries messages as frames on links. See cm/wire.h. */
#pragma once

#include "cm/wire.h"
#include "link/link.h"

struct vb_link *vb_cm_link_of(const struct vb_cm_remote *remote);

int vb_cm_links_start(void);
int vb_cm_links_dial(const struct vb_ends *ends, const struct vb_cm_service *service,
                     struct vb_cm_remote **remote, char why[VB_SENTENCE_MAX]);

struct vb_cm_relayed;

/* Passes a packet to the process of this host that has a service. False if none can be reached. */
bool vb_cm_links_relay(const struct vb_cm_service *service, const struct vb_cm_relayed *relayed);
