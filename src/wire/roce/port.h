/*
 * UDP port 4791, which one user's processes on a host share without a daemon.
 *
 * Each has a seat, with a socket in one SO_REUSEPORT group. A filter has the kernel steer a packet
 * to the seat that is in its QP number or its communication id. The rest go to socket 0, which all
 * read. So no process handles another's traffic, or can hold it up.
 *
 * Closing a socket would move the group's last one into its place. So a copy of each is parked in
 * the queue of a Unix socket, the rack, which every process holds. A newcomer gets the rack from
 * any of the others, and takes over the socket of a seat that has become free.
 */
#pragma once

#include "base/compiler.h"

struct vb_seat {
    uint32_t number; /* from 1 */
    int own;
    int common;
    int rack;
    int name; /* it holds the seat, and is where newcomers ask for the rack */
};

/* Returns 0 or an error that it has explained. It may wait for some seconds, and holds no lock. */
int vb_seat_take(struct vb_seat *seat);

/* Gives the rack to those who have asked for it. Returns false if some cannot be accepted now. */
bool vb_seat_welcome(const struct vb_seat *seat);

void vb_seat_leave(struct vb_seat *seat);
