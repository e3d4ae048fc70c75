/* Datagrams that come as frames. Everything here holds the progress lock. */
#pragma once

#include "packet/grh.h"
#include "wire/frame/responder.h"

/* Of a datagram's payload, without any group's GID. */
static inline uint32_t vb_datagram_size(const struct vb_frame *frame)
{
    return (frame->has_grh ? VB_GRH_SIZE : 0) + frame->length;
}

void vb_datagram_receive(const struct vb_arrival *datagram);

/* The last step of that, once it need not wait for a receive. Holds the QPC's lock too. */
void vb_datagram_accept(struct vb_frame_responder *frames, const struct vb_arrival *datagram);

/* Drops the datagram that waits to be overtaken, if there is one. Holds the QPC's lock too. */
void vb_late_datagram_drop(struct vb_frame_responder *frames);
