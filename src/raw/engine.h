/*
 * Raw queues: queues in a ConnectX's own formats, which the program fills and reads with no call.
 *
 * Each stands in front of an ordinary queue. The *engine* answers doorbells by decoding WQEs and
 * posting them there, and turns the completions of raw CQs into CQEs. So requests take the usual
 * routes past the usual observers, and no other process writes a raw CQ.
 *
 * It runs wherever frames are acted on, and the progress lock guards all of it: in the service
 * thread, or in a thread of the program's that polls.
 */
#pragma once

#include "raw/receives.h"

/* Starts or stops it, as there are UARs in use or none. Holds the progress lock. */
void vb_engine_review(void);

/* Lets the layers below reach raw queues. Call it before making one. */
void vb_engine_prepare(void);

/* Has a send queue that could not go on tried again at each turn. Holds the progress lock. */
void vb_engine_retry(struct vb_node *of_qp, bool is_wanted);

/* Has a receive queue refilled at the next turn. Holds the progress lock. */
void vb_engine_refill(struct vb_raw_rq *rq, bool is_wanted);

/* Has an empty one, on which something waits, looked at again soon. Under any lock. */
void vb_engine_watch(struct vb_raw_rq *rq, bool is_starving);

/* Counts CQEs that have been written. Holds the progress lock. */
void vb_engine_count(uint32_t cqes);

/* Takes a turn in a thread that polls raw queues. Gives how many CQEs came of it. Holds no lock. */
unsigned vb_engine_help(void);

/* The same, for a thread that may have no object of ours, so that the core could stop under it. */
unsigned vb_engine_help_as_stranger(void);

/* The caller may be about to sleep, so the service thread must not count on it. Holds no lock. */
void vb_engine_hand_over(void);
