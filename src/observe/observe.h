/*
 * Watching the traffic, for faults, the checker or a trace.
 *
 * A watched process closes the direct routes both ways, and gives programs other functions to post
 * and poll with. So all its work passes the few places that ask, and the short cuts ask nothing.
 */
#pragma once

#include "wire/frame/frames.h"

extern atomic_bool vb_is_watched VB_HIDDEN;

/* These two are set before there is any object, and stay. */
extern bool vb_is_checked VB_HIDDEN;
extern bool vb_is_traced VB_HIDDEN;

/* Before a context is opened. Returns 0 or an error that it has explained. */
int vb_watch_prepare(void);

/* After a context has got its operations, and after a fault has been added. Holds no lock. */
int vb_watch_refresh(void);

/* Both of those again, in a child of fork that has kept its contexts. */
int vb_watch_renew(void);

/* Before ibv_wr_complete posts a batch. Holds only the batch's lock. */
int vb_watch_batch(struct ibv_qp *qp, const struct ibv_send_wr *list);

/* Gives an extended CQ the checker's functions, if that is on. */
void vb_watch_cq(struct ibv_cq_ex *cq);

/* Has `act` act on a frame, and shows it to the checker and the trace. Holds the progress lock. */
void vb_watch_arrival(const struct vb_arrival *arrival,
                      void (*act)(const struct vb_arrival *arrival));
