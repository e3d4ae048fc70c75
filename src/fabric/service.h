/*
 * The provider's service on the links: ports, and the making and unmaking of channels. Everything
 * holds the progress lock and the domain's.
 */
#pragma once

#include "fabric/channel.h"

/* Takes the endpoint's port, or picks one and a nonce if that is 0. */
int vb_fi_service_listen(struct vb_fi_endpoint *endpoint);

/* Gives the port back, and closes the endpoint's channels. */
void vb_fi_service_leave(struct vb_fi_endpoint *endpoint);

/*
 * Finds or makes the endpoint's channel to an address, without waiting for the peer. Returns 0,
 * EAGAIN, or an error that it has explained: EHOSTUNREACH if the peer is at fault.
 */
int vb_fi_service_connect(struct vb_fi_endpoint *endpoint, const struct vb_fi_address *peer,
                          struct vb_fi_channel **channel);
