/* Unreliable datagrams, which always go as frames. */
#pragma once

#include "wire/frame/requester.h"

/* VB_GO_ON means that it is sent, or lost for good. These two hold the queue pair's lock. */
enum vb_step vb_datagram_send(struct vb_qp *qp, const struct vb_request *request,
                              bool has_progress_lock);

/* Stops waiting for room: a stopped receiver must not hold up what is meant for others. */
void vb_datagram_give_up(struct vb_qp *qp);

/* Holds the progress lock. */
void vb_datagram_receive(const struct vb_arrival *datagram);

/* The last step of that, which holds the queue pair's lock too. */
void vb_datagram_deliver(struct vb_qp *qp, const struct vb_frame *frame, const char *payload);
