/* The keeper's lists of impairments and outages, which it puts in force by the clock. */
#pragma once

#include <stdint.h>

/* Accepts a connection to the control socket, and answers its request. */
void vb_timetable_take_request(int listener);

/* Makes the changes that are due. Gives the time of the next, or UINT64_MAX. */
uint64_t vb_timetable_follow(void);

/* Boots the hosts that have died outside an outage. */
void vb_timetable_revive(void);
