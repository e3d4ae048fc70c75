/*
 * Two ends in two processes, written as one script. Both processes run the case from start_pair
 * on, and each `on` block is run by the process that owns the end while the other waits:
 *
 *     target->attr.min_rnr_timer = 1;
 *     connect_pair();
 *     on (target)
 *         post_receive(target, 0, 8);
 *     on (initiator)
 *         perform(initiator, IBV_WR_SEND, 8);
 *     on (target)
 *         expect_completion(target->cq, IBV_WC_SUCCESS);
 *
 * So an end makes no verbs call outside its own blocks. A PAIR_CASE is run a second time with one
 * thread owning both ends. Do not leave a block by break or return.
 */
#pragma once

#include "support/end.h"

/* They start as default_end(). Outside an end's blocks, only its settings and card may be used. */
extern struct end *const initiator;
extern struct end *const target;

/* At the end of a block, the end's card is copied to the other end's `remote`. */
#define on(end) for (bool turn_ = TRACED(begin_turn(end)); turn_; turn_ = finish_turn(end))

/* Each does what is left of those before it. */
void start_pair(void);   /* forks; the initiator is the parent */
void open_pair(void);    /* both QPs are in RESET, and aimed at each other */
void connect_pair(void); /* both are in RTS */

/* Takes both QPs through RESET and back to RTS, as after an error. */
void reconnect_pair(void);

/* For parts that both ends run at once. */
bool is_here(const struct end *end);
/* Copies a variable from the process that owns `end` to the other. */
void share(const struct end *end, void *variable, size_t size);

/* For the initiator's blocks. After kill_target, there can be no more blocks for the target. */
struct peer target_process(void);
void kill_target(void);

bool begin_turn(struct end *end);
bool finish_turn(struct end *end);
