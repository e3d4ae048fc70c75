/*
 * Who looks at a domain's rings.
 *
 * A thread that reads a queue or counter polls the hot channels. For a cold channel the other end
 * sends a notice on the link, and the thread that receives the notice does the work.
 *
 * A domain is parked from when its program sleeps, or is seen not to poll, until its next poll.
 * Meanwhile every channel gets notices. A program may also just stop polling, so an end that has
 * waited for the other in vain urges it with a notice too.
 *
 * Everything holds the domain's lock.
 */
#pragma once

#include "fabric/channel.h"

void vb_fi_progress_init(struct vb_fi_domain *domain);

/* Returns how many polls in a row have found nothing to do. */
unsigned vb_fi_poll(struct vb_fi_domain *domain);

/* Leaves the work to the service thread, after doing what there is. */
void vb_fi_park(struct vb_fi_domain *domain);

/* For a channel that has just got its ring, or a notice. */
void vb_fi_progress_attend(struct vb_fi_channel *channel);

/* After posting what needs the other end. If `unattended`, perhaps neither program will poll. */
void vb_fi_progress_expect(struct vb_fi_channel *channel, bool unattended);

/* After refusing a post for want of room, which only the other end can make. */
void vb_fi_progress_starved(struct vb_fi_channel *channel);

void vb_fi_progress_forget(struct vb_fi_channel *channel);
