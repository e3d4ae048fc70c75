/*
 * Ports going down and coming up, by faults or with the host's interfaces, and the events of that.
 * Sets of ports have a bit for each slot.
 */
#pragma once

#include "adapter/port.h"

/*
 * Has `review` called under the progress lock once a port, a GID table or a device has changed, and
 * before programs get the event. Calling this again does nothing.
 */
void vb_on_ports_change(void (*review)(void));

/* Calls those functions. Holds the progress lock. */
void vb_ports_review(void);

/* Keeps ports down until each has been released as often. Holds the progress lock. */
void vb_ports_hold_down(uint64_t slots);

/* Undoes one vb_ports_hold_down(). Holds the progress lock. */
void vb_ports_release(uint64_t slots);

/* Raises an event of each of the ports. */
void vb_ports_announce(uint64_t slots, enum ibv_event_type type);

/*
 * Has the service thread follow the host's interfaces until the core stops, if ports depend on
 * them. For a user of the core, which holds no lock. It explains a failure, and does without.
 */
void vb_ports_follow_interfaces(void);

/* Takes in whatever has happened to the interfaces by now. Holds no lock. */
void vb_ports_catch_up(void);
