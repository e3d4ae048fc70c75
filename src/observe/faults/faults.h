/* What injected faults do to the device. base/faults decides when they strike. */
#pragma once

#include "qp/post.h"

extern const struct vb_observer vb_injector VB_HIDDEN;

/*
 * moments.c has the faults of ports, devices, queues and connections, which strike at a moment.
 * Its functions hold no lock.
 */

/* Starts the clocks of those that have none yet. Returns 0 or an error that it has explained. */
int vb_moments_arm(void);

/* Takes a fault of any kind out of the plan. */
void vb_moments_remove(unsigned fault);

/* Before a request is posted. */
void vb_moments_count(struct vb_qp *qp);

/* As ibv_post_send, one request at a time, so that a fault can come between two of a list. */
int vb_moments_post(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad);

/* Has the direct routes reviewed soon, since a fault on receives may be spent. Under any lock. */
void vb_moments_review_soon(void);
