/*
 * A detour is what a channel takes while its link has injected faults. What it sends keeps to the
 * rate, and waits while the link is down. What it receives is kept until it is due.
 *
 * Everything holds the domain's lock unless it says otherwise.
 */
#pragma once

#include "fabric/channel.h"

/* Gives the channel a detour or takes that away, as its link asks. Holds the progress lock too. */
void vb_fi_detour_review(struct vb_fi_channel *channel);

/* Frees it, if there is one. Holds only the progress lock. */
void vb_fi_detour_free(struct vb_fi_channel *channel);

/* Tells the other end whether there is one, through the rings. */
void vb_fi_detour_show(const struct vb_fi_channel *channel);

/* The functions below are for a channel that has one. */

/* Returns whether it has kept a frame for later. */
bool vb_fi_detour_hold(struct vb_fi_channel *channel, const struct vb_fi_frame *frame,
                       const void *payload, uint32_t length);

/* The peer has left. What it sent before arrives now, unless the link is down. */
void vb_fi_detour_settle(struct vb_fi_channel *channel);

/* Whether nothing can be sent for now. */
bool vb_fi_detour_is_blocked(const struct vb_fi_channel *channel);

/* Whether the next datagram is lost. */
bool vb_fi_detour_loses(struct vb_fi_channel *channel);

/* After an operation has been posted, which must fail if the link stays down. */
void vb_fi_detour_expect(struct vb_fi_channel *channel);
