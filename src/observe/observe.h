/*
 * Setting up the observers: faults, the checker and traces. adapter/observer.h has their hooks.
 *
 * Programs post and poll through their context's table of calls. An observed process has other
 * functions there, so the usual ones need not ask whether it is observed.
 */
#pragma once

#include <infiniband/verbs.h>

/* Before a context is opened. Returns 0 or an error that it has explained. */
int vb_observers_prepare(void);

/* After a context has got its operations, and after a fault has been added. Holds no lock. */
int vb_observers_refresh(void);

/* Gives an extended CQ the checker's functions, if that is on. */
void vb_observe_cq(struct ibv_cq_ex *cq);
