/* What the files of this folder share. Everything holds the progress lock unless it says otherwise.
 */
#pragma once

#include "link/internal.h"

/* claims.c */

/* Shows diallers the user that this process has now, if that has changed. */
void vb_claims_follow_user(void);

/* Claims the name under which another host finds this very process again. It explains a failure. */
int vb_claim_seat(uint16_t *seat);

/* Frees every claim, once the service thread has ended. */
void vb_claims_close(void);

/* departure.c */

/* Needs no lock. */
void vb_departure_ask(void);

/* Only for the service thread. */
void vb_departure_step(bool is_exit);

/* Needs no lock. */
bool vb_departure_is_under_way(void);

/* Needs no lock. */
bool vb_departure_is_over(void);

void vb_departure_reset(void);

/* Wakes the service thread, and waits for as long as it gets on with the departure. Holds no lock.
 */
void vb_departure_await(void);
